"""`difftest report`: an output folder as a page, a CI summary, JUnit XML and JSON."""

"""One record for each path, pass and release. Other code asks the record, and compares no name."""

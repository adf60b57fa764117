"""What can be tested. A subject says how it runs, what can be cut from it, and how it is written as a repro."""

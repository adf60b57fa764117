"""The command line: its options, and nothing of the work."""

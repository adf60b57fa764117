"""The NumPy reference, and verdicts on what TVM returned."""

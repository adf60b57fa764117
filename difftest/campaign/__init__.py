"""Fuzzing runs: batches, jobs, counts and the output folder."""

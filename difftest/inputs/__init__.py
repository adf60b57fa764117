"""Turns users' files, and the built-in models, into subjects."""

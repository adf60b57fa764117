"""Structural reduction of a case against a predicate."""

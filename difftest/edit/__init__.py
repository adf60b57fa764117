"""Edits that keep a case well typed, for generation, steering and reduction."""

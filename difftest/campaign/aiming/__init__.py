"""Aims a search at a change to TVM: reads the diff, finds what the changed code implements, and counts what ran."""

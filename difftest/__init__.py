"""Differential testing for the TVM compiler."""

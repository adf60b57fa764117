"""Whole models. Each file here goes into repro scripts as it is, so it imports nothing of difftest.

A workload has `inputs`, `module()`, and `reference(dtype)`, which computes the outputs without TVM's compiler.
"""

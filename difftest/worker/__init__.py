"""The process that runs TVM. It needs only the standard library, NumPy and TVM."""

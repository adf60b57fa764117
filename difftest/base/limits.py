"""The largest case that is read. docs/formats.md states these."""

MAX_FILE_BYTES = 256 * 2**20
MAX_BINDINGS = 20_000
MAX_NESTING = 32
MAX_RANK = 8
MAX_TENSOR_BYTES = 64 * 2**20
MAX_CALL_DEPTH = 64
MAX_STEPS = 200_000  # Bindings evaluated in one run of the reference.

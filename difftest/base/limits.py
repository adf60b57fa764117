"""The largest input that is read. docs/formats.md states these."""

from __future__ import annotations

import os
import re

from difftest.base.errors import BadInput, TooLarge

# The environment carries the factor, so that it also reaches pytest, jobs and workers.
SCALE_VARIABLE = "DIFFTEST_SCALE_LIMITS"

# These grow with the factor. Ask `check_bytes` or `check_count`.
MAX_FILE_BYTES = 256 * 2**20
MAX_TENSOR_BYTES = 64 * 2**20
MAX_TOTAL_BYTES = 512 * 2**20  # Of a case's inputs, constants and results, or of an archive's arrays.
MAX_BINDINGS = 20_000
MAX_TUPLE_TENSORS = 20_000
MAX_NAMED_TENSORS = 200_000  # In all of a program's tuples together.
MAX_STEPS = 200_000  # Bindings evaluated in one run of the reference.

# These are fixed, since Python's own stack and TVM bound them.
MAX_NESTING = 32
MAX_RANK = 8
MAX_CALL_DEPTH = 64

# A longer time limit, multiplied for a slow kind of request, would be more than a socket can wait.
MAX_TIMEOUT_SECONDS = 6 * 3600.0


def scaled(limit: int) -> int:
    factor = os.environ.get(SCALE_VARIABLE) or "1"
    if not re.fullmatch("[1-9][0-9]{0,5}", factor):
        raise BadInput(f"{SCALE_VARIABLE} is {factor!r}, and not a whole number from 1 to 999999")
    return limit * int(factor)


def _advice(amount: int, limit: int) -> str:
    factor = (amount + limit - 1) // limit
    return f"--scale-limits {factor} or more raises it" if factor < 10**6 else "no flag raises it that far"


def check_bytes(amount: int, limit: int, what: object) -> None:
    # The first comparison spares nearly every call a look at the environment.
    if amount > limit and amount > scaled(limit):
        raise TooLarge(
            f"{what} is larger than the limit of {scaled(limit) >> 20} MiB; {_advice(amount, limit)}"
        )


def check_count(amount: int, limit: int, what: str, things: str) -> None:
    if amount > limit and amount > scaled(limit):
        raise TooLarge(f"{what} more than the limit of {scaled(limit)} {things}; {_advice(amount, limit)}")

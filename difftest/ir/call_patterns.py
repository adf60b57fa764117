"""The patterns of calls that a spec gives to FuseOpsByPattern, as plain data.

A pattern is `"*"` for any value, `"const"` for a constant, or a list of an op's name and one pattern for each
operand. The name `tuple` stands for the tuple in which an op such as concat takes its operands.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from difftest.base.errors import require
from difftest.base.limits import MAX_NESTING

PASS = "FuseOpsByPattern"
LEAVES = ("*", "const")


def check(patterns: Any) -> None:
    def visit(pattern: Any, depth: int) -> None:
        if pattern in LEAVES and depth:
            return
        is_call = isinstance(pattern, list) and pattern and isinstance(pattern[0], str)
        require(
            is_call and re.fullmatch(r"[a-z][\w.]*", pattern[0], re.ASCII),
            f'{str(pattern)[:80]} is not a pattern such as ["add", "*", "const"]',
        )
        require(depth < MAX_NESTING, "a pattern is nested too deeply")
        for operand in pattern[1:]:
            visit(operand, depth + 1)

    require(isinstance(patterns, list) and patterns, f"{PASS} needs a list of patterns")
    for pattern in patterns:
        visit(pattern, 0)


def ops_in(patterns: list[Any]) -> Iterator[str]:
    for pattern in patterns:
        if pattern in LEAVES:
            continue
        op, *operands = pattern
        if op != "tuple":
            yield op
        yield from ops_in(operands)

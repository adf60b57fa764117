"""The shapes of program that the author of a pass can ask `programs()` for."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

from difftest.base.errors import BadInput, unknown
from difftest.generate.builder import Rejected
from difftest.generate.operands import Generator
from difftest.generate.patterns import ALL_PATTERNS
from difftest.generate.patterns.steps import Step, chain
from difftest.ir import dtypes
from difftest.ir.program import Binding
from difftest.ir.spec import DIALECTS
from difftest.ops.registry import OPS

_SAMPLES = 24  # Of each pattern, to see whether it makes a chain.


def like(name: str) -> list[Step]:
    """The patterns of one of TVM's passes. The name may say its dialect, as in `relay.SimplifyExpr`."""
    by_name: dict[str, list[Step]] = {}
    for pattern in ALL_PATTERNS:
        for dialect in DIALECTS:
            for own in getattr(pattern, dialect).replace("|", " ").split():
                by_name.setdefault(own, []).append(pattern.plant)
                by_name.setdefault(f"{dialect}.{own}", []).append(pattern.plant)
    if name not in by_name:
        raise unknown("pass with a pattern", name, [name for name in by_name if "." not in name])
    return by_name[name]


def ops_in(links: Sequence[str]) -> list[str]:
    names = [name for link in links for name in link.split("|") if name != "*"]
    for name in names:
        if name not in OPS:
            raise unknown("op", name, OPS)
    return names


def holds(bindings: Sequence[Binding], links: Sequence[str]) -> bool:
    """Whether some calls, one for each link, each read the one before. An item stands for its tuple."""
    ends: set[str] | None = None
    for link in links:
        found = set[str]()
        for b in bindings:
            fits = b.op in link.split("|") or (link == "*" and b.op in OPS)
            if (fits and (ends is None or not ends.isdisjoint(b.args))) or (
                b.op == "item" and b.args[0] in found
            ):
                found.add(b.name)
        ends = found
    return bool(ends)


def _checked(plant: Step, links: Sequence[str]) -> Step:
    def checked(g: Generator) -> None:
        before = len(g.builder.frames[-1].bindings)
        plant(g)
        if not holds(g.builder.frames[-1].bindings[before:], links):
            raise Rejected("this draw has other ops")

    return checked


def _can_plant(plant: Step, ops: Sequence[str], types: Sequence[str], samples: int) -> bool:
    for number in range(samples):
        with contextlib.suppress(BadInput):
            plant(Generator(random.Random(number).randrange, ops, ops, types))
            return True
    return False


@cache
def chained(links: tuple[str, ...], ops: tuple[str, ...], types: tuple[str, ...] = dtypes.ALL) -> list[Step]:
    """Ways to plant the chain: freely, with constant operands, and as the patterns that hold it do.

    Those patterns know the attributes that a rewrite needs, such as a padding that a window can take over.
    """
    free = [_checked(chain(*links, constants=constants), links) for constants in (False, True)]
    named = set(ops_in(links))
    # With so few ops allowed, a pattern that needs others gives up at once.
    needed = ops if "*" in links else tuple(op for op in ops if op in named)
    others = [_checked(plant, links) for plant in dict.fromkeys(pattern.plant for pattern in ALL_PATTERNS)]
    fitting = [plant for plant in others if len(links) > 1 and _can_plant(plant, needed, types, _SAMPLES)]
    if not fitting and not _can_plant(free[0], ops, types, 10 * _SAMPLES):
        pairs = (
            ", ".join(f"{after} reads {before}" for before, after in pairwise(links)) or f"{links[0]} occurs"
        )
        raise BadInput(f"no program with these dtypes was found in which {pairs}")
    return [*free, *fitting, *fitting]

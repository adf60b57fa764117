"""Batches of small systematic programs, with which the sweeps get round in minutes.

A usual batch takes a few steps of each sweep, and needs an hour for the longest round.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import partial

from difftest.generate import loosened, partitions, respelled, sweep, variants
from difftest.generate.pattern_sweep import patterned
from difftest.generate.specs import demanding
from difftest.ir.case import Case
from difftest.ops.registry import COMMON, ELEMENTWISE, OPS

_ALL = tuple(OPS)
# Each sweep, the ops that it takes, and its programs in a batch.
# A round of the patterns takes four batches, one of the singles thirty, and most others six to twelve.
_SWEEPS: tuple[tuple[Callable[..., Case | None], tuple[str, ...], int], ...] = (
    (sweep.elementwise, _ALL, 12),
    (sweep.singles, tuple(op for op in OPS if op not in ELEMENTWISE), 17),
    (sweep.edge_tour, _ALL, 10),
    (sweep.batched_tour, _ALL, 2),
    (loosened.with_symbols, _ALL, 4),
    (loosened.emptied, _ALL, 2),
    (loosened.with_constants, _ALL, 4),
    (partial(sweep.pairs, plain=True), tuple(COMMON), 40),
    (variants.lone_calls, _ALL, 28),
    (patterned, _ALL, 31),
    (variants.stressed, _ALL, 8),
    (variants.later_patterns, _ALL, 3),
    (variants.run_twice, _ALL, 2),
    (variants.among_idle_passes, _ALL, 2),
    (demanding, _ALL, 7),
    (respelled.loosely_typed, _ALL, 12),
    (respelled.with_other_operands, _ALL, 7),
    (partitions.partitioned, _ALL, 4),
)


def batch(seed: int, number: int) -> list[Case]:
    """The sweeps are mixed, so that a run which ends within the batch has had some of each."""
    own_seed = random.Random(f"{seed}/dense").randrange(10**9)  # The usual batches have the same sweeps.
    cases = []
    for make, ops, count in _SWEEPS:
        cases += [make(own_seed, count * number + i, ops) for i in range(count)]
    random.Random(f"{own_seed}/{number}").shuffle(cases)
    return list(filter(None, cases))

"""Programs for one op or one pass. Each sequence is endless, and any turn of it can be made on its own."""

from __future__ import annotations

import random
from collections.abc import Sequence
from functools import cache

from difftest.catalog import passes, pipelines, spellings
from difftest.generate import partitions, specs, sweep
from difftest.generate.cases import build_case
from difftest.generate.passes import drawn
from difftest.generate.pattern_sweep import TRAITS, patterned, planted
from difftest.generate.patterns import ALL_PATTERNS, Pattern
from difftest.ir.case import Case
from difftest.ops.registry import COMMON

_TRIES = 12
# These run only as part of the lowering that the other pass stands for.
_LOWERED_WITH = {"AnnotateTIROpPattern": "FuseTIR", "FuseOps": "FuseTIR"}


def _neighbours(source: random.Random, ops: Sequence[str], count: int) -> list[str]:
    return [op for op in source.sample(COMMON, count) if op in ops]


def around_op(op: str, seed: int, turn: int, ops: Sequence[str]) -> Case | None:
    """Mostly lone calls, which vary fastest. The rest put the op among others, and under passes."""
    rounds, way = divmod(turn, 10)
    key = f"{seed}/{turn}/{op}"
    source = random.Random(key)
    match way:
        case 0 | 2 | 4 | 7:
            return sweep.calls_of(op, key, ordinary=way != 7)
        case 1 | 5:
            return sweep.singles(seed, 2 * rounds + way // 5, [op])
        case 3:
            return sweep.batched_tour(seed, rounds, [op])
        case 6:
            return sweep.pairs(
                source.randrange(10**9), 0, list(dict.fromkeys([op, *_neighbours(source, ops, 2)]))
            )
    return build_case(source.randrange, ops=ops, favoured=[op, op, *_neighbours(source, ops, 2)], max_ops=5)


@cache
def patterns_for(dialect: str, name: str) -> tuple[Pattern, ...]:
    """The patterns that name the pass, each without its alternatives to the pass or the other dialect's passes."""
    found = []
    for pattern in ALL_PATTERNS:
        steps = [choices.split("|") for choices in getattr(pattern, dialect).split()]
        if any(name in choices for choices in steps):
            names = [name if name in choices else "|".join(choices) for choices in steps]
            found.append(Pattern(pattern.plant, **{dialect: " ".join(names)}))
    return tuple(found)


def _is_demanding(dialect: str, name: str) -> bool:
    record = passes.named(dialect, name)
    return bool(record.convention or record.halves or record.approximates)


def has_programs_for(dialect: str, name: str) -> bool:
    return (
        name in drawn(dialect)
        or (dialect, name) == ("relax", partitions.MERGING)
        or _is_demanding(dialect, name)
    )


def _candidate(dialect: str, name: str, seed: int, number: int, ops: Sequence[str]) -> Case | None:
    source = random.Random(f"{seed}/{number}/{name}")
    if _is_demanding(dialect, name):
        return specs.demanding(seed, source.randrange(10**9), ops, dialect, name)
    if name == partitions.MERGING:
        return partitions.partitioned(seed, number, ops)
    if dialect == "relax":
        name = _LOWERED_WITH.get(name, name)
    own = patterns_for(dialect, name)
    # Any program is a near miss of some kind. It is all that there is for a pass that nobody has described yet.
    share_of_others = 0.5 if passes.named(dialect, name).general else 0.1
    if own and source.random() >= share_of_others:
        pattern = source.choice(own)
    else:
        pattern = Pattern(source.choice(ALL_PATTERNS).plant, **{dialect: name})
    trait = source.choice(TRAITS) if number >= _TRIES and source.random() < 0.3 else ""
    case = planted(pattern, f"{seed}/{number}/{name}", ops, trait)
    if dialect == "relax" and number >= _TRIES and source.random() < 0.2:
        return spellings.spelled(case, source.choice([*spellings.LOOSE, *spellings.OPS])) or case
    return case


def for_pass(
    dialect: str, name: str, seed: int, turn: int, ops: Sequence[str], liked: Sequence[str] = ()
) -> Case | None:
    """A program whose spec runs the pass. Every other turn looks for one that holds an op of `liked`."""
    fallback = None
    for number in range(turn * _TRIES, (turn + 1) * _TRIES):
        case = _candidate(dialect, name, seed, number, ops)
        if case is None or name not in pipelines.running(case.spec, dialect):
            continue
        if not liked or turn % 2 or any(b.op in liked for b in case.program.walk()):
            return case
        fallback = case
    return fallback


def unaimed(key: str, position: int, ops: Sequence[str]) -> Case | None:
    """A tour, a pattern and a random program in turn."""
    seed, (turn, way) = random.Random(key).randrange(10**9), divmod(position, 3)
    if way == 0:
        return sweep.tour(seed, turn, ops, varied=True)
    if way == 1:
        return patterned(seed, turn, ops)
    return build_case(random.Random(f"{seed}/{position}/unaimed").randrange, ops=ops)

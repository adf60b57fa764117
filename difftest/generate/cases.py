"""The strategies for whole cases, and seeded batches of them."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from hypothesis import reject
from hypothesis import strategies as st

from difftest.base.errors import BadInput, unknown
from difftest.generate import seeded, shaped, structure
from difftest.generate.builder import Rejected
from difftest.generate.choices import BASE
from difftest.generate.operands import Generator
from difftest.generate.patterns import FLAT_PATTERNS, PATTERNS, Pattern
from difftest.generate.patterns.steps import Step
from difftest.generate.specs import draw_spec
from difftest.ir import dtypes as dtype_names
from difftest.ir.case import Case
from difftest.ir.program import STRUCTURAL, Binding
from difftest.ir.spec import Spec
from difftest.ops.registry import COMMON, OPS

_TRIES_FOR_A_SHAPE = 8
_BELOW = {count: st.integers(0, count - 1) for count in range(2, BASE + 1)}


def checked_names(kind: str, names: Sequence[str] | None, known: Sequence[str]) -> tuple[str, ...]:
    """The names asked for, in the order of `known`; by default, all."""
    if not names:
        return tuple(known)
    for name in names:
        if name not in known:
            raise unknown(kind, name, known)
    return tuple(name for name in known if name in names)


def build_case(
    below: Callable[[int], int],
    as_unit: Callable[[Callable[[], bool]], bool] = lambda step: step(),
    *,
    ops: Sequence[str] = tuple(OPS),
    favoured: Sequence[str] | None = None,
    dtypes: Sequence[str] = dtype_names.ALL,
    min_ops: int = 1,
    max_ops: int = 8,
    control_flow: bool = True,
    spec: Spec | None = None,
    shapes: Sequence[Step] = (),
) -> Case:
    """Build one case from a source of choices. A step of several ops may overshoot `max_ops`.

    One of the `shapes`, if there are any, comes first. Raises Rejected if none fits.
    """
    g = Generator(below, ops, favoured or ops, dtypes)
    builder = g.builder
    forms = structure.FORMS if control_flow else (structure.tuples,)
    form_share = g.pick([0, 0, 15, 35])
    planted: list[Pattern] = []
    # The size at which a pattern is due, until it has been tried.
    pattern_at = g.integer(0, max_ops // 3) if g.flag(40) else None

    @cache
    def weight(binding: Binding) -> int:
        return sum(inner.op not in STRUCTURAL for inner in binding.walk())

    def size() -> int:
        total = sum(map(weight, builder.frames[0].bindings))
        for function in builder.functions:
            total += sum(map(weight, function.body.bindings))
        return total

    def plant(pattern: Pattern) -> None:
        pattern.plant(g)
        planted.append(pattern)

    def step() -> bool:
        """Whether to go on is part of each step, so that Hypothesis can delete any step whole."""
        nonlocal pattern_at
        so_far = size()
        if so_far >= max_ops:
            return False
        stop_share = min(30, 80 // max_ops)
        goes_on = g.flag(100 - stop_share)
        if not goes_on and so_far >= min_ops:
            return False
        if pattern_at is not None and so_far >= pattern_at:
            pattern_at = None
            pattern = g.pick(PATTERNS if control_flow else FLAT_PATTERNS)
            builder.attempt(lambda: plant(pattern), tries=2)
        elif g.flag(form_share):
            builder.attempt(lambda: g.pick(forms)(g))
        else:
            op = g.pick(g.favoured)
            # An op with demanding operands gets further tries, or the easy ones would crowd it out.
            builder.attempt(lambda: g.call(op), tries=3)
        return True

    def plant_shape() -> bool:
        g.pick(shapes)(g)
        return True

    if shapes:
        pattern_at = None
        if not builder.attempt(plant_shape, tries=_TRIES_FOR_A_SHAPE):
            raise Rejected("the shape does not fit this program's dtype and sizes")
    for _ in range(3 * max_ops + 10):  # A step may add nothing, so the size alone would not end the loop.
        if not as_unit(step):
            break
    result = builder.attempt(lambda: structure.finish(g))
    if result is None:
        result = g.fresh((), g.main_dtype).name
    case = builder.case(result, Spec(), dataflow=not g.flag(20))
    return replace(case, spec=spec or draw_spec(g, case.program, planted))


def programs(
    *,
    ops: Sequence[str] | None = None,
    dtypes: Sequence[str] | None = None,
    min_ops: int = 1,
    max_ops: int = 8,
    control_flow: bool = True,
    chain: Sequence[str] | None = None,
    like: str | None = None,
) -> st.SearchStrategy[Case]:
    """Well-typed programs, each as a `Case` with inputs on which its behaviour is defined.

    `dtypes` limits the tensors that ops work on; conditions and indices keep their own.
    With `chain`, each program holds these ops, each reading the one before. Of `a|b` one is drawn, and `*` is any op.
    With `like`, each holds a shape that this pass of TVM's rewrites, or a near miss of one.
    """
    allowed = checked_names("op", ops, list(OPS))
    types = checked_names("dtype", dtypes, dtype_names.ALL)
    options = {"dtypes": types, "min_ops": min_ops, "max_ops": max_ops, "control_flow": control_flow}
    if chain is not None and like is not None:
        raise BadInput("give `chain` or `like`, and not both")
    # `ops` limits the rest of a program, and not the shape that was asked for.
    if like is not None:
        return _cases(favoured=allowed, shapes=shaped.like(like), spec=Spec(), **options)
    if chain is not None:
        links = (chain,) if isinstance(chain, str) else tuple(chain)
        if not links or not all(isinstance(link, str) for link in links):
            raise BadInput("`chain` must be a list of op names")
        with_chain = checked_names("op", [*allowed, *shaped.ops_in(links)], list(OPS))
        shapes = shaped.chained(links, with_chain, types)
        return _cases(ops=with_chain, favoured=allowed, shapes=shapes, spec=Spec(), **options)
    return _cases(ops=allowed, spec=Spec(), **options)


@st.composite
def _cases(draw: st.DrawFn, **options: Any) -> Case:
    units = cache(lambda step: _units(st.just(step)))
    try:
        return build_case(lambda count: draw(_BELOW[count]), lambda step: draw(units(step)), **options)
    except Rejected:
        reject()


@st.composite
def _units(draw: st.DrawFn, step: st.SearchStrategy[Callable[[], bool]]) -> bool:
    """Tells Hypothesis that the draws made by `step` belong together."""
    return draw(step)()


def _favoured(seed_number: int, index: int, ops: Sequence[str]) -> list[str]:
    """A few ops, so that they meet each other. Batches take turns through a shuffle of all of them."""
    share = 12
    turns = math.ceil(len(ops) / share)
    order = random.Random(f"{seed_number}/{index // turns}").sample(list(ops), len(ops))
    own = order[index % turns :: turns]
    common = random.Random(f"{seed_number}/{index}").sample(COMMON, 6)
    return own + [op for op in ("add", "matmul", *common) if op in ops]


def batch(seed_number: int, index: int, count: int, ops: Sequence[str] = tuple(OPS)) -> list[Case]:
    """Up to `count` distinct programs. They depend on the arguments alone."""
    found: dict[str, Case] = {}
    strategy = _cases(ops=ops, favoured=_favoured(seed_number, index, ops))
    for case in seeded.examples(strategy, f"{seed_number}/{index}", count + 1):
        found.setdefault(case.program_digest, case)
    # Hypothesis always begins with the simplest example, which would be much the same in every batch.
    return list(found.values())[1:]

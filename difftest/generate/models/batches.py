"""The strategy for models, and seeded batches of them."""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Collection, Iterator, Sequence

from hypothesis import strategies as st

from difftest.base.errors import BadInput
from difftest.edit import models
from difftest.generate import seeded
from difftest.generate.choices import Choices
from difftest.generate.models import compositions, relatives, shape_operands, variations
from difftest.generate.models.variations import Drawing, Tests, accepted
from difftest.ir import frameworks
from difftest.ir.case import Case

_OPS_IN_A_BATCH = 20
_MODELS_IN_A_BATCH = 40
_TRIES = 8


def _in_each_version(test: Case) -> Iterator[Case]:
    """onnxruntime may have no kernel yet for the version of an op that its test has."""
    yield test
    call, *others = models.calls(test)
    if frameworks.OPSET in call.attrs and not others:
        for opset in reversed(models.versions(call)[-3:-1]):
            yield models.with_attr(test, call, frameworks.OPSET, opset)


def _start(d: Drawing, op: str) -> Case | None:
    """One of the op's own tests. Failing that, a relative's."""
    own = d.tests.get(op, ())
    first = d.c.integer(0, len(own) - 1)
    for step in range(min(len(own), _TRIES)):
        for test in _in_each_version(own[(first + step) % len(own)]):
            if case := accepted(test):
                return case
    for _ in range(_TRIES):
        with contextlib.suppress(BadInput):
            if case := accepted(relatives.borrowed(d, op)):
                return case
    return None


def _varied(d: Drawing, case: Case, count: int) -> Case:
    for _ in range(3 * count):
        candidate = accepted(d.c.pick(variations.VARIATIONS)(d, case))
        if candidate and candidate.digest != case.digest:
            case, count = candidate, count - 1
        if count <= 0:
            break
    return case


def _composed(d: Drawing, case: Case, ops: Sequence[str]) -> Case:
    start = accepted(compositions.at_exporters_opset(d, case))
    if start is None:
        return case
    case = start
    for _ in range(d.c.integer(1, 3)):
        if d.c.flag(50):
            longer = compositions.with_shape_arithmetic(d, case)
        else:
            other = _start(d, d.c.pick(ops))
            longer = other and compositions.followed_by(case, other)
        case = accepted(longer) or case
    return case


def _undecomposed(case: Case, wanted: bool) -> Case:
    """Decomposed, a torch model no longer holds most of the ops that the importer has an entry for."""
    if not wanted or frameworks.of_program(case.program) != frameworks.TORCH:
        return case
    return accepted(models.with_attr(case, models.calls(case)[0], frameworks.UNDECOMPOSED, True)) or case


def _are_listed(d: Drawing, case: Case) -> bool:
    return not d.listed or all(call.op in d.listed for call in models.calls(case))


def _keeping_params(case: Case, wanted: bool) -> Case:
    """TVM's tutorial imports ONNX so. An operand that was a constant then reaches its converter as a variable."""
    has_weights = any(binding.op == "const" for binding in case.program.walk())
    if not (wanted and has_weights) or frameworks.of_program(case.program) != frameworks.ONNX:
        return case
    return accepted(models.with_attr(case, models.calls(case)[0], frameworks.KEEP_PARAMS, True)) or case


def build_model(d: Drawing, op: str, ops: Sequence[str]) -> Case | None:
    """A model around `op`, whose other ops are among `ops`. With the simplest choices it is the op's own test."""
    case = _start(d, op)
    if case is None:
        return None
    case = _varied(d, case, d.c.pick([0, 1, 2, 2, 3, 4]))
    case = accepted(variations.with_constants(d, case)) or case
    if d.c.flag(20):
        case = _composed(d, case, ops)
    # An exporter leaves arithmetic on shapes in a model mostly where a size is symbolic.
    reads_a_size = any(call.op in compositions.SIZE_OPS for call in models.calls(case))
    if d.c.flag(75 if reads_a_size else 20):
        case = accepted(variations.with_symbol(d, case)) or case
    if d.c.flag(25):
        case = accepted(shape_operands.with_operand_from_a_shape(d, case)) or case
    # With the simplest choices the ops reach the importer whole, unless it would only refuse them.
    is_whole = not d.c.flag(35) and _are_listed(d, case)
    return _keeping_params(_undecomposed(case, is_whole), d.c.flag(20))


def plain(tests: Tests, op: str, count: int) -> Iterator[Case]:
    """Some of the op's own tests, with constant operands where an exporter would have them."""
    d = Drawing(Choices(random.Random(op).randrange), tests)
    for _ in range(count):
        if case := _start(d, op):
            yield _undecomposed(accepted(variations.with_constants(d, case)) or case, d.c.flag(75))


@st.composite
def strategy(
    draw: st.DrawFn, tests: Tests, chosen: Sequence[str], ops: Sequence[str], listed: Collection[str] = ()
) -> Case | None:
    """None where no model of the op that was drawn can be judged."""
    choices = Choices(lambda count: draw(st.integers(0, count - 1)))
    return build_model(Drawing(choices, tests, listed), choices.pick(chosen), ops)


def _share(seed_number: int, index: int, ops: Sequence[str]) -> list[str]:
    """Batches take turns through a shuffle of all the ops."""
    turns = math.ceil(len(ops) / _OPS_IN_A_BATCH)
    order = random.Random(f"{seed_number}/{index // turns}").sample(list(ops), len(ops))
    return order[index % turns :: turns]


def batch(
    seed_number: int, index: int, tests: Tests, ops: Sequence[str], listed: Collection[str] = ()
) -> list[Case]:
    """Models for the next few of `ops`. They depend on the arguments alone."""
    share, found = _share(seed_number, index, ops), list[Case]()
    for op in share:
        count = math.ceil(_MODELS_IN_A_BATCH / len(share)) + 1
        drawn = seeded.examples(strategy(tests, [op], ops, listed), f"{seed_number}/{index}/{op}", count)
        # Hypothesis begins with the op's first test as it stands, which only the first turn needs.
        is_first_turn = index * len(share) < len(ops)
        found += filter(None, drawn if is_first_turn else drawn[1:])
    return found

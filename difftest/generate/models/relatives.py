"""Makes a model of an op that has no test of its own from the test of one with a similar name.

So `aten.add_.Tensor` and `aten.add.Scalar` come from `aten.add.Tensor`.
"""

from __future__ import annotations

import difflib
import functools
from dataclasses import replace
from typing import Any

from difftest.edit import edits, models
from difftest.generate.models import schemas
from difftest.generate.models.variations import Drawing, sources
from difftest.ir import frameworks
from difftest.ir.case import Case
from difftest.ir.frameworks import OPERANDS
from difftest.ir.program import Binding


def _words(op: str) -> str:
    return op.partition(".")[2].replace("_", "").replace("default", "")


def _torch_call(d: Drawing, case: Case, donor: Binding, op: str) -> Binding:
    given, call = sources(case), replace(donor, op=op)
    wanted = {attribute.name: attribute for attribute in schemas.attributes_of(call)}
    attrs: dict[str, Any] = {key: value for key, value in donor.attrs.items() if key in wanted}
    operands = {}
    for place, name in zip(donor.attrs[OPERANDS], donor.args):
        attribute = wanted.get(place.partition(".")[0])
        if attribute and attribute.kind != "number":
            operands[place] = name
    rank = given[donor.args[0]].ndim if donor.args and donor.args[0] in given else 0
    for name, attribute in wanted.items():
        if not attribute.required or name in attrs or any(place.startswith(name) for place in operands):
            continue
        if attribute.kind == "tensor" and donor.args:
            operands[name] = d.c.pick(donor.args)
        else:
            attrs[name] = schemas.draw(d.c, attribute, rank, None, ())
    return replace(call, args=tuple(operands.values()), attrs=attrs | {OPERANDS: tuple(operands)})


@functools.lru_cache(maxsize=1024)
def _nearest(op: str, tested: tuple[str, ...]) -> list[str]:
    by_words = {_words(other): other for other in tested if other != op}
    nearest = [words for words in by_words if words.endswith(_words(op))]
    nearest += difflib.get_close_matches(_words(op), by_words, n=3, cutoff=0.3)
    return [by_words[words] for words in nearest]


def borrowed(d: Drawing, op: str) -> Case | None:
    """Raises BadInput if the donor's opset lacks the op."""
    nearest = _nearest(op, tuple(d.tests))
    tests = d.tests[d.c.pick(nearest)] if nearest else ()
    if not tests:
        return None
    case = d.c.pick(tests)
    donor = models.calls(case)[-1]
    if frameworks.of_op(op) == frameworks.TORCH:
        call = _torch_call(d, case, donor, op)
    else:
        call = replace(donor, op=op, attrs={frameworks.OPSET: donor.attrs[frameworks.OPSET]})
    return edits.pruned(edits.returning(models.replacing(case, donor.name, call), [call.name]))

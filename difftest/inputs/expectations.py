"""`--expected`: the user knows the right answer."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from difftest.base.errors import BadInput, at, require
from difftest.inputs.wholes import judged_by
from difftest.ir import archives
from difftest.ir.case import positional_inputs
from difftest.ir.dtypes import Array
from difftest.ir.outcome import Outcome
from difftest.ops.registry import calls
from difftest.oracle import reference
from difftest.oracle.verdicts import judge
from difftest.subjects.modules import ModuleSubject
from difftest.subjects.subject import Subject


def _in_their_dtypes(given: list[Array], subject: Subject) -> list[Array]:
    """NumPy makes float64 and int64 unasked, so only the kind of an expected dtype counts."""
    converted = []
    for array, value in zip(given, reference.expected(subject.case)[0]):
        own = value.array().dtype
        is_alike = (array.dtype.kind == "f") == (own.kind == "f")
        converted.append(array.astype(own) if is_alike else array)
    return converted


def held_to(subject: Subject, file: Path) -> Subject:
    """The subject, judged as a whole against the file's arrays, which are in the order of its results."""
    if not isinstance(subject, ModuleSubject):
        raise BadInput("--expected is for a module or a model; a case file has its own reference")
    case, given = subject.case, list(archives.read(file).values())
    ours, has_result = reference.expected(case)[0], not reference.opaque_failures(case)
    with at(file):
        require(given, "it holds no array")
        require(
            len(given) == len(ours) or not has_result,
            f"it holds {len(given)} arrays, for {len(ours)} results",
        )
    if has_result:
        given = _in_their_dtypes(given, subject)
    origin = f"The expected values are those of {file.name}."
    if not case.program.count_unreferenced() and judge("", Outcome("ok", results=[given]), [ours]).failed:
        origin += " They differ from difftest's own reference, so check them before you file this."
    whole = judged_by(subject.own_source.dialect, calls(case.program), positional_inputs(case)[0], given)
    return replace(
        subject, case=replace(whole, spec=case.spec), why_whole="--expected is given", origin=origin
    )

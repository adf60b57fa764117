"""Turns a user's whole script into subjects: one for each module that it builds or transforms, as it does so."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from difftest.base.errors import BadInput
from difftest.catalog import paths, pipelines, schedules
from difftest.inputs import model_files, userspecs
from difftest.inputs.model_files import Given
from difftest.inputs.modules import subject_of
from difftest.ir.dtypes import Array
from difftest.ir.outcome import Outcome
from difftest.ir.spec import Pass, Spec
from difftest.ir.types import TensorType
from difftest.runner import readings
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.subjects.subject import Subject
from difftest.worker.messages import (
    Attempt,
    Fed,
    Handed,
    ImporterUsed,
    ModelHanded,
    Record,
    ScriptFailed,
    Unchecked,
)

_PATIENCE = 10  # A script may load a framework and trace a model before it first calls TVM.
_MOST_ATTEMPTS = 20


@dataclass(frozen=True)
class Recording:
    """failure: how the script itself failed, if it did. notes: what of it is not checked."""

    subjects: list[Subject]
    failure: str
    notes: list[str]


def may_drive_tvm(text: str) -> bool:
    """Whether it is worth running as a script. A file that only defines a module is then not run twice."""
    return bool(
        re.search(r"__main__|\b(build|compile|create_executor|transform|frontend)\b|Schedule\b", text)
    )


def _last_of_each_chain(attempts: Sequence[Attempt]) -> list[Attempt]:
    """A pass needs no subject of its own if the script goes on from its result."""
    kept: list[Attempt] = []
    for attempt in reversed(attempts):
        length = len(attempt.passes)
        goes_on = any(a.module == attempt.module and a.passes[:length] == attempt.passes for a in kept)
        if attempt not in kept and (attempt.path or not goes_on):
            kept.insert(0, attempt)
    return kept


def _step(dialect: str, name: str, args: dict[str, Any]) -> Pass:
    """A step of a schedule has its own dialect in front of its name."""
    own, _, name = name.rpartition(".")
    return Pass(own or dialect, name, args)


def _spec(attempt: Attempt, dialect: str) -> Spec:
    spec = Spec(
        tuple(_step(dialect, name, args) for name, args in attempt.passes), opt_level=attempt.opt_level
    )
    if schedules.trace_of(spec) or paths.named(attempt.path).kind is paths.Kind.SCHEDULE:
        spec = replace(spec, check_bounds=True)
    with contextlib.suppress(BadInput):
        targeted = replace(spec, target=attempt.target or spec.target)
        pipelines.check(targeted)
        return targeted
    return spec


def _label(what: str, attempt: Attempt) -> str:
    return " after ".join(filter(None, [what, ", ".join(name for name, _ in attempt.passes)]))


def _subjects(
    session: Session, tvm: ProbedInstall, handed: Handed, attempt: Attempt, feeds: Sequence[Fed], failed: bool
) -> list[Subject]:
    entry = feeds[-1].entry if feeds else None
    reading = readings.read(session, tvm, handed.form, handed.text, describe=True, entry=entry)
    names = [param.name for param in reading.module.params]
    named: dict[str, Array] = {}
    positional: Sequence[Array] = ()
    for fed in feeds:
        if fed.entry == entry:
            named |= {name: array for name, array in fed.named.items() if name in names}
            positional = fed.positional or positional
    # Parameters that were bound by name, as weights are, take no place in a call.
    given = named | dict(zip([name for name in names if name not in named], positional))
    subject = subject_of(session, tvm, reading, None, given, any_failure=failed)
    spec = _spec(attempt, handed.dialect)
    only = None if schedules.is_scheduled(spec) else [attempt.path or paths.vm_of(handed.dialect)]
    return userspecs.compilations(replace(subject, label=_label("its module", attempt), only=only), spec)


def _traced_types(infos: Sequence[Any]) -> dict[str, TensorType]:
    """Relay takes a shape for each input, or a shape and a dtype."""
    types = {}
    for name, info in infos:
        shape, dtype = info if info and isinstance(info[-1], str) else (info, "float32")
        types[name] = TensorType(tuple(shape), dtype)
    return types


def _model_subjects(
    tvm: ProbedInstall, handed: ModelHanded, attempt: Attempt, feeds: Sequence[Fed]
) -> list[Subject]:
    named = {name: array for fed in feeds for name, array in fed.named.items()}
    given = Given(named, next((fed.positional for fed in reversed(feeds) if fed.positional), ()))
    raw, spec = handed.data.tobytes(), _spec(attempt, handed.dialect)
    # Each of these imports its framework, which takes seconds.
    if handed.form == "onnx":
        from difftest.inputs import onnx_files

        model = onnx_files.handed(raw, given, handed.options)
    else:
        from difftest.inputs import torch_files

        if handed.form == "traced":
            model = torch_files.traced(raw, given, _traced_types(handed.options.get("input_infos", ())))
        else:
            model = torch_files.handed(raw, given, handed.options)
    subject = model_files.subject_of(model, tvm, handed.dialect)
    assert subject
    return userspecs.compilations(replace(subject, label=_label("its model", attempt)), spec)


def _imported(
    tvm: ProbedInstall, handed: ModelHanded, attempt: Attempt, feeds: Sequence[Fed], notes: Sequence[object]
) -> list[Subject]:
    """A script may edit the imported module, as `detach_params` does. The next values that it feeds are still the model's."""
    start = next(place for place, note in enumerate(notes) if note is handed)
    later = takewhile(lambda note: not isinstance(note, ModelHanded), notes[start + 1 :])
    if not feeds and (next_fed := [note for note in later if isinstance(note, Fed)]):
        with contextlib.suppress(BadInput):
            return _model_subjects(tvm, handed, attempt, next_fed)
    return _model_subjects(tvm, handed, attempt, feeds)


def record(session: Session, tvm: ProbedInstall, file: Path, text: str, args: Sequence[str]) -> Recording:
    reply = session.ask(tvm, Record(str(file.absolute()), text, args, str(Path.cwd())), _PATIENCE)
    failure = failed.message if (failed := reply.find(ScriptFailed)) else ""
    failure = failure and session.complaint(tvm, Outcome("error", message=failure))
    if reply.ending:
        failure = f"{reply.ending.status}: {session.complaint(tvm, reply.ending)}"
    modules = [note for note in reply.notes if isinstance(note, Handed | ModelHanded)]
    attempts = _last_of_each_chain([note for note in reply.notes if isinstance(note, Attempt)])
    notes = [
        f"Only the module that the {note.name} importer gave is checked, and not whether it means what the model does."
        for note in reply.notes
        if isinstance(note, ImporterUsed)
    ]
    notes += [note.text for note in reply.notes if isinstance(note, Unchecked)]
    if len(attempts) > _MOST_ATTEMPTS:
        notes.append(f"Only the last {_MOST_ATTEMPTS} of its {len(attempts)} builds are checked.")
    subjects: list[Subject] = []
    for attempt in attempts[-_MOST_ATTEMPTS:]:
        handed = modules[attempt.module]
        if attempt.target and _spec(attempt, handed.dialect).target != attempt.target:
            notes.append(f"Its target {attempt.target!r} is replaced by llvm.")
        feeds = [note for note in reply.notes if isinstance(note, Fed) and note.module == attempt.module]
        try:
            if isinstance(handed, ModelHanded):
                subjects += _imported(tvm, handed, attempt, feeds, reply.notes)
            else:
                subjects += _subjects(session, tvm, handed, attempt, feeds, bool(failure))
        except BadInput as error:
            raise BadInput(f"{failure}\nWhat it handed to TVM cannot be checked: {error}".strip()) from None
    return Recording(subjects, failure[:1000], list(dict.fromkeys(notes)))

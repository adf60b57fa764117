"""Reads the files that users bring, recognising each by its content."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from difftest.base import documents
from difftest.base.errors import BadInput, at, require
from difftest.catalog import pipelines
from difftest.inputs import model_files, oplists, pasted, scripts
from difftest.inputs.model_files import Given
from difftest.inputs.modules import read_all, subject_of
from difftest.ir import archives, frameworks
from difftest.ir.case import Case, Inputs
from difftest.ir.spec import Spec
from difftest.oracle import reference
from difftest.runner.installs import how_to_get_relay
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.subjects.programs import ProgramSubject
from difftest.subjects.subject import Subject
from difftest.worker.messages import Import, Imported

_DATA_SUFFIXES = (".json", ".relay", ".npz")


def form_of(text: str) -> tuple[str, Any]:
    """`case`, `json`, `oplist`, `relay` or `script`, and the data if it is JSON."""
    if not text.strip():
        raise BadInput("the file is empty")
    if re.match(r"\s*\[\s*[{\]]", text):
        return "oplist", documents.parse(text)
    if text.lstrip().startswith("{"):
        data = documents.parse(text)
        return "json" if "nodes" in data and "format" not in data else "case", data
    imports = re.search(r"^(import|from) ", text, re.MULTILINE)
    if re.search(r"^\s*(#\[version|def @|fn \(%)", text, re.MULTILINE) and not imports:
        return "relay", None
    if re.search(r"@\s*[\w.]*\b(ir_module|function)\b|\brela[xy]\.|\b(import|from) tvm\b", text):
        return "script", None
    raise BadInput("this is not a case file, TVMScript, Relay text or TVM's JSON, nor a script or a model")


def needs_relay(form: str, text: str) -> bool:
    if form == "script":
        return bool(re.search(r"(?m)^(from tvm import .*\brelay\b|(import|from) tvm\.relay\b)", text))
    return form == "relay" or (form == "json" and '"relay.Function"' in text)


def read_spec(file: Path) -> Spec:
    with at(file):
        spec = Spec.from_json(documents.read(file))
        pipelines.check(spec)
    return spec


def read_case(data: Any, inputs_file: Path | None) -> Case:
    case = Case.from_json(data)
    if inputs_file is None:
        return reference.validated(case)
    case = replace(case, inputs=(archives.read(inputs_file),))
    with at(f"with {inputs_file}"):
        return reference.validated(case)


def _imported(session: Session, tvm: ProbedInstall, oplist: oplists.OpList) -> str:
    """The module of an op list, as TVM's JSON."""
    reply = session.ask(tvm, Import(oplist.ops, oplist.manifest))
    if reply.ending:
        complaint = session.complaint(tvm, reply.ending)
        raise BadInput(f"it cannot be imported into TVM {tvm.version}: {complaint[:600]}")
    return reply.the(Imported).json


@dataclass(frozen=True)
class Choices:
    """What the user says about a file. For `any_failure`, see `Measurer`. `say` gets what they should know."""

    inputs: Path | None = None
    module: str | None = None
    entry: str | None = None
    any_failure: bool = False
    script_args: Sequence[str] = ()
    say: Callable[[str], None] = print


@dataclass(frozen=True)
class Contents:
    """`script_failures`: for each install on which the file, run as a script, failed, how it did."""

    subjects: list[Subject]
    script_failures: dict[str, str] = field(default_factory=dict)


def _modules(
    session: Session, tvm: ProbedInstall, form: str, text: str, stored: Inputs | None, choices: Choices
) -> list[Subject]:
    found = read_all(session, tvm, form, text, choices.module, choices.entry)
    for reading in found.values():
        if choices.inputs and len(names := reading.module.entries) > 1:
            raise BadInput(
                f"{choices.inputs} could be for any of {', '.join(names)}; choose one with --entry"
            )
    return [
        replace(subject_of(session, tvm, reading, choices.inputs, stored, choices.any_failure), label=label)
        for label, reading in found.items()
    ]


def _on_one_install(
    session: Session, tvm: ProbedInstall, file: Path, form: str, text: str, choices: Choices
) -> Contents:
    # These flags speak of a module that the file defines, whatever else the file does.
    names_a_module = choices.inputs or choices.module or choices.entry
    if form == "script" and scripts.may_drive_tvm(text) and not names_a_module:
        recording = scripts.record(session, tvm, file, text, choices.script_args)
        for note in recording.notes if recording.subjects or recording.failure else ():
            choices.say(f"{file}: {note}")
        if recording.subjects:
            return Contents(recording.subjects, {tvm.name: recording.failure} if recording.failure else {})
        if recording.failure:
            raise BadInput(f"it fails on TVM {tvm.version} before it builds a module: {recording.failure}")
    return Contents(_modules(session, tvm, form, text, None, choices))


def _model_file(
    installs: Sequence[ProbedInstall], file: Path, text: str | None, choices: Choices
) -> Contents:
    """Its importer is Relay's where the install has that, and Relax's elsewhere, unless paths are named."""
    require(not choices.module and not choices.entry, "a model has no modules or entries to choose among")
    require(file.is_file(), "there is no such file")
    given = Given(archives.read(choices.inputs) if choices.inputs else {}, file=choices.inputs)
    # Each of these imports its framework, which takes seconds.
    if model_files.framework_of(file) == frameworks.TORCH:
        from difftest.inputs import torch_files

        choices.say(f"{file} is trusted as a script is, since torch may run code as it loads such a file.")
        model = torch_files.read(file, given)
    else:
        from difftest.inputs import onnx_files

        model = onnx_files.read(file, text, given)
    subjects: list[Subject] = []
    for tvm in installs:
        dialects = ("relay", "relax") if tvm.survey.relay else ("relax",)
        own = list(filter(None, (model_files.subject_of(model, tvm, dialect) for dialect in dialects)))
        subjects += [own[0], *(replace(subject, only=()) for subject in own[1:])]
    return Contents(subjects)


def read(session: Session, installs: Sequence[ProbedInstall], file: Path, choices: Choices) -> Contents:
    """A case, or the file's modules as each install that can read them sees them."""
    with at(file):
        text = None if model_files.framework_of(file) else pasted.unwrapped(documents.read_text(file))
        if text is None or model_files.is_onnx_text(text):
            return _model_file(installs, file, text, choices)
        form, data = form_of(text)
        if form == "case":
            require(choices.entry in (None, "main") and not choices.module, "a case has no entry but main")
            return Contents([ProgramSubject(read_case(data, choices.inputs))])
        if form == "script":
            require(
                file.suffix.lower() not in _DATA_SUFFIXES, "this is not valid data, and is not run as Python"
            )
            pasted.require_metadata(text)
            text = pasted.with_numbers(text)
        if form == "relay":
            text = pasted.whole_relay(text)
        oplist = oplists.read(file, data) if form == "oplist" else None
        relay = oplist.manifest["dialect"] == "relay" if oplist else needs_relay(form, text)
        able = [tvm for tvm in installs if tvm.survey.relay or not relay]
        if not able:
            raise BadInput(f"this is a Relay module, and no chosen install has Relay; {how_to_get_relay()}")
        contents, complaints = Contents([]), {}
        for tvm in able:
            try:
                if oplist:
                    imported = _imported(session, tvm, oplist)
                    own = Contents(_modules(session, tvm, "json", imported, oplist.parameters, choices))
                else:
                    own = _on_one_install(session, tvm, file, form, text, choices)
            except BadInput as error:
                complaints[tvm.name] = error
                continue
            contents.subjects.extend(own.subjects)
            contents.script_failures.update(own.script_failures)
        if not contents.subjects:
            raise next(iter(complaints.values()))
    for name, complaint in complaints.items():
        choices.say(f"{file} is not checked on {name}: {complaint}")
    return contents

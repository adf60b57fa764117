"""Reads the files that users bring, recognising each by its content."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from difftest.base import documents
from difftest.base.errors import BadInput, at, require
from difftest.catalog import pipelines
from difftest.inputs import oplists
from difftest.inputs.modules import read_entries, subject_of
from difftest.ir import archives
from difftest.ir.case import Case
from difftest.ir.spec import Spec
from difftest.oracle import reference
from difftest.runner.installs import how_to_get_relay
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.subjects.programs import ProgramSubject
from difftest.subjects.subject import Subject
from difftest.worker.messages import Import, Imported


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
    if re.search(r"^\s*(#\[version|def @)", text, re.MULTILINE) and not imports:
        return "relay", None
    if re.search(r"@\s*[\w.]*\b(ir_module|function)\b|\brela[xy]\.", text):
        return "script", None
    raise BadInput("this is not a case file, TVMScript, Relay text or TVM's JSON")


def needs_relay(form: str, text: str) -> bool:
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


def read(
    session: Session,
    installs: Sequence[ProbedInstall],
    file: Path,
    inputs_file: Path | None,
    any_failure: bool = False,
    entry: str | None = None,
) -> list[Subject]:
    """A case, or each entry of the module as each install that can read it sees it. For `any_failure`, see `Measurer`."""
    with at(file):
        text = documents.read_text(file)
        form, data = form_of(text)
        if form == "case":
            require(entry in (None, "main"), "a case has no entry but main")
            return [ProgramSubject(read_case(data, inputs_file))]
        oplist = oplists.read(file, data) if form == "oplist" else None
        relay = oplist.manifest["dialect"] == "relay" if oplist else needs_relay(form, text)
        able = [tvm for tvm in installs if tvm.survey.relay or not relay]
        if not able:
            raise BadInput(f"this is a Relay module, and no chosen install has Relay; {how_to_get_relay()}")
        modules: list[Subject] = []
        complaints = []
        for tvm in able:
            try:
                if oplist:
                    form, text = "json", _imported(session, tvm, oplist)
                stored = oplist.parameters if oplist else None
                entries = read_entries(session, tvm, form, text, entry)
                if inputs_file and len(entries) > 1:
                    names = ", ".join(entries[0].module.entries)
                    raise BadInput(f"{inputs_file} could be for any of {names}; choose one with --entry")
                modules += [
                    subject_of(session, tvm, read, inputs_file, stored, any_failure) for read in entries
                ]
            except BadInput as error:
                complaints.append(error)
        if not modules:
            raise complaints[0]
        return modules

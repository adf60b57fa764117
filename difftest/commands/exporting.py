"""`difftest export`: a user's file as an op list."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from difftest.base import documents
from difftest.base.errors import BadInput, HarnessError, at, unknown
from difftest.catalog.paths import Kind, of_kind
from difftest.catalog.releases import WITH_RELAY
from difftest.inputs import userfiles
from difftest.inputs.oplists import OpList
from difftest.ir.case import Inputs
from difftest.ir.stages import Stage
from difftest.languages import support
from difftest.languages.source import Unsupported
from difftest.runner import installs, probing, readings
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.worker.messages import Export, Exported

_REFUSAL = "Unrepresentable: "


@dataclass(frozen=True)
class _Model:
    """names: those of the inputs, if the code has others. values: any that the file has for them.

    weights: the inputs that the module itself marks as parameters.
    """

    tvm: ProbedInstall
    code: str
    names: Sequence[str]
    values: Inputs
    weights: Sequence[str]


def _install(name: str | None, needs_relay: bool) -> ProbedInstall:
    tvm = probing.probe(installs.find(name or (WITH_RELAY.name if needs_relay else installs.DEFAULT)))
    if needs_relay and not tvm.survey.relay:
        raise BadInput(f"the install {tvm.name!r} has no Relay")
    return tvm


def _read(session: Session, file: Path, install: str | None, dialect: str | None) -> _Model:
    text = documents.read_text(file)
    form, data = userfiles.form_of(text)
    if form == "oplist":
        raise BadInput("this is an op list already")
    tvm = _install(install, dialect == "relay" or userfiles.needs_relay(form, text))
    if form != "case":
        module = readings.read(session, tvm, form, text).module
        if dialect not in (None, module.dialect):
            raise BadInput(f"this is a {module.dialect} module, and only a case can change its dialect")
        return _Model(tvm, module.code, (), {}, module.weights)
    case = userfiles.read_case(data, None)
    try:
        code = support.lower(case.program, dialect or "relax", tvm.abilities).code
    except Unsupported as error:
        # Control flow rules an op list out in any dialect, so it is the better reason.
        (path,) = of_kind(dialect or "relax", Kind.OP_LIST)
        reason = support.program_obstacle(case.program, path, tvm.abilities, written=False)
        raise BadInput(reason or str(error)) from None
    return _Model(tvm, code, [param.name for param in case.program.main.params], case.inputs[0], ())


def read_output_info(file: Path) -> list[Any]:
    with at(file):
        info = documents.read(file)
        if not isinstance(info, list):
            raise BadInput("expected a list, with one entry for each output")
        try:
            documents.dumps(info)
        except ValueError:
            raise BadInput("JSON has no NaN or Infinity") from None
        return info


def exported(
    file: Path,
    install: str | None,
    dialect: str | None,
    names: Sequence[str],
    values: Inputs,
    output_info: list[Any] | None,
) -> OpList:
    """The parameters are the inputs in `names` or `values`, and those past a Relax function's `num_input`."""
    with Session() as session, at(file):
        model = _read(session, file, install, dialect)
        parameters = [*dict.fromkeys([*names, *values, *model.weights])]
        reply = session.ask(model.tvm, Export(model.code, model.names, parameters, output_info), patience=10)
        if reply.ending:
            said = session.complaint(model.tvm, reply.ending)
            if said.startswith(_REFUSAL) or reply.ending.stage == Stage.CONSTRUCT:
                raise BadInput(f"it cannot be exported: {said.removeprefix(_REFUSAL)[:600]}")
            raise HarnessError(f"{file}: difftest's exporter failed on it: {said[:600]}")
        own = {name: model.values[name] for name in parameters if name in model.values}
        oplist = OpList(reply.the(Exported).ops, reply.the(Exported).manifest, own | dict(values))
        inputs = [tensor["name"] for tensor in oplist.inputs()]
        for name in parameters:
            if name not in inputs:
                raise unknown("input", name, inputs)
        oplist.check_parameters()
        return oplist

"""Reads the files that users bring, recognising each by its content, and the inputs that go with them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from difftest.base import documents
from difftest.base.errors import BadInput, Undefined, require, unknown
from difftest.inputs import oplists
from difftest.ir import archives, arrays, dtypes
from difftest.ir.case import Case, Inputs
from difftest.ir.dims import substitute, symbols_in
from difftest.ir.dtypes import Array
from difftest.ir.spec import Spec
from difftest.ir.types import TensorType, parse_type
from difftest.languages import lifting
from difftest.languages.source import Source
from difftest.oracle import reference
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session

_SYMBOL_SIZE = 3


@dataclass(frozen=True, eq=False)
class Module:
    """A user's own module, as one install read it. `lifted` is the same program as a case, if it can be."""

    tvm: ProbedInstall
    source: Source
    printed: str
    inputs: Inputs
    spec: Spec
    lifted: Case | None = None
    obstacle: str = ""


def form_of(text: str) -> tuple[str, Any]:
    """`case`, `json`, `oplist`, `relay` or `script`, and the data if it is JSON."""
    if re.match(r"\s*\[\s*[{\]]", text):
        return "oplist", documents.parse(text)
    if text.lstrip().startswith("{"):
        data = documents.parse(text)
        if "nodes" in data and "format" not in data:
            return "json", data
        return "case", data
    if re.search(r"^\s*(#\[version|def @)", text, re.MULTILINE) and not re.search(
        r"^(import|from) ", text, re.MULTILINE
    ):
        return "relay", None
    if re.search(r"@\s*[\w.]*\b(ir_module|function)\b|\brela[xy]\.", text):
        return "script", None
    raise BadInput(
        "this is not a case file, TVMScript, Relay text or TVM's JSON"
        if text.strip()
        else "the file is empty"
    )


def needs_relay(form: str, text: str) -> bool:
    return form == "relay" or (form == "json" and '"relay.Function"' in text)


def generated(type_: TensorType, seed: int, tame: int) -> Array:
    """Small values: of both signs; with `tame` 1, positive floats and integer ones; with 2, integer zeros."""
    shape: Any = tuple(
        substitute(d, dict.fromkeys(symbols_in(type_.shape), _SYMBOL_SIZE)) for d in type_.shape
    )
    arrays.check_size(TensorType(shape, type_.dtype))
    rng = np.random.default_rng(seed)
    if type_.dtype in dtypes.FLOATS:
        data = rng.integers(1 if tame else -8, 9, shape) / 4
    elif type_.dtype == "bool":
        data = rng.integers(0, 2, shape)
    else:
        data = np.full(shape, 2 - tame) if tame else rng.integers(1, 5, shape)
    return np.asarray(data).astype(dtypes.numpy_dtype(type_.dtype))


def _inputs(params: Sequence[Mapping[str, Any]], given: Mapping[str, Array], tame: int) -> dict[str, Array]:
    values, sizes = {}, reference.Run()
    for seed, param in enumerate(params):
        name, type_ = param["name"], param["type"] and parse_type(param["type"])
        require(name not in values, f"two parameters are named {name}")
        if name not in given:
            if not isinstance(type_, TensorType):
                raise BadInput(f"no input can be made up for {name}; give --inputs")
            values[name] = generated(type_, seed, tame)
            continue
        values[name] = array = given[name]
        if isinstance(type_, TensorType):
            sizes.bind_sizes(type_, array.shape)
            wanted = [
                size if str(d) == "any" else substitute(d, sizes.sizes)
                for d, size in zip(type_.shape, array.shape)
            ]
            fits = (type_.rank, type_.dtype, wanted) == (array.ndim, array.dtype.name, list(array.shape))
            require(fits, f"{name} must be {type_}, but the value given is {arrays.type_of(array)}")
    return values


def ask_to_read(session: Session, tvm: ProbedInstall, form: str, text: str, describe: bool) -> dict[str, Any]:
    """What `worker.reading` says of the text. Raises BadInput with TVM's complaint and its place."""
    reply = session.ask(tvm, kind="read", form=form, text=text, describe=describe)
    answer = reply.merged()
    if reply.ending and "code" not in answer:
        complaint = session.complaint(tvm, reply.ending)
        place = re.search(r"(?:source\.py|from_string)[:,] ?(?:line )?(\d+)(?::(\d+))?", complaint)
        where = f"line {place[1]}{f', column {place[2]}' if place[2] else ''}: " if place else ""
        raise BadInput(
            f"{where}TVM {tvm.version} cannot read it: {re.split(r'-->|[(]source.py', complaint)[0].strip()[:600]}"
        )
    return answer | ({"opaque": reply.ending.message} if reply.ending else {})


def _lifted(answer: Mapping[str, Any], inputs: Inputs, spec: Spec) -> Case:
    if "functions" not in answer:
        raise BadInput(f"it holds {answer['opaque']}")
    # Relay does not say which of its `Any` dimensions are equal, so its sizes are taken from the inputs.
    types = [arrays.type_of(array) for array in inputs.values()] if answer["dialect"] == "relay" else ()
    program = lifting.lift(answer["functions"], answer["dialect"], types)
    case = Case(program, ({p.name: array for p, array in zip(program.main.params, inputs.values())},), spec)
    reference.runs(case)
    return case


def read_module(
    session: Session,
    tvm: ProbedInstall,
    form: str,
    text: str,
    inputs_file: Path | None,
    stored: Inputs | None = None,
) -> Module:
    """`stored` holds the values of an op list's parameters. They stand in for those that `inputs_file` lacks."""
    answer = ask_to_read(session, tvm, form, text, describe=True)
    given = {**(stored or {}), **(archives.read(inputs_file) if inputs_file else {})}
    source, params = Source(answer["dialect"], answer["code"]), answer["params"]
    with documents.at(inputs_file or "inputs"):
        for name in given.keys() - {param["name"] for param in params}:
            raise unknown("parameter", name, (param["name"] for param in params))
        for param in params if inputs_file else ():
            require(param["name"] in given, f"there is no value for {param['name']}")
        module = Module(tvm, source, answer.get("printed", ""), _inputs(params, given, 1), Spec())
    best = None
    for tame in range(1 if inputs_file else 3):
        inputs = _inputs(params, given, tame)
        try:
            case = _lifted(answer, inputs, Spec())
        except Undefined as error:
            problem = error
            continue
        except BadInput as error:
            return replace(module, obstacle=str(error))
        judged = sum(int(value.judged().sum()) for value in reference.expected(case)[0])
        if best is None or judged > best[0]:
            best = judged, replace(module, inputs=inputs, lifted=case)
    if best is None:
        raise BadInput(
            f"its behaviour is undefined on {inputs_file or 'the inputs tried; give --inputs'}: {problem}"
        )
    return best[1]


def read_case(data: Any, inputs_file: Path | None) -> Case:
    case = Case.from_json(data)
    if inputs_file is None:
        return reference.validated(case)
    case = replace(case, inputs=(archives.read(inputs_file),))
    with documents.at(f"with {inputs_file}"):
        return reference.validated(case)


def _read_oplist(file: Path, data: Any) -> oplists.OpList:
    manifest, parameters = oplists.companions(file)
    ops = oplists.checked_ops(data)
    oplist = oplists.OpList(ops, oplists.read_manifest(manifest), archives.read(parameters))
    with documents.at(parameters):
        oplist.check_parameters()
    return oplist


def _import(session: Session, tvm: ProbedInstall, oplist: oplists.OpList, inputs_file: Path | None) -> Module:
    reply = session.ask(tvm, kind="import", ops=oplist.ops, manifest=oplist.manifest)
    if reply.ending:
        complaint = session.complaint(tvm, reply.ending)
        raise BadInput(f"it cannot be imported into TVM {tvm.version}: {complaint[:600]}")
    return read_module(session, tvm, "json", reply.messages[0]["json"], inputs_file, oplist.parameters)


def read(
    session: Session, installs: Sequence[ProbedInstall], file: Path, inputs_file: Path | None
) -> list[Case | Module]:
    """A case, or the module as each install that can read it sees it."""
    with documents.at(file):
        text = documents.read_text(file)
        form, data = form_of(text)
        if form == "case":
            return [read_case(data, inputs_file)]
        oplist = _read_oplist(file, data) if form == "oplist" else None
        relay = oplist.manifest["dialect"] == "relay" if oplist else needs_relay(form, text)
        able = [tvm for tvm in installs if tvm.facts["relay"] or not relay]
        if not able:
            raise BadInput(
                "this is a Relay module, and no chosen install has Relay; add one with `difftest tvm add 0.19`"
            )
        modules, complaints = list[Case | Module](), []
        for tvm in able:
            try:
                modules.append(
                    _import(session, tvm, oplist, inputs_file)
                    if oplist
                    else read_module(session, tvm, form, text, inputs_file)
                )
            except BadInput as error:
                complaints.append(error)
        if not modules:
            raise complaints[0]
        return modules

"""A case, and its JSON file. The file is data: names are checked, and no part of it is evaluated."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from difftest.base import documents
from difftest.base.documents import at, each, identifier, record
from difftest.base.errors import BadInput
from difftest.base.limits import MAX_BINDINGS, MAX_NESTING
from difftest.ir import arrays
from difftest.ir.dims import Symbolic, parse_dim
from difftest.ir.dtypes import Array
from difftest.ir.program import UNTYPED, Binding, Block, Function, Param, Program
from difftest.ir.spec import Spec
from difftest.ir.types import parse_type

FORMAT = "difftest-case"
T = TypeVar("T")

VERSION = 1

Inputs = Mapping[str, Array]


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """A program, one or more sets of inputs for it, and how to compile it."""

    program: Program
    inputs: tuple[Inputs, ...]
    spec: Spec = field(default_factory=Spec)

    def __repr__(self) -> str:
        return f"Case.from_json({self.to_json()!r})"

    @cached_property
    def program_digest(self) -> str:
        """A hash of the program that ignores what its values are called."""
        numbers: dict[str, int] = {}

        def number(name: str) -> int:
            return numbers.setdefault(name, len(numbers))

        def rows(block: Block) -> list[Any]:
            params = [(number(p.name), str(p.type)) for p in block.params]
            bindings = [
                (b.op, [*map(number, b.args)], b.attrs, [*map(rows, b.blocks)], number(b.name))
                for b in block.bindings
            ]
            return [params, bindings, number(block.result), block.dataflow]

        return digest([[rows(f.body) for f in self.program.functions], rows(self.program.main)])

    @cached_property
    def digest(self) -> str:
        inputs = [[values[p.name] for p in self.program.main.params] for values in self.inputs]
        return digest([self.program_digest, inputs, self.spec.to_json()])

    def to_json(self) -> dict[str, Any]:
        functions = [
            {"name": f.name, "returns": str(f.result_type), "body": _write_block(f.body)}
            for f in self.program.functions
        ]
        return {
            "format": FORMAT,
            "version": VERSION,
            **({"functions": functions} if functions else {}),
            "main": _write_block(self.program.main),
            "inputs": [{name: arrays.to_json(a) for name, a in values.items()} for values in self.inputs],
            "spec": self.spec.to_json(),
        }

    @staticmethod
    def from_json(data: object) -> Case:
        """Read the form only. `oracle.reference.validated` checks the types and the inputs."""
        documents.check_version(data, "case", VERSION)
        required = {"format": str, "version": int, "main": dict, "inputs": list}
        fields = record(data, required, {"functions": list, "spec": dict, "bug": dict})
        if fields["format"] != FORMAT:
            raise BadInput(f"the format is {fields['format']!r}, not {FORMAT!r}")
        with at("main"):
            main = _read_block(fields["main"], 0)
        program = Program(main, each(fields.get("functions", []), "functions", _read_function))
        if sum(1 for _ in program.walk()) > MAX_BINDINGS:
            raise _too_many_bindings()
        with at("spec"):
            spec = Spec.from_json(fields["spec"]) if "spec" in fields else Spec()
        return Case(program, each(fields["inputs"], "inputs", _read_inputs), spec)


def positional_inputs(case: Case) -> list[list[Array]]:
    return [[values[param.name] for param in case.program.main.params] for values in case.inputs]


def digest(data: object) -> str:
    """A hash that is the same on every machine."""

    def plain(value: object) -> object:
        if isinstance(value, np.ndarray):
            return [value.dtype.name, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        return str(value)

    return hashlib.sha256(json.dumps(data, sort_keys=True, default=plain).encode()).hexdigest()[:16]


def _write_block(block: Block) -> dict[str, Any]:
    return {
        **({"params": [{"name": p.name, "type": str(p.type)} for p in block.params]} if block.params else {}),
        "bindings": [_write_binding(binding) for binding in block.bindings],
        "result": block.result,
        **({} if block.dataflow else {"dataflow": False}),
    }


def _write_binding(binding: Binding) -> dict[str, Any]:
    parts = {
        "args": list(binding.args),
        "attrs": {key: _write_attr(value) for key, value in binding.attrs.items()},
        "blocks": [_write_block(block) for block in binding.blocks],
    }
    return {"name": binding.name, "type": str(binding.type), "op": binding.op} | {
        key: part for key, part in parts.items() if part
    }


def _write_attr(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_write_attr(item) for item in value]
    if isinstance(value, Symbolic):
        return {"dim": str(value)}
    return arrays.to_json(value) if isinstance(value, np.ndarray) else value


def _too_many_bindings() -> BadInput:
    return BadInput(f"the program has more than the limit of {MAX_BINDINGS} bindings")


def _read_function(data: object) -> Function:
    fields = record(data, {"name": str, "returns": str, "body": dict})
    return Function(identifier(fields["name"]), _read_block(fields["body"], 0), parse_type(fields["returns"]))


def _read_block(data: object, depth: int) -> Block:
    if depth > MAX_NESTING:
        raise BadInput(f"blocks are nested deeper than the limit of {MAX_NESTING}")
    fields = record(data, {"bindings": list, "result": str}, {"params": list, "dataflow": bool})
    if len(fields["bindings"]) > MAX_BINDINGS:
        raise _too_many_bindings()
    return Block(
        each(fields.get("params", []), "params", _read_param),
        each(fields["bindings"], "bindings", lambda binding: _read_binding(binding, depth)),
        identifier(fields["result"]),
        fields.get("dataflow", True),
    )


def _read_param(data: object) -> Param:
    fields = record(data, {"name": str, "type": str})
    return Param(identifier(fields["name"]), parse_type(fields["type"]))


def _read_binding(data: object, depth: int) -> Binding:
    fields = record(
        data, {"name": str, "op": str}, {"type": str, "args": list, "attrs": dict, "blocks": list}
    )
    attrs = {}
    for key, value in fields.get("attrs", {}).items():
        with at(key):
            attrs[identifier(key)] = _read_attr(value, 0)
    return Binding(
        identifier(fields["name"]),
        fields["op"],
        each(fields.get("args", []), "args", identifier),
        attrs,
        each(fields.get("blocks", []), "blocks", lambda block: _read_block(block, depth + 1)),
        parse_type(fields["type"]) if "type" in fields else UNTYPED,
    )


def _read_attr(value: Any, depth: int) -> Any:
    if isinstance(value, list):
        if depth:
            raise BadInput("an attribute cannot hold a list of lists")
        return tuple(_read_attr(item, 1) for item in value)
    if isinstance(value, dict):
        return parse_dim(record(value, {"dim": str})["dim"]) if "dim" in value else arrays.from_json(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise BadInput("an attribute must be finite")
    return value


def _read_inputs(data: object) -> Inputs:
    if not isinstance(data, dict):
        raise BadInput("expected an object with one tensor for each parameter")
    values = {}
    for name, tensor in data.items():
        with at(name):
            values[name] = arrays.from_json(tensor)
    return values

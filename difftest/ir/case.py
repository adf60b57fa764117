"""A case, and its JSON file. The file is data: names are checked, and no part of it is evaluated."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from difftest.base import records
from difftest.base.errors import BadInput, at
from difftest.ir import arrays, program_json, traces
from difftest.ir.dtypes import Array
from difftest.ir.program import Block, Program
from difftest.ir.spec import Spec

FORMAT = "difftest-case"
VERSION = 1

Inputs = Mapping[str, Array]


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """A program, one or more sets of inputs for it, and how to compile it."""

    program: Program
    inputs: tuple[Inputs, ...]
    spec: Spec = field(default_factory=Spec)

    def __repr__(self) -> str:
        if self.program.opaques():
            return f"<a case with opaque bindings, {self.digest}>"
        return f"Case.from_json({self.to_json()!r})"

    @cached_property
    def program_digest(self) -> str:
        """A hash of the program that ignores what its values are called."""
        numbers: dict[str, int] = {}

        def number(name: str) -> int:
            return numbers.setdefault(name, len(numbers))

        def rows(block: Block) -> list[Any]:
            params = [(number(p.name), str(p.type)) for p in block.params]
            bindings = []
            for b in block.bindings:
                operands = [number(name) for name in b.args]
                inner = [rows(inner_block) for inner_block in b.blocks]
                bindings.append((b.op, operands, b.attrs, inner, number(b.name)))
            return [params, bindings, number(block.result), block.dataflow]

        return digest([[rows(f.body) for f in self.program.functions], rows(self.program.main)])

    @cached_property
    def search_digest(self) -> str:
        """What a campaign checks only once: a program, or a program with one schedule."""
        trace = [(step.name, step.args) for step in self.spec.passes if step.dialect == traces.DIALECT]
        return digest([self.program_digest, trace]) if trace else self.program_digest

    @cached_property
    def digest(self) -> str:
        return digest([self.program_digest, positional_inputs(self), self.spec.to_json()])

    def to_json(self) -> dict[str, Any]:
        inputs = []
        for values in self.inputs:
            inputs.append({name: arrays.to_json(array) for name, array in values.items()})
        program = program_json.write(self.program)
        return {
            "format": FORMAT,
            "version": VERSION,
            **program,
            "inputs": inputs,
            "spec": self.spec.to_json(),
        }

    @staticmethod
    def from_json(data: object) -> Case:
        """Read the form only. `oracle.reference.validated` checks the types, the inputs and the settings."""
        records.check_version(data, "case", VERSION)
        record = records.convert(data, _CaseFile)
        if record.format != FORMAT:
            raise BadInput(f"the format is {record.format!r}, not {FORMAT!r}")
        program = program_json.read(record.main, record.functions)
        with at("spec"):
            spec = Spec() if record.spec is None else Spec.from_json(record.spec)
        return Case(program, records.each(record.inputs, "inputs", _read_inputs), spec)


class _CaseFile(records.Record):
    format: str
    version: int
    main: program_json.BlockRecord
    inputs: list[dict[str, Any]]
    functions: list[program_json.FunctionRecord] = []
    spec: dict[str, Any] | None = None
    bug: dict[str, Any] | None = None  # See `bugs.known`.


def _read_inputs(tensors: Mapping[str, Any]) -> Inputs:
    values = {}
    for name, tensor in tensors.items():
        with at(name):
            values[name] = arrays.from_json(tensor)
    return values


def positional_inputs(case: Case) -> list[list[Array]]:
    return [[values[param.name] for param in case.program.main.params] for values in case.inputs]


def digest(data: object) -> str:
    """A hash that is the same on every machine."""

    def plain(value: object) -> object:
        if isinstance(value, np.ndarray):
            return [value.dtype.name, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        return str(value)

    return hashlib.sha256(json.dumps(data, sort_keys=True, default=plain).encode()).hexdigest()[:16]

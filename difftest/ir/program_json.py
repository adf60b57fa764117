"""A program as a case file holds it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from difftest.base.errors import BadInput, at
from difftest.base.limits import MAX_BINDINGS, MAX_NESTING, check_count
from difftest.base.records import Record, convert, each, identifier
from difftest.ir import arrays
from difftest.ir.dims import Symbolic, parse_dim
from difftest.ir.opaque import OPAQUE
from difftest.ir.program import UNTYPED, Binding, Block, Function, Param, Program
from difftest.ir.types import parse_type


class _ParamRecord(Record):
    name: str
    type: str


class _BindingRecord(Record):
    name: str
    op: str
    type: str | None = None
    args: list[str] = []
    attrs: dict[str, Any] = {}
    blocks: list[BlockRecord] = []


class BlockRecord(Record):
    bindings: list[_BindingRecord]
    result: str
    params: list[_ParamRecord] = []
    dataflow: bool = True


class FunctionRecord(Record):
    name: str
    returns: str
    body: BlockRecord


class _DimRecord(Record):
    dim: str


def write(program: Program) -> dict[str, Any]:
    data: dict[str, Any] = {}
    if program.functions:
        data["functions"] = [_write_function(function) for function in program.functions]
    data["main"] = _write_block(program.main)
    return data


def _write_function(function: Function) -> dict[str, Any]:
    return {"name": function.name, "returns": str(function.result_type), "body": _write_block(function.body)}


def _write_block(block: Block) -> dict[str, Any]:
    data: dict[str, Any] = {}
    if block.params:
        data["params"] = [{"name": param.name, "type": str(param.type)} for param in block.params]
    data["bindings"] = [_write_binding(binding) for binding in block.bindings]
    data["result"] = block.result
    if not block.dataflow:
        data["dataflow"] = False
    return data


def _write_binding(binding: Binding) -> dict[str, Any]:
    assert not binding.opaque, "a case file holds no code"
    data: dict[str, Any] = {"name": binding.name, "type": str(binding.type), "op": binding.op}
    if binding.args:
        data["args"] = list(binding.args)
    if binding.attrs:
        data["attrs"] = {key: _write_attr(value) for key, value in binding.attrs.items()}
    if binding.blocks:
        data["blocks"] = [_write_block(block) for block in binding.blocks]
    return data


def _write_attr(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_write_attr(item) for item in value]
    if isinstance(value, Symbolic):
        return {"dim": str(value)}
    if isinstance(value, np.ndarray):
        return arrays.to_json(value)
    return value


def read(main: BlockRecord, functions: Sequence[FunctionRecord]) -> Program:
    blocks = [main, *(function.body for function in functions)]
    bindings = sum(_count_bindings(block, depth=0) for block in blocks)
    check_count(bindings, MAX_BINDINGS, "the program has", "bindings")
    with at("main"):
        body = _read_block(main)
    return Program(body, each(functions, "functions", _read_function))


def _count_bindings(block: BlockRecord, depth: int) -> int:
    if depth > MAX_NESTING:
        raise BadInput(f"blocks are nested deeper than the limit of {MAX_NESTING}")
    count = len(block.bindings)
    for binding in block.bindings:
        for inner in binding.blocks:
            count += _count_bindings(inner, depth + 1)
    return count


def _read_function(record: FunctionRecord) -> Function:
    return Function(identifier(record.name), _read_block(record.body), parse_type(record.returns))


def _read_block(record: BlockRecord) -> Block:
    params = each(record.params, "params", _read_param)
    bindings = each(record.bindings, "bindings", _read_binding)
    return Block(params, bindings, identifier(record.result), record.dataflow)


def _read_param(record: _ParamRecord) -> Param:
    return Param(identifier(record.name), parse_type(record.type))


def _read_binding(record: _BindingRecord) -> Binding:
    if record.op == OPAQUE:
        raise BadInput("a case file cannot hold an opaque binding, since that is code")
    attrs = {}
    for key, value in record.attrs.items():
        with at(key):
            attrs[identifier(key)] = _read_attr(value)
    return Binding(
        identifier(record.name),
        record.op,
        each(record.args, "args", identifier),
        attrs,
        each(record.blocks, "blocks", _read_block),
        UNTYPED if record.type is None else parse_type(record.type),
    )


def _read_attr(value: Any) -> Any:
    if isinstance(value, list):
        if any(isinstance(item, list) for item in value):
            raise BadInput("an attribute cannot hold a list of lists")
        return tuple(_read_attr(item) for item in value)
    if isinstance(value, dict):
        return parse_dim(convert(value, _DimRecord).dim) if "dim" in value else arrays.from_json(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise BadInput("an attribute must be finite")
    return value

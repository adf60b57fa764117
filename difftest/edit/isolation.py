"""Takes bindings out of their program, and gives each its operands as inputs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from difftest.edit import edits
from difftest.ir import arrays
from difftest.ir.case import Case
from difftest.ir.dtypes import Array
from difftest.ir.program import STRUCTURAL, Binding, Block, Param, Program
from difftest.ir.types import TupleType, Type, is_data
from difftest.oracle import reference

_LARGE = 4096  # Elements. A constant is written into the source number by number.


class _Operands:
    """The parameters, constants and tuples that stand for some operands."""

    def __init__(self) -> None:
        self.params: list[Param] = []
        self.bindings: list[Binding] = []
        self.inputs: dict[str, Array] = {}

    def feed(self, name: str, value: Any, type_: Type, constant: bool = False) -> str:
        if isinstance(type_, TupleType):
            fields = enumerate(zip(value, type_.fields))
            parts = tuple(self.feed(f"{name}_{i}", part, field) for i, (part, field) in fields)
            self.bindings.append(Binding(name, "tuple", parts, type=type_))
        elif constant:
            array = value.array()
            self.bindings.append(Binding(name, "const", attrs={"value": array}, type=arrays.type_of(array)))
        else:
            self.params.append(Param(name, type_))
            self.inputs[name] = value.array()
        return name


def alone(
    binding: Binding, operands: Sequence[Any], types: Sequence[Type], constant: Collection[int]
) -> Case:
    """A case of this one binding. The operands at the places in `constant` become constants."""
    fed = _Operands()
    args = [fed.feed(f"in{i}", *operand, i in constant) for i, operand in enumerate(zip(operands, types))]
    bindings = (*fed.bindings, replace(binding, args=tuple(args)))
    return Case(Program(Block(tuple(fed.params), bindings, binding.name)), (fed.inputs,))


def side_by_side(case: Case) -> Case:
    """Every op of ours in main, on the reference's operands, with every result an output.

    Error bounds grow from op to op, so in a deep program only this form can show a slightly wrong one.
    """
    case = reference.retyped(edits.specialized(case))
    program, values = case.program, reference.runs(case)[0].values
    types, fed, ops = program.types(), _Operands(), []
    small = {b.name for b in program.main.bindings if b.op == "const" and b.attrs["value"].size < _LARGE}
    for binding in program.main.bindings:
        if (
            binding.op in STRUCTURAL
            or binding.opaque
            or not all(is_data(types[name]) for name in binding.args)
        ):
            continue
        args = []
        for place, name in enumerate(binding.args):
            args.append(fed.feed(f"{binding.name}_in{place}", values[name], types[name], name in small))
        ops.append(replace(binding, args=tuple(args)))
    results = Binding("results", "tuple", tuple(binding.name for binding in ops))
    main = Block(tuple(fed.params), (*fed.bindings, *ops, results), results.name)
    return reference.retyped(Case(Program(main), (fed.inputs,), case.spec))


def with_weights_as_inputs(case: Case) -> Case:
    """The same computation, with each large constant of main as an input."""
    weights = [b for b in case.program.main.bindings if b.op == "const" and b.attrs["value"].size >= _LARGE]
    case = edits.with_main(case, bindings=tuple(b for b in case.program.main.bindings if b not in weights))
    for binding in weights:
        case = edits.with_input(case, binding.name, binding.type, [binding.attrs["value"]] * len(case.inputs))
    return reference.retyped(case)

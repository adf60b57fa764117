"""Type checking: fills in each binding's type and default attributes, or says what is wrong."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from difftest.base.errors import BadInput, IllTyped, at, require, unknown
from difftest.base.limits import MAX_NAMED_TENSORS, MAX_RANK, check_count
from difftest.base.memo import memo
from difftest.ir import arrays, frameworks
from difftest.ir.dims import symbols_bound_by, symbols_in
from difftest.ir.opaque import Opaque
from difftest.ir.program import STRUCTURAL, Attrs, Binding, Block, Function, Param, Program
from difftest.ir.sizes import check_compound
from difftest.ir.types import (
    FunctionType,
    ListType,
    TensorType,
    TupleType,
    Type,
    is_data,
    symbols_given_by,
    symbols_of,
    tensors_in,
    with_sizes,
)
from difftest.ops.op import REQUIRED, Named
from difftest.ops.registry import OPS


def type_call(name: str, types: Sequence[Type], given: Attrs) -> tuple[Type, dict[str, Any]]:
    """The result type of a tensor op, and all of its attributes."""
    op = OPS.get(name)
    if op is None:
        raise unknown("op", name, [*OPS, *STRUCTURAL])
    for key in given.keys() - op.attrs.keys():
        raise unknown(f"attribute of {name}", key, op.attrs)
    attrs = {**op.attrs, **given}
    for key, value in attrs.items():
        require(value is not REQUIRED, f"the attribute {key!r} is missing")
        require((type(value) is bool) == (type(op.attrs[key]) is bool), f"{key} cannot be {value}")
        require(not isinstance(value, np.ndarray), f"{key} cannot be a tensor")
        # The rules would read these as None, and TVM would not.
        require(op.attrs[key] is not None or value not in ((), ""), f"{key} cannot be empty; use null")
    tensors = [t for t in types if isinstance(t, TensorType)]
    require(len(tensors) == len(types), "the operands must be tensors")
    require(not tensors or tensors[0].dtype in op.dtypes, f"{name} does not take this dtype")
    try:
        result = op.infer(Named(**attrs), *tensors)
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        raise IllTyped(f"wrong number of operands, or an attribute of the wrong form ({error})") from None
    for tensor in tensors_in(result):
        require(tensor.rank <= MAX_RANK, f"the rank is above the limit of {MAX_RANK}")
        arrays.check_size(tensor)
    return result, attrs


def _is_index(index: object, length: int) -> bool:
    return type(index) is int and 0 <= index < length


def type_structure(
    binding: Binding,
    args: Sequence[Type],
    blocks: Sequence[FunctionType],
    functions: Mapping[str, FunctionType],
) -> Type:
    """The type of a binding that is not a tensor op. Each block is given as a function's type."""
    attrs = dict(binding.attrs)
    if binding.op == "call" and attrs.get("inline") is True:
        del attrs["inline"]
    match binding.op, list(args), list(blocks), len(attrs):
        case "const", [], [], 1 if isinstance(attrs.get("value"), np.ndarray):
            return arrays.type_of(attrs["value"])
        case "tuple", [_, *_], [], 0 if all(map(is_data, args)):
            return TupleType(tuple(args))
        case "item", [TupleType(fields)], [], 1 if _is_index(attrs.get("index"), len(fields)):
            return fields[attrs["index"]]
        case "if", [TensorType((), "bool")], [FunctionType((), result) as then, other], 0 if then == other:
            return result
        case "lambda", [], [body], 0:
            return body
        case "call", _, [], 1 if isinstance(attrs.get("function"), str) and attrs["function"] in functions:
            callee = functions[attrs["function"]]
            require(callee.params == tuple(args), f"the arguments do not fit {callee}")
            return callee.result
        case "apply", [FunctionType(params, result), *rest], [], 0 if params == tuple(rest):
            return result
        case "list", [TensorType() as element, *_], [], 0 if len(set(args)) == 1:
            return ListType(element)
        case "list.map", [FunctionType([param], result), ListType(element)], [], 0 if param == element:
            return ListType(result)
        case "list.foldl", [FunctionType(params, result), start, ListType(element)], [], 0 if (
            params == (start, element) and result == start
        ):
            return result
        case "match", [ListType(element) as items], [FunctionType((), result), cons], 0 if (
            cons == FunctionType((element, items), result)
        ):
            return result
    raise IllTyped(
        f"{binding.op} does not fit its operands ({', '.join(map(str, args))}), attributes or blocks"
    )


def type_opaque(binding: Binding, args: Sequence[Type]) -> Type:
    """Its text was written for operands of certain types. Only their symbols may since have become numbers."""
    opaque: Opaque = binding.attrs["code"]
    sizes = {name: dim for name, dim in zip(opaque.symbols, binding.attrs["sizes"]) if isinstance(dim, int)}
    wanted = [with_sizes(type_, sizes) for type_ in opaque.operands.values()]
    require(list(args) == wanted, "an opaque binding takes only the types that it was written for")
    result = with_sizes(opaque.result[1], sizes)
    for tensor in tensors_in(result):
        arrays.check_size(tensor)
    return result


def bound_by(params: Sequence[Param]) -> set[str]:
    return {name for p in params if isinstance(p.type, TensorType) for name in symbols_bound_by(p.type.shape)}


class Checker:
    """Holds what is defined so far. Lifting uses it to type a program one binding at a time."""

    def __init__(self) -> None:
        self.functions: dict[str, FunctionType] = {}
        self.names: set[str] = set()
        self._in_compounds = 0

    def define(self, name: str, type_: Type, scope: MutableMapping[str, Type]) -> None:
        require(name not in self.names, f"the name {name} is defined twice")
        if not isinstance(type_, TensorType):
            self._in_compounds += check_compound(type_)
            check_count(self._in_compounds, MAX_NAMED_TENSORS, "the program's tuples hold", "tensors")
        self.names.add(name)
        scope[name] = type_

    def function(self, function: Function) -> Function:
        with at(f"function {function.name}"):
            if function.name in (*self.functions, "main"):
                raise BadInput("the name is taken")
            declared = FunctionType(tuple(p.type for p in function.body.params), function.result_type)
            self.functions[function.name] = declared
            body, signature = self.block(function.body, ChainMap(), bound_by(function.body.params))
            require(signature == declared, f"it returns {signature.result}, not {declared.result}")
        return replace(function, body=body)

    def block(
        self, block: Block, outer: ChainMap[str, Type], symbols: set[str], is_main: bool = False
    ) -> tuple[Block, FunctionType]:
        scope = outer.new_child()
        for param in block.params:
            require(
                symbols_of(param.type) <= symbols, f"{param.name}: nothing gives the size of a symbol here"
            )
            for tensor in tensors_in(param.type):
                arrays.check_size(tensor)
            self.define(param.name, param.type, scope)
        bindings = []
        for binding in block.bindings:
            bindings.append(self.add(binding, scope, symbols, is_main))
        require(block.result in scope, f"the result {block.result} is not defined")
        signature = FunctionType(tuple(p.type for p in block.params), scope[block.result])
        return replace(block, bindings=tuple(bindings)), signature

    def add(self, binding: Binding, scope: ChainMap[str, Type], symbols: set[str], is_main: bool) -> Binding:
        """The binding with its type. `scope` and `symbols` gain what it defines."""
        with at(f"{binding.name} = {binding.op}"):
            binding = self.binding(binding, scope, symbols)
            if is_main and binding.op not in STRUCTURAL:
                symbols |= symbols_given_by(binding.type)
            require(symbols_of(binding.type) <= symbols, "only the top level of main may define a symbol")
            if binding.opaque:
                require(is_main, "only the top level of main may hold an opaque binding")
                require(
                    symbols_in(binding.attrs["sizes"]) <= symbols, "nothing gives the size of a symbol here"
                )
            self.define(binding.name, binding.type, scope)
        return binding

    def binding(self, binding: Binding, scope: ChainMap[str, Type], symbols: set[str]) -> Binding:
        for name in binding.args:
            require(name in scope, f"{name} is not defined")
        args = [scope[name] for name in binding.args]
        if binding.opaque:
            type_ = type_opaque(binding, args)
            return binding if type_ == binding.type else replace(binding, type=type_)
        if frameworks.of_op(binding.op):
            return binding  # Only running it gives its type: see `oracle.reference`.
        if binding.op not in STRUCTURAL:
            # An edit leaves most bindings as they are, and what is kept with them stays good.
            if memo(binding, "typing").get("operands") != args:
                type_, attrs = type_call(binding.op, args, binding.attrs)
                require(not binding.blocks, "a tensor op has no blocks")
                if type_ != binding.type or list(attrs) != list(binding.attrs):
                    binding = replace(binding, type=type_, attrs=attrs)
                memo(binding, "typing")["operands"] = args
            return binding
        if binding.op == "tuple":
            check_compound(TupleType(tuple(args)))  # Its rule walks every operand's type.
        checked = [self.block(block, scope, symbols) for block in binding.blocks]
        type_ = type_structure(binding, args, [signature for _, signature in checked], self.functions)
        if type_ == binding.type and not checked:
            return binding
        return replace(binding, type=type_, blocks=tuple(block for block, _ in checked))


def typed(program: Program) -> Program:
    """The program with every binding's type inferred afresh."""
    checker = Checker()
    functions = [checker.function(function) for function in program.functions]
    with at("main"):
        require(
            all(isinstance(p.type, TensorType) for p in program.main.params), "a parameter is not a tensor"
        )
        main, signature = checker.block(program.main, ChainMap(), bound_by(program.main.params), True)
        require(is_data(signature.result), "the result must be made of tensors and tuples")
    return Program(main, tuple(functions))

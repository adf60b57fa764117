"""Writes a program as calls of Relay's Python API. Every symbolic dimension becomes `Any`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from difftest.ir.opaque import filled
from difftest.ir.program import STRUCTURAL, Binding, Block, Function, Program
from difftest.ir.types import FunctionType, ListType, TensorType, TupleType, Type, tensors_in
from difftest.languages.relay_ops import SPELLINGS, Call, need
from difftest.languages.source import Abilities, Source, call, constant_literal, fresh_names, quoted, tuple_of


def _spell(binding: Binding, args: list[str], types: Mapping[str, Any]) -> str:
    need(binding.op in SPELLINGS, binding.op)
    operands = [types[name] for name in binding.args]
    # Relay cannot forget a size.
    attrs = {key: value for key, value in binding.attrs.items() if key != "unsized"}
    return SPELLINGS[binding.op](Call(binding.op, args, operands, attrs, next(tensors_in(binding.type))))


def check(binding: Binding, types: Mapping[str, Type], abilities: Abilities) -> None:
    """Raise Unsupported unless Relay can say the binding."""
    involved = (binding.type, *(types[name] for name in binding.args))
    need(all(t.dtype != "bfloat16" for type_ in involved for t in tensors_in(type_)), "bfloat16 in NumPy")
    if binding.op not in STRUCTURAL and not binding.opaque:
        _spell(binding, list(binding.args), types)


def _type(type_: Type) -> str:
    match type_:
        case TensorType(shape, dtype):
            return f"relay.TensorType({_shape(shape)}, {quoted(dtype)})"
        case TupleType(fields):
            return f"relay.TupleType([{', '.join(map(_type, fields))}])"
        case ListType(element):
            return f"List({_type(element)})"
        case FunctionType(params, result):
            return f"relay.FuncType([{', '.join(map(_type, params))}], {_type(result)})"


def _shape(shape: Any) -> str:
    return tuple_of(str(dim) if isinstance(dim, int) else "relay.Any()" for dim in shape)


def _stop_fusion(expression: str) -> str:
    return f"relay.annotation.stop_fusion({expression})"


class _Writer:
    def __init__(self, program: Program, apart: Collection[str]) -> None:
        self.types, self.apart = program.types(), apart
        self.names = fresh_names(program)
        self.functions = {function.name: f"f{i}" for i, function in enumerate(program.functions)}
        self.lines: list[str] = []

    def block(self, block: Block) -> str:
        """Write the block's bindings, and return an expression for the whole of it."""
        for p in block.params:
            name, type_ = self.names[p.name], p.type
            kind = (
                f"shape={_shape(type_.shape)}, dtype={quoted(type_.dtype)}"
                if isinstance(type_, TensorType)
                else _type(type_)
            )
            self.lines.append(f'{name} = relay.var("{name}", {kind})')
        scope = f"let{len(self.lines)}"
        if not block.dataflow:
            self.lines.append(f"{scope} = relay.ScopeBuilder()")
        for b in block.bindings:
            name, value = self.names[b.name], self.expression(b)
            bound = not block.dataflow and b.op != "const"
            self.lines.append(f'{name} = {scope}.let("{name}", {value})' if bound else f"{name} = {value}")
        if block.dataflow:
            return self.names[block.result]
        self.lines.append(f"{scope}.ret({self.names[block.result]})")
        return f"{scope}.get()"

    def function(self, body: Block, typed: bool = True) -> str:
        params = ", ".join(self.names[p.name] for p in body.params)
        parts = [f"[{params}]", self.block(body)]
        if typed:
            parts.append(_type(self.types[body.result]))
        return call("relay.Function", *parts)

    def expression(self, b: Binding) -> str:
        args = [self.names[name] for name in b.args]
        match b.op:
            case "const":
                return f"relay.const({constant_literal(b)}, {quoted(b.attrs['value'].dtype.name)})"
            case "tuple":
                return f"relay.Tuple([{', '.join(args)}])"
            case "item":
                return f"relay.TupleGetItem({args[0]}, {b.attrs['index']:d})"
            case "if":
                return call("relay.If", args[0], *map(self.block, b.blocks))
            case "call":
                function = self.functions[b.attrs["function"]]
                # `f()` would be Relax's call.
                return call(function, *args) if args else f"relay.Call({function}, [])"
            case "opaque":
                opaque = b.attrs["code"]
                return filled(opaque.text.partition(" = ")[2], dict(zip(opaque.operands, args)).__getitem__)
            case "lambda":
                return self.function(b.blocks[0], typed=False)
            case "apply":
                return f"relay.Call({args[0]}, [{', '.join(args[1:])}])"
            case "list":
                return "".join(f"Cons({arg}, " for arg in args) + "Nil()" + ")" * len(args)
            case "list.map" | "list.foldl":
                return call(f'mod.get_global_var("{b.op[5:]}")', *args)
            case "match":
                return f"relay.Match({args[0]}, [{', '.join(self.clauses(b))}])"
        if b.name not in self.apart:
            return _spell(b, args, self.types)
        # An op may need a constant operand as it is, and a tuple cannot be marked.
        args = [arg if arg.startswith("c") else _stop_fusion(arg) for arg in args]
        spelled = _spell(b, args, self.types)
        return _stop_fusion(spelled) if isinstance(b.type, TensorType) else spelled

    def clauses(self, b: Binding) -> Iterator[str]:
        for constructor, arm in zip(("Nil", "Cons"), b.blocks):
            fields = ", ".join(f"relay.PatternVar({self.names[p.name]})" for p in arm.params)
            yield f"relay.Clause(relay.PatternConstructor({constructor}, [{fields}]), {self.block(arm)})"


def _is_inline(function: Function, program: Program) -> bool:
    """Relay's Inline pass requires that a marked function calls no other."""
    calls_others = any(b.op in ("call", "list.map", "list.foldl") for b in function.body.walk())
    hinted = any(b.attrs.get("inline") and b.attrs["function"] == function.name for b in program.walk())
    return hinted and not calls_others


def lower(program: Program, abilities: Abilities, apart: Collection[str] = ()) -> Source:
    writer = _Writer(program, apart)
    for binding in program.walk():
        check(binding, writer.types, abilities)
    lines = writer.lines
    lines.append("mod = tvm.IRModule()")
    if any(isinstance(type_, ListType) for type_ in writer.types.values()):
        lines += ['mod.import_from_std("prelude.rly")', 'List, Cons, Nil = mod.get_type("List")']
    for function in program.functions:
        name = writer.functions[function.name]
        lines.append(f'{name} = relay.GlobalVar("{name}")')
        marked = '.with_attr("Inline", tvm.tir.IntImm("int32", 1))' if _is_inline(function, program) else ""
        lines.append(f"mod[{name}] = {writer.function(function.body)}{marked}")
    lines.append(f'mod["main"] = {writer.function(program.main, typed=False)}')
    lines.append("mod = relay.transform.InferType()(mod)")
    return Source("relay", "\n".join(lines), foreign=bool(program.opaques()))

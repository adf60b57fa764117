"""Describes a TVM module in plain data, shaped like a case file's program but with TVM's own op names.

An operand is a name, or one of {"tuple": [...]}, {"shape": [...]} and {"number": n}.
"""

from __future__ import annotations

import contextlib
from typing import Any

from difftest.worker.compat import attribute_layout, relay, type_of

Data = dict[str, Any]


class Opaque(Exception):
    """The module holds something that has no description."""


def kind(node: Any) -> str:
    return type(node).__name__


def name_of(node: Any) -> str:
    return str(getattr(node, "name_hint", None) or node.name)


def _dim(expr: Any) -> Any:
    match kind(expr):
        case "IntImm" | "int":
            return int(expr)
        case "Var" | "SizeVar":
            return name_of(expr)
        case "Any":
            return "any"
        case "Add":
            return f"{_dim(expr.a)} + {_dim(expr.b)}"
        case "Mul" if "Add" not in (kind(expr.a), kind(expr.b)):
            return f"{_dim(expr.a)}*{_dim(expr.b)}"
    raise Opaque(f"the dimension {expr}")


def describe_type(type_: Any) -> str:
    if kind(type_).startswith("Tuple"):
        return f"({', '.join(map(describe_type, type_.fields))})"
    if not kind(type_).startswith("Tensor") or type_.shape is None or kind(type_.shape).endswith("Var"):
        raise Opaque(f"the type {type_}")
    return f"{_plain(type_.dtype)}[{','.join(str(_dim(d)) for d in getattr(type_.shape, 'values', type_.shape))}]"


def _plain(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float):
        return value
    if kind(value) in ("IntImm", "FloatImm", "StringImm"):
        return value.value
    if kind(value) == "PrimType":
        return str(value.dtype)
    if isinstance(value, str) or kind(value) in ("DataType", "dtype"):
        return str(value)
    if kind(value) == "Array":
        return [_plain(item) for item in value]
    raise Opaque(f"an attribute of type {kind(value)}")


def _attrs(attrs: Any) -> Data:
    if attrs is None:
        return {}
    return {key: _plain(getattr(attrs, key)) for key in attribute_layout(attrs)[1]}


class _Walker:
    def __init__(self) -> None:
        self.names: dict[int, Any] = {}  # By hash, since `==` on TVM's variables builds an expression.
        self.count = 0

    def fresh(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def function(self, function: Any) -> Data:
        params = []
        for param in function.params:
            self.names[hash(param)] = self.fresh()
            params.append({"name": self.names[hash(param)], "type": describe_type(parameter_type(param))})
        return self.block(function.body) | {"params": params}

    def block(self, body: Any) -> Data:
        bindings: list[Data] = []
        dataflow = True
        while kind(body) == "Let":
            self.names[hash(body.var)] = operand = self.operand(body.value, bindings)
            if bindings and bindings[-1]["name"] == operand:
                with contextlib.suppress(Opaque):
                    bindings[-1]["type"] = describe_type(body.var.checked_type)
            body = body.body
        if kind(body) == "SeqExpr":
            dataflow = any(kind(block) == "DataflowBlock" for block in body.blocks) or not body.blocks
            for binding in (binding for block in body.blocks for binding in block.bindings):
                operand = self.operand(binding.value, bindings)
                if kind(binding) == "MatchCast":
                    cast = {"type": describe_type(type_of(binding))}
                    operand = self.emit(bindings, "match_cast", [self.named(operand, bindings)], cast)
                self.names[hash(binding.var)] = operand
            body = body.body
        return {
            "result": self.named(self.operand(body, bindings), bindings),
            "bindings": bindings,
            "dataflow": dataflow,
        }

    def emit(self, bindings: list[Data], op: str, args: list[Any], attrs: Data, blocks: Any = ()) -> str:
        bindings.append({"name": self.fresh(), "op": op, "args": args, "attrs": attrs, "blocks": blocks})
        return str(bindings[-1]["name"])

    def named(self, operand: Any, bindings: list[Data]) -> str:
        if isinstance(operand, str):
            return operand
        if "tuple" not in operand:
            raise Opaque("a shape, number or function used as a value")
        return self.emit(bindings, "tuple", [self.named(field, bindings) for field in operand["tuple"]], {})

    def operand(self, expr: Any, bindings: list[Data]) -> Any:
        def name(part: Any) -> str:
            return self.named(self.operand(part, bindings), bindings)

        match kind(expr):
            case "Var" | "DataflowVar" if hash(expr) in self.names:
                return self.names[hash(expr)]
            case "Constant" | "GenericConst":
                data = expr.data if hasattr(expr, "data") else expr.value
                if data.numpy().dtype.name != str(data.dtype):
                    raise Opaque(f"a constant of dtype {data.dtype}")
                return self.emit(bindings, "const", [], {"value": data.numpy()})
            case "Tuple":
                return {"tuple": [self.operand(field, bindings) for field in expr.fields]}
            case "ShapeExpr":
                return {"shape": [_dim(dim) for dim in expr.values]}
            case "PrimValue":
                return {"number": _plain(expr.value)}
            case "IntImm" | "FloatImm":
                return {"number": expr.value}
            case "GlobalVar":
                return {"function": name_of(expr)}
            case "TupleGetItem":
                return self.emit(bindings, "item", [name(expr.tuple_value)], {"index": int(expr.index)})
            case "If":
                return self.emit(
                    bindings,
                    "if",
                    [name(expr.cond)],
                    {},
                    [self.block(expr.true_branch), self.block(expr.false_branch)],
                )
            case "Function":
                return self.emit(bindings, "lambda", [], {}, [self.function(expr)])
            case "Call" if kind(expr.op) == "Op":
                return self.emit(
                    bindings,
                    str(expr.op.name),
                    [self.operand(a, bindings) for a in expr.args],
                    _attrs(expr.attrs),
                )
            case "Call":
                callee, args = self.operand(expr.op, bindings), [name(arg) for arg in expr.args]
                if isinstance(callee, str):
                    return self.emit(bindings, "apply", [callee, *args], {})
                return self.emit(bindings, "call", args, callee)
        raise Opaque(f"an expression of kind {kind(expr)}")


def parameter_type(param: Any) -> Any:
    return param.checked_type if relay and isinstance(param, relay.Var) else type_of(param)


def result_type(function: Any, dialect: str) -> Any:
    return function.ret_type if dialect == "relay" else type_of(function).ret


def describe(mod: Any, dialect: str) -> Data:
    """Each function that `main` can reach, by name."""
    if dialect == "relay":
        mod = relay.transform.InferType()(relay.transform.ToANormalForm()(mod))
    walker, functions, waiting = _Walker(), {}, ["main"]

    def callees(block: Data) -> list[str]:
        own = [b["attrs"]["function"] for b in block["bindings"] if b["op"] == "call"]
        return own + [name for b in block["bindings"] for inner in b["blocks"] for name in callees(inner)]

    while waiting:
        if (name := waiting.pop()) not in functions:
            function = mod[name]
            if kind(function) != "Function":
                raise Opaque("a TIR function")
            functions[name] = walker.function(function)
            functions[name]["callees"] = callees(functions[name])
            if name != "main":
                functions[name]["returns"] = describe_type(result_type(function, dialect))
            waiting += functions[name]["callees"]
    return functions

"""Describes the expressions of a TVM module as the nodes of `ir.description`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from difftest.ir.description import Body, Node, Operand
from difftest.worker import typenames
from difftest.worker.compat import array_of, kind, name_of, type_of
from difftest.worker.typenames import Indescribable


def has_dataflow(body: Any) -> bool:
    """Relay's `let` counts as dataflow, since the description is made from a module's A-normal form."""
    if kind(body) != "SeqExpr" or not body.blocks:
        return True
    return any(kind(block) == "DataflowBlock" for block in body.blocks)


class Walker:
    """It names every value afresh. Its methods raise Indescribable."""

    def __init__(self) -> None:
        self.operands: dict[int, Operand] = {}  # By hash, since `==` on TVM's variables builds an expression.
        self._count = 0

    def fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def function(self, function: Any) -> Body:
        params = {}
        for param in function.params:
            name = self.operands[hash(param)] = self.fresh()
            params[name] = typenames.described(typenames.type_of_value(param))
        return replace(self.body(function.body), params=params)

    def body(self, expr: Any) -> Body:
        nodes: list[Node] = []
        dataflow = has_dataflow(expr)
        while kind(expr) == "Let":
            operand = self.operands[hash(expr.var)] = self.operand(expr.value, nodes)
            if nodes and nodes[-1].name == operand:
                type_ = typenames.if_possible(typenames.described, expr.var.checked_type)
                nodes[-1] = replace(nodes[-1], type=type_)
            expr = expr.body
        if kind(expr) == "SeqExpr":
            for block in expr.blocks:
                for binding in block.bindings:
                    self.operands[hash(binding.var)] = self.bound(binding, nodes)
            expr = expr.body
        return Body(nodes, self._name(expr, nodes), dataflow)

    def bound(self, binding: Any, nodes: list[Node]) -> Operand:
        if kind(binding) != "MatchCast":
            return self.operand(binding.value, nodes)
        cast = {"type": typenames.described(type_of(binding))}
        return self._emit(nodes, "match_cast", [self._name(binding.value, nodes)], cast)

    def _emit(self, nodes: list[Node], op: str, args: list[Operand], attrs: Any, blocks: Any = ()) -> str:
        nodes.append(Node(self.fresh(), op, args, attrs, blocks))
        return nodes[-1].name

    def _name(self, expr: Any, nodes: list[Node]) -> str:
        return self.named(self.operand(expr, nodes), nodes)

    def named(self, operand: Operand, nodes: list[Node]) -> str:
        """A tuple is an operand by its fields, until something needs it as a value."""
        if isinstance(operand, str):
            return operand
        if "tuple" not in operand:
            raise Indescribable("a shape, number or function used as a value")
        return self._emit(nodes, "tuple", [self.named(field, nodes) for field in operand["tuple"]], {})

    def operand(self, expr: Any, nodes: list[Node]) -> Operand:
        match kind(expr):
            case "Var" | "DataflowVar" if hash(expr) in self.operands:
                return self.operands[hash(expr)]
            case "Constant" | "GenericConst":
                if (array := array_of(expr)) is None:
                    raise Indescribable("a constant that NumPy cannot hold")
                return self._emit(nodes, "const", [], {"value": array})
            case "Tuple":
                return {"tuple": [self.operand(field, nodes) for field in expr.fields]}
            case "ShapeExpr":
                return {"shape": [typenames.dim(size) for size in expr.values]}
            case "PrimValue":
                return {"number": typenames.plain(expr.value)}
            case "IntImm" | "FloatImm":
                return {"number": expr.value}
            case "GlobalVar":
                return {"function": name_of(expr)}
            case "TupleGetItem":
                return self._emit(
                    nodes, "item", [self._name(expr.tuple_value, nodes)], {"index": int(expr.index)}
                )
            case "If":
                condition = self._name(expr.cond, nodes)
                arms = [self.body(expr.true_branch), self.body(expr.false_branch)]
                return self._emit(nodes, "if", [condition], {}, arms)
            case "Function":
                if expr.attrs:
                    raise Indescribable("a local function with attributes")
                return self._emit(nodes, "lambda", [], {}, [self.function(expr)])
            case "Call":
                return self._call(expr, nodes)
        raise Indescribable(f"an expression of kind {kind(expr)}")

    def _call(self, call: Any, nodes: list[Node]) -> str:
        if kind(call.op) == "Op":
            args = [self.operand(arg, nodes) for arg in call.args]
            return self._emit(nodes, str(call.op.name), args, typenames.attributes(call.attrs))
        callee = self.operand(call.op, nodes)
        names = [self._name(arg, nodes) for arg in call.args]
        return self._emit(nodes, "apply", [callee, *names], {})

"""A Relax or Relay module as a flat graph: calls of ops on tensors, with no tuple, `let`, block or function.

Two modules that differ only in those have the same flat graph, so it serves as their normal form.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tvm import relax

from difftest.worker.compat import array_of, kind, name_of, relay, type_of

_CONTROL_FLOW = {
    "If": "a branch",
    "Match": "a match",
    "Constructor": "a list or other algebraic data type",
    "Function": "a closure",
    "GlobalVar": "a function used as a value",
}
_KERNELS = ("relax.call_tir", "relax.call_dps_packed", "relax.call_pure_packed", "relax.call_inplace_packed")


class Unrepresentable(Exception):
    """An op list cannot hold this module. The message says why."""


@dataclass(eq=False)
class Tensor:
    """`data` is a constant's array. `call` is what computes it. In Relax, a shape value counts as a tensor."""

    type: Any
    name: str = ""
    data: Any = None
    call: Call | None = None


# A Tensor, a list of trees, or, as an operand in Relax, a literal such as a shape or a number.
Tree = Any


@dataclass(eq=False)
class Call:
    """`op` is TVM's operator, or None for Relax's `match_cast`."""

    op: Any
    attrs: Any
    args: list[Tree]
    result: Tree = None


@dataclass(eq=False)
class Graph:
    dialect: str
    params: dict[str, Tree] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    result: Tree = None


def leaves(tree: Tree) -> list[Any]:
    return [leaf for part in tree for leaf in leaves(part)] if isinstance(tree, list) else [tree]


def tensors(tree: Tree) -> list[Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Tensor)]


def unused_name(name: str, taken: Any) -> str:
    candidate, number = name, 0
    while candidate in taken:
        candidate, number = f"{name}_{number}", number + 1
    return candidate


def _control_flow(what: str) -> Unrepresentable:
    return Unrepresentable(f"an op list has no control flow, and this program has {what}")


def _fresh(type_: Any, name: str = "", call: Call | None = None) -> Tree:
    if kind(type_).startswith("Tuple"):
        return [_fresh(part, name and f"{name}.{i}", call) for i, part in enumerate(type_.fields)]
    if not kind(type_).startswith(("Tensor", "Shape")):
        raise Unrepresentable(f"an op list holds only tensors, and this program has a value of type {type_}")
    return Tensor(type_, name, call=call)


class _Flattener:
    """Scopes are keyed by hash, since `==` on TVM's variables builds an expression."""

    def __init__(self, mod: Any, dialect: str) -> None:
        self.mod, self.graph = mod, Graph(dialect)
        self.constants: dict[Any, Tensor] = {}
        self.inlining: list[int] = []

    def type(self, expr: Any) -> Any:
        return expr.checked_type if self.graph.dialect == "relay" else type_of(expr)

    def inline(self, function: Any, args: list[Tree], outer: dict[int, Tree]) -> Tree:
        if kind(function) != "Function":
            raise Unrepresentable("an op list cannot hold a TIR function")
        if hash(function) in self.inlining:
            raise _control_flow("recursion")
        if self.graph.dialect == "relax":
            if not function.is_pure:
                raise Unrepresentable("an op list cannot hold a function with side effects")
            if self.inlining and relax.analysis.defined_symbolic_vars(function):
                raise Unrepresentable("a call of a function with symbolic shapes cannot be inlined")
        self.inlining.append(hash(function))
        result = self.value(function.body, outer | dict(zip(map(hash, function.params), args)))
        self.inlining.pop()
        return result

    def emit(self, op: Any, attrs: Any, args: list[Tree], type_: Any) -> Tree:
        self.graph.calls.append(call := Call(op, attrs, args))
        call.result = _fresh(type_, call=call)
        return call.result

    def constant(self, expr: Any) -> Tensor:
        array = array_of(expr)
        if array is None:
            raise Unrepresentable(
                f"this TVM cannot pass a constant of dtype {self.type(expr).dtype} to NumPy"
            )
        key = array.dtype.name, array.shape, array.tobytes()
        return self.constants.setdefault(key, Tensor(self.type(expr), data=array))

    def value(self, expr: Any, scope: dict[int, Tree]) -> Tree:
        if kind(expr).endswith("Imm"):  # A number hashes as its value, and Python gives -1 the hash of -2.
            return expr
        if (key := hash(expr)) not in scope:
            scope[key] = self.evaluate(expr, scope)
        return scope[key]

    def evaluate(self, expr: Any, scope: dict[int, Tree]) -> Tree:
        match kind(expr):
            case "Constant" | "GenericConst":
                return self.constant(expr)
            case "Tuple":
                return [self.value(part, scope) for part in expr.fields]
            case "TupleGetItem":
                return self.value(expr.tuple_value, scope)[int(expr.index)]
            case "Let":
                scope[hash(expr.var)] = self.value(expr.value, scope)
                return self.value(expr.body, scope)
            case "SeqExpr":
                for binding in (binding for block in expr.blocks for binding in block.bindings):
                    value = self.value(binding.value, scope)
                    if kind(binding) == "MatchCast":
                        value = self.emit(None, None, [value], type_of(binding))
                    scope[hash(binding.var)] = value
                return self.value(expr.body, scope)
            case "Call":
                return self.call(expr, scope)
            case other if other in _CONTROL_FLOW:
                raise _control_flow(_CONTROL_FLOW[other])
            case other if self.graph.dialect == "relay":
                raise Unrepresentable(f"an op list cannot hold a {other}")
        return expr

    def call(self, expr: Any, scope: dict[int, Tree]) -> Tree:
        callee = expr.op
        if kind(callee) == "ExternFunc" or (kind(callee) == "Op" and callee.name.startswith(_KERNELS)):
            raise Unrepresentable("an op list cannot hold the code of a TIR kernel or an external function")
        args = [self.value(arg, scope) for arg in expr.args]
        match kind(callee):
            case "Op":
                return self.emit(callee, expr.attrs, args, self.type(expr))
            case "GlobalVar":
                return self.inline(self.mod[callee], args, {})
            case "Function":
                return self.inline(callee, args, scope)
        raise _control_flow(_CONTROL_FLOW.get(kind(callee), "a closure"))


def _needed(roots: list[Call], found: dict[Call, None]) -> dict[Call, None]:
    """These calls and those that they depend on, each after its operands."""
    for call in roots:
        if call not in found:
            _needed([tensor.call for tensor in tensors(call.args) if tensor.call], found)
            found[call] = None
    return found


@contextlib.contextmanager
def _deep_recursion() -> Iterator[None]:
    """A Relay model is one expression, as deep as the model."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10**6)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def flatten(mod: Any) -> Graph:
    """The graph of `main`, with the functions that it calls inlined, and without the ops that it ignores."""
    main = mod["main"]
    flattener = _Flattener(mod, "relay" if relay and isinstance(main, relay.Function) else "relax")
    graph = flattener.graph
    for param in main.params:
        name = unused_name(name_of(param), graph.params)
        graph.params[name] = _fresh(flattener.type(param), name)
    with _deep_recursion():
        graph.result = flattener.inline(main, list(graph.params.values()), {})
        if len(tensors(graph.result)) < len(leaves(graph.result)):
            raise Unrepresentable("the outputs of an op list are tensors, and this program returns a literal")
        # A cast stays even if nothing reads it, since it may define a symbol.
        casts = [call for call in graph.calls if call.op is None]
        needed = _needed([tensor.call for tensor in tensors(graph.result) if tensor.call] + casts, {})
    # Relay's graph form has no order of its own.
    graph.calls = list(needed) if graph.dialect == "relay" else [c for c in graph.calls if c in needed]
    return graph

"""Splits the TVMScript that TVM prints for a module into the text of each binding of main, and of each member.

TVM prints main's bindings in order, one statement each, among declarations that bind nothing.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from difftest.ir.opaque import placeholder
from difftest.worker import modules
from difftest.worker.compat import array_of, kind
from difftest.worker.typenames import Indescribable


def _declared_symbol(node: ast.stmt) -> str | None:
    """The name in `n = T.int64()` or `n = TypeVar("n")`."""
    if not (isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)):
        return None
    function = ast.unparse(node.value.func)
    if function == "TypeVar" or (function.startswith("T.") and not node.value.args):
        return ast.unparse(node.targets[0])
    return None


def _flat(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        if isinstance(node, ast.With):
            yield from _flat(node.body)
        else:
            yield node


def _binds(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return ast.unparse(node.value.func) not in ("R.output", "R.func_attr")
    if isinstance(node, ast.Assign) and ast.unparse(node.value) == "Module":
        return False
    return _declared_symbol(node) is None


def _assigned(node: ast.stmt) -> str | None:
    match node:
        case ast.If():
            return _assigned(node.body[-1])
        case ast.FunctionDef():
            return node.name
        case ast.AnnAssign():
            return ast.unparse(node.target)
        case ast.Assign():
            return ast.unparse(node.targets[0])
    return None


class _Renamer(ast.NodeTransformer):
    """Puts in the placeholders of values, symbols and constants. It gathers the last in `constants`."""

    def __init__(self, names: dict[str, str], metadata: Any, owner: str) -> None:
        self.names, self.metadata, self.owner = names, metadata, owner
        self.constants: dict[str, Any] = {}

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(self.names.get(node.id, node.id), node.ctx)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.arg = self.names.get(node.arg, node.arg)
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.name = self.names.get(node.name, node.name)
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if not ast.unparse(node).startswith("metadata["):
            return self.generic_visit(node)
        held = eval(ast.unparse(node), {"metadata": self.metadata})
        if kind(held) not in ("Constant", "GenericConst") or (array := array_of(held)) is None:
            return node
        name = f"{self.owner}c{len(self.constants)}"
        self.constants[name] = array
        return ast.Name(placeholder(name), ast.Load())


def _inner_names(node: ast.stmt) -> set[str]:
    """What the arms of a branch, or a local function, define for themselves."""
    names = set()
    for inner in ast.walk(node):
        if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store):
            names.add(inner.id)
        elif isinstance(inner, ast.FunctionDef):
            names.add(inner.name)
            names.update(arg.arg for arg in inner.args.args)
    return names


class Listing:
    """`params` and `bindings` are the names that the description gives to main's. The last is its result."""

    def __init__(self, printed: str, params: Sequence[str], bindings: Sequence[str]) -> None:
        tree = ast.parse(printed)
        module = next(node for node in tree.body if isinstance(node, ast.ClassDef))
        self.preamble = {str(_assigned(node)): ast.unparse(node) for node in tree.body if _assigned(node)}
        self.members = {"": ""}
        for node in module.body:
            name = _assigned(node) or ""
            if name == "main" and isinstance(node, ast.FunctionDef):
                main = node
            else:
                self.members[name] = f"{self.members.get(name, '')}\n{ast.unparse(node)}".strip()
        self._metadata = None
        if "metadata" in self.preamble:
            self._metadata = modules.execute(self.preamble["metadata"])["metadata"]

        body = list(_flat(main.body))
        nodes = [node for node in body if _binds(node)]
        if len(nodes) != len(bindings):
            raise Indescribable("TVM prints main in a form that is not known")
        self._nodes = dict(zip(bindings, nodes))
        self._annotations = {name: arg.annotation for name, arg in zip(params, main.args.args)}
        self._names = {"cls": "Module"}
        for symbol in filter(None, map(_declared_symbol, [*tree.body, *body])):
            self._names[symbol] = placeholder(symbol)
        for name, arg in zip(params, main.args.args):
            self._names[arg.arg] = placeholder(name)
        for name, node in self._nodes.items():
            if printed_name := _assigned(node):
                self._names[printed_name] = placeholder(name)

    def statement(self, name: str) -> tuple[str, dict[str, Any]]:
        """The binding's text, and the constants that it reads."""
        node = self._nodes[name]
        if isinstance(node, ast.Return | ast.Expr) and node.value:
            node = ast.Assign([ast.Name(placeholder(name), ast.Store())], node.value, lineno=0)
        # The prefix keeps them apart from the names that a writer gives.
        inner = {own: f"inner_{own}" for own in _inner_names(node) if own != placeholder(name)}
        renamer = _Renamer(inner | self._names, self._metadata, name)
        return ast.unparse(renamer.visit(node)), renamer.constants

    def cast_to_declared(self, param: str, given: str) -> str:
        """A statement that gives the value `given` the type that the parameter declares."""
        annotation = self._annotations[param]
        assert annotation is not None
        declared = ast.unparse(_Renamer(self._names, self._metadata, param).visit(annotation))
        return f"{placeholder(param)} = R.match_cast({placeholder(given)}, {declared})"

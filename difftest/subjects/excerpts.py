"""Cuts definitions out of the worker's source, so that a repro script holds the code that workers run.

The source is read, not imported: importing it would import TVM.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import difftest.worker

_IMPORTS = {
    "tempfile": "import tempfile",
    "TypeVar": "from typing import TypeVar",
    "np": "import numpy as np",
    "tvm": "import tvm",
    "relax": "from tvm import relax",
    "relay": "from tvm import relay",
    "script": "from tvm import script",
    "I": "from tvm.script import ir as I",
    "R": "from tvm.script import relax as R",
}


class _Plain(ast.NodeTransformer):
    """Removes what only a worker needs: annotations, decorators, docstrings and stage announcements."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.decorator_list, node.returns = [], None
        for argument in node.args.args:
            argument.annotation = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return ast.copy_location(ast.Assign([node.target], node.value or ast.Constant(None)), node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return (
            None if isinstance(node.value, ast.Constant) or ast.unparse(node).startswith("stage(") else node
        )


@cache
def _definitions() -> dict[str, ast.stmt]:
    found: dict[str, ast.stmt] = {}
    for file in ("compat.py", "paths.py", "steps.py", "conventions.py"):
        for node in ast.parse(
            Path(difftest.worker.__file__).with_name(file).read_text(encoding="utf-8")
        ).body:
            if isinstance(node, ast.FunctionDef):
                found[node.name] = _Plain().visit(node)
            elif isinstance(node, ast.Assign):
                found[ast.unparse(node.targets[0])] = node
    return found


def entry(table: str, path: str) -> str | None:
    """The name of the function that a table in `worker.paths` has for the path."""
    node = _definitions()[table]
    assert isinstance(node, ast.Assign) and isinstance(node.value, ast.Dict)
    return {
        ast.literal_eval(key): ast.unparse(value)
        for key, value in zip(node.value.keys, node.value.values)
        if key
    }.get(path)


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def needs(code: Iterable[str]) -> tuple[list[str], list[str]]:
    """The import lines and the definitions that these pieces of code rely on."""
    definitions = _definitions()
    used = {name for piece in code for name in _names(ast.parse(piece))}
    while more := {name for key in used & definitions.keys() for name in _names(definitions[key])} - used:
        used |= more
    imports = [line for name, line in _IMPORTS.items() if name in used]
    return imports, [ast.unparse(node) for name, node in definitions.items() if name in used]


def standalone(code: str) -> str:
    """The source of a module, with the imports that it lacks."""
    imports, shims = needs([code])
    return "\n".join(
        [*(line for line in (*imports, *shims) if line not in code.splitlines()), "", code]
    ).lstrip()

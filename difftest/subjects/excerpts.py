"""Cuts definitions out of the worker's source, so that a repro script holds the code that workers run.

The source is read, not imported: importing it would import TVM.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import difftest.worker
from difftest.ir import lazy_annotations

_FILES = (
    "compat.py", "paths.py", "steps.py", "conventions.py", "entries.py", "fences.py", "children.py", "opencl.py",
    "targets.py",
)  # fmt: skip
_IMPORTS = {
    **{
        name: f"import {name}"
        for name in [
            "contextlib",
            "ctypes",
            "functools",
            "mmap",
            "resource",
            "signal",
            "struct",
            "subprocess",
            "tempfile",
            "weakref",
        ]
    },
    "ThreadPoolExecutor": "from concurrent.futures import ThreadPoolExecutor",
    "Path": "from pathlib import Path",
    "types": "import types",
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
        for argument in filter(None, [*node.args.args, node.args.vararg]):
            argument.annotation = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return ast.copy_location(ast.Assign([node.target], node.value or ast.Constant(None)), node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        is_docstring = isinstance(node.value, ast.Constant)
        return None if is_docstring or ast.unparse(node).startswith("stage(") else node


@cache
def _definitions() -> dict[str, ast.stmt]:
    found: dict[str, ast.stmt] = {}
    for file in _FILES:
        text = Path(difftest.worker.__file__).with_name(file).read_text(encoding="utf-8")
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef):
                found[node.name] = _Plain().visit(node)
            elif isinstance(node, ast.Assign):
                found[ast.unparse(node.targets[0])] = node
    return found


def _written(name: str) -> str:
    if name == "DRIVER":  # A worker reads it from a file of its own.
        text = Path(difftest.worker.__file__).with_name("driver.c").read_text(encoding="utf-8")
        return f'DRIVER = r"""{text}"""'
    return ast.unparse(_definitions()[name])


def _names(tree: ast.AST) -> set[str]:
    """The names that it reads and does not define. A user's code may have one of ours for a thing of its own."""
    read, defined = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            read.add(node.id)
        elif isinstance(node, ast.FunctionDef):
            defined.add(node.name)
    return read - defined


def needs(code: Iterable[str]) -> tuple[list[str], list[str]]:
    """The import lines and the definitions that these pieces of code rely on."""
    definitions = _definitions()
    used = {name for piece in code for name in _names(ast.parse(piece))}
    waiting = list(used & definitions.keys())
    while waiting:
        more = _names(definitions[waiting.pop()]) - used
        used |= more
        waiting += more & definitions.keys()
    imports = [line for name, line in _IMPORTS.items() if name in used]
    return imports, [_written(name) for name in definitions if name in used]


def without_stages(code: str) -> str:
    return re.sub(r'(?m)^stage\("\w+"\)\n', "", code)


def inlined(functions: list[str], main: str) -> tuple[list[str], str]:
    """A function that only returns an expression gives way to it, if it is always called with its parameters' names."""
    texts = [*functions, main]
    for place in range(len(functions)):
        short = re.fullmatch(r"def ((\w+)\([\w, ]*\)):\n    return ([\w.]+\(.*\))", texts[place])
        others = "\n".join(texts[:place] + texts[place + 1 :])
        if short and len(re.findall(rf"\b{short[2]}\b", others)) == others.count(short[1]):
            texts[place] = ""
            texts = [text.replace(short[1], short[3]) for text in texts]
    return list(filter(None, texts[:-1])), texts[-1]


def standalone(code: str) -> str:
    """The source of a module, with the imports that it lacks."""
    code = without_stages(code)
    imports, shims = needs([code])
    lacking = [text for text in (*imports, *shims) if f"\n{text}\n" not in f"\n{code}\n"]
    return with_first_import("\n".join([*lacking, "", code]).lstrip())


def with_first_import(script: str) -> str:
    """A whole script, with the import that must come before all others if it needs that."""
    return f"{lazy_annotations.LAZY}\n{script}" if lazy_annotations.are_lazy(script) else script

"""The small faults that can be made in a function of TVM's. Each replaces one expression, within one line."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

FAMILIES = {
    "legalization": ("relax/transform/legalize_ops/*.py", "relax/backend/dispatch_sort_scan.py"),
    "topi": ("topi/*.py", "topi/nn/*.py", "topi/image/*.py", "topi/vision/*.py"),
    "importers": (
        "relax/frontend/onnx/onnx_frontend.py",
        "relax/frontend/torch/base_fx_graph_translator.py",
        "relax/frontend/torch/exported_program_translator.py",
    ),
    "passes": ("relax/transform/f*.py", "relax/transform/optimize*.py", "relax/transform/remove*.py"),
}

_OTHER = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult, ast.FloorDiv: ast.Mod,
    ast.Mod: ast.FloorDiv, ast.And: ast.Or, ast.Or: ast.And, ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE,
    ast.GtE: ast.Gt, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
}  # fmt: skip
_PAIRS = (("min", "max"), ("minimum", "maximum"), ("floor", "ceil"), ("all", "any"), ("add", "subtract"))
_OTHER_NAME = {**dict(_PAIRS), **{second: first for first, second in _PAIRS}}


@dataclass(frozen=True)
class Mutant:
    """file: relative to the package. start, end: bytes of the line."""

    family: str
    file: str
    function: str
    line: int
    start: int
    end: int
    old: str
    new: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}: {self.old[:60]} -> {self.new[:60]}"

    def applied(self, text: bytes) -> bytes:
        lines = text.split(b"\n")
        line = lines[self.line - 1]
        lines[self.line - 1] = line[: self.start] + f"({self.new})".encode() + line[self.end :]
        return b"\n".join(lines)

    def write(self, package: Path) -> None:
        file = package / self.file
        file.write_bytes(self.applied(file.read_bytes()))


def _wrong(node: ast.expr) -> ast.expr | None:
    """The expression with one slip, if it is of a kind that has one."""
    other = copy.copy(node)
    match other:
        case ast.BinOp(op=op) | ast.BoolOp(op=op) if type(op) in _OTHER:
            other.op = _OTHER[type(op)]()
        case ast.Compare(ops=[op]) if type(op) in _OTHER:
            other.ops = [_OTHER[type(op)]()]
        case ast.Constant(value=bool() as value):
            other.value = not value
        case ast.Constant(value=int() | float() as value):
            other.value = value + 1
        case ast.UnaryOp(op=ast.USub() | ast.Not()):
            return other.operand
        case ast.Attribute(attr=name, ctx=ast.Load()) if name in _OTHER_NAME:
            other.attr = _OTHER_NAME[name]
        case ast.Call(
            args=[*_, ast.Name() | ast.Subscript() as first, ast.Name() | ast.Subscript() as second]
        ):
            other.args = [*other.args[:-2], second, first]
        case _:
            return None
    return other


def _expressions(node: ast.AST) -> Iterator[ast.expr]:
    """Less those of messages and checks, in which a slip changes no program."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.Raise | ast.Assert | ast.JoinedStr | ast.arguments | ast.pattern):
            if isinstance(child, ast.expr):
                yield child
            yield from _expressions(child)


def mutants_of(package: Path, family: str) -> list[Mutant]:
    found = []
    for file in sorted(file for pattern in FAMILIES[family] for file in package.glob(pattern)):
        module = ast.parse(file.read_bytes())
        members = [part for node in module.body if isinstance(node, ast.ClassDef) for part in node.body]
        for function in (node for node in (*module.body, *members) if isinstance(node, ast.FunctionDef)):
            for node in _expressions(ast.Module(function.body, [])):
                if node.lineno == node.end_lineno and (wrong := _wrong(node)):
                    place = (node.lineno, node.col_offset, node.end_col_offset)
                    texts = ast.unparse(node), ast.unparse(wrong)
                    found.append(
                        Mutant(family, str(file.relative_to(package)), function.name, *place, *texts)
                    )
    return found

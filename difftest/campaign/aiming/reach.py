"""Why the search cannot be aimed at something that a change implements, if it cannot."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from difftest.campaign.aiming import python_units
from difftest.campaign.aiming.aims import Aim, Sort
from difftest.campaign.aiming.diffs import Tree
from difftest.catalog import passes
from difftest.catalog.paths import PATHS, PROGRAMS
from difftest.generate import aimed
from difftest.ops.registry import OPS
from difftest.ops.ungenerated import why_not_generated
from difftest.runner.probing import ProbedInstall


def _needs_arguments(tree: Tree, dialect: str, name: str) -> bool:
    """Read from the source, since a call without them would fail in the worker and pass for a bug."""
    for file in (tree.package / dialect / "transform").glob("*.py"):
        text = tree.read(str(file))
        module = python_units.parse(text) if name in text else None
        for node in module.body if module else ():
            if isinstance(node, ast.FunctionDef) and node.name == name:
                return _required(node) > 0
            if isinstance(node, ast.ClassDef) and node.name == name:
                makers = [f for f in node.body if isinstance(f, ast.FunctionDef) and f.name == "__init__"]
                return any(_required(maker) > 1 for maker in makers)
    return False


def _required(function: ast.FunctionDef) -> int:
    args = function.args
    return len(args.posonlyargs) + len(args.args) - len(args.defaults) + args.kw_defaults.count(None)


def _of_pass(name: str, tvm: ProbedInstall, tree: Tree) -> str | None:
    dialect, _, name = name.partition(".")
    if name not in tvm.survey.passes.get(dialect, ()):
        return f"{dialect}.transform has no {name}"
    if aimed.has_programs_for(dialect, name):
        return None
    if reason := passes.named(dialect, name).not_drawn:
        return reason
    if _needs_arguments(tree, dialect, name):
        return "it needs arguments: give them with --spec"
    return None


def obstacle(aim: Aim, tvm: ProbedInstall, tree: Tree, paths: Sequence[str]) -> str | None:
    """`paths` are those that the run may take."""
    if aim.sort is Sort.PATH:
        return None if aim.name in paths else "the run cannot take this path"
    if aim.sort in (Sort.TARGET, Sort.PRIMITIVE):
        return "difftest does not generate it"
    if not any(PATHS[path].takes == PROGRAMS for path in paths):
        return "no chosen path takes programs"
    if aim.sort is Sort.PASS:
        return _of_pass(aim.name, tvm, tree)
    return None if aim.name in OPS else why_not_generated(aim.name)

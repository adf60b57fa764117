"""Why the search cannot be aimed at something that a change implements, if it cannot."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from difftest.campaign import importing
from difftest.campaign.aiming import python_units
from difftest.campaign.aiming.aims import Aim, Sort, kinds_for
from difftest.campaign.aiming.diffs import Tree
from difftest.catalog import passes
from difftest.catalog.paths import PATHS, Kind
from difftest.catalog.primitives import PRIMITIVES
from difftest.generate import aimed
from difftest.ir import frameworks
from difftest.ops.registry import OPS
from difftest.ops.ungenerated import why_not_generated
from difftest.runner import obstacles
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


def _of_op(name: str) -> str | None:
    if framework := frameworks.of_op(name):
        return None if importing.matching(framework, [name]) else f"the installed {framework} has no such op"
    return None if name in OPS else why_not_generated(name)


def obstacle(aim: Aim, tvm: ProbedInstall, tree: Tree, paths: Sequence[str]) -> str | None:
    """`paths` are those that the run may take."""
    takers = [path for path in paths if PATHS[path].takes in kinds_for(aim)]
    if aim.sort is Sort.PATH:
        takers = [path for path in takers if path == aim.name]
    if not takers:
        return "none of the run's paths takes it"
    if PATHS[takers[0]].kind is Kind.IMPORTER and (lack := obstacles.of_importer(takers[0], tvm)):
        return lack
    match aim.sort:
        case Sort.TARGET:
            return obstacles.of_target(aim.name, tvm)
        case Sort.PRIMITIVE:
            return None if aim.name in PRIMITIVES else "no schedule of difftest's has this step"
        case Sort.PASS:
            return _of_pass(aim.name, tvm, tree)
        case Sort.OP:
            return _of_op(aim.name)
    return None

"""Which of a framework's ops a campaign makes models of."""

from __future__ import annotations

from collections.abc import Sequence

from difftest.base.errors import BadInput, unknown
from difftest.campaign.checking import PathsByInstall
from difftest.catalog.paths import PATHS, Kind
from difftest.generate.models import batches
from difftest.inputs import op_tests
from difftest.ir import frameworks
from difftest.ir.case import Case
from difftest.oracle.frameworks import evaluation

# One batch in this many is of the ops that no importer lists. Torch's decompositions bring many of them into reach.
_OTHERS_EVERY = {frameworks.TORCH: 5, frameworks.ONNX: 41}


def all_ops(framework: str) -> list[str]:
    found: list[str] = evaluation.runner_of(frameworks.PREFIXES[framework]).all_ops()
    return found


def matching(framework: str, names: Sequence[str]) -> list[str]:
    """The framework's ops that have one of these names.

    `aten.mean` stands for all of its overloads but those with an `out` argument, which no model calls.
    """
    wanted, found = set(names), []
    for op in all_ops(framework):
        is_overload = framework == frameworks.TORCH and op.rpartition(".")[0] in wanted
        if op in wanted or (is_overload and not evaluation.runner_of(op).has_out_argument(op)):
            found.append(op)
    return found


def checked_names(names: Sequence[str]) -> list[str]:
    found = []
    for name in names:
        framework = str(frameworks.of_op(name))
        if not (ops := matching(framework, [name])):
            raise unknown("op", name, all_ops(framework))
        found += ops
    return list(dict.fromkeys(found))


def listed(where: PathsByInstall, framework: str) -> list[str]:
    """The ops for which one of the chosen importers has an entry."""
    names: list[str] = []
    for tvm, paths in where.items():
        for path in paths:
            if PATHS[path].takes == framework:
                names += tvm.survey.importers.get(path, ())
    return matching(framework, names)


def batch(seed: int, index: int, where: PathsByInstall, framework: str, asked: Sequence[str]) -> list[Case]:
    """`asked` are the ops that the user named, of any framework."""
    tests = op_tests.of(framework)
    usual = listed(where, framework) or list(tests)
    if own := [op for op in asked if frameworks.of_op(op) == framework]:
        return batches.batch(seed, index, tests, own, set(usual))
    others = sorted(tests.keys() - set(usual))
    turn, place = divmod(index + 1, _OTHERS_EVERY[framework])
    if place == 0 and others:
        return batches.batch(seed, turn - 1, tests, others, set(usual))
    return batches.batch(seed, index - turn, tests, usual, set(usual))


def paths_for(names: Sequence[str], where: PathsByInstall) -> PathsByInstall:
    """Those of the chosen paths that can take a case of one of the ops that the user named."""
    wanted = {frameworks.of_op(name) for name in names}
    chosen = {}
    for tvm, paths in where.items():
        own = []
        for path in paths:
            takes = PATHS[path].takes
            if (takes if takes in frameworks.PREFIXES else None) in wanted:
                own.append(path)
        if own:
            chosen[tvm] = own
    if not chosen:
        raise BadInput(f"none of the chosen paths takes {names[0]}")
    return chosen


def each_importer_once(where: PathsByInstall) -> PathsByInstall:
    """The release that is there for Relay also has Relax's importers, with hundreds of bugs that are long fixed."""
    chosen, taken = {}, set[str]()
    for tvm, paths in sorted(where.items(), key=lambda item: item[0].survey.relay):
        chosen[tvm] = [path for path in paths if PATHS[path].kind is not Kind.IMPORTER or path not in taken]
        taken.update(paths)
    return {tvm: chosen[tvm] for tvm in where if chosen[tvm]}


def entries(where: PathsByInstall, asked: Sequence[str]) -> list[str]:
    """What a report holds each importer to, as `PATH OP`: the ops asked for, or else those that it lists."""
    found = set[str]()
    for tvm, paths in where.items():
        for path in paths:
            for op in asked or tvm.survey.importers.get(path, ()):
                if frameworks.of_op(op) == PATHS[path].takes:
                    found.add(f"{path} {op}")
    return sorted(found)

"""Which of a framework's ops a campaign makes models of."""

from __future__ import annotations

from collections.abc import Sequence

from difftest.base.errors import BadInput, unknown
from difftest.campaign.checking import PathsByInstall
from difftest.catalog.paths import PATHS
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
    """The framework's ops that have one of these names. `aten.mean` stands for all of its overloads."""
    wanted = set(names)
    return [op for op in all_ops(framework) if op in wanted or op.rpartition(".")[0] in wanted]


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
    if own := [op for op in asked if frameworks.of_op(op) == framework]:
        return batches.batch(seed, index, tests, own)
    usual = listed(where, framework) or list(tests)
    others = sorted(tests.keys() - set(usual))
    turn, place = divmod(index + 1, _OTHERS_EVERY[framework])
    if place == 0 and others:
        return batches.batch(seed, turn - 1, tests, others)
    return batches.batch(seed, index - turn, tests, usual)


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


def entries(where: PathsByInstall, asked: Sequence[str]) -> list[str]:
    """What a report holds each importer to, as `PATH OP`: the ops asked for, or else those that it lists."""
    found = set[str]()
    for tvm, paths in where.items():
        for path in paths:
            for op in asked or tvm.survey.importers.get(path, ()):
                if frameworks.of_op(op) == PATHS[path].takes:
                    found.add(f"{path} {op}")
    return sorted(found)

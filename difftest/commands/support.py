"""Measures which op runs with which dtype on which path, by running one call of each."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from difftest.catalog.paths import dialect_of, vm_of
from difftest.generate.sweep import single
from difftest.languages.source import Abilities
from difftest.languages.support import lower, program_obstacle
from difftest.ops.registry import OPS
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.runner.snapshots import Support

_DRAWS, _REFUSALS = 8, 3

# For each op, path and dtype: `ok`, `fails` or `unsupported`.
Table = Mapping[str, Mapping[str, Mapping[str, str]]]


def measure(
    session: Session, tvm: ProbedInstall, op: str, paths: Sequence[str], dtypes: Sequence[str] = ()
) -> dict[str, dict[str, str]]:
    """A path that refuses some attributes gets further draws, so `unsupported` is about the dtype."""
    row: dict[str, dict[str, str]] = {path: {} for path in paths}
    for dtype in (d for d in OPS[op].dtypes if not dtypes or d in dtypes):
        waiting, refusals = list(paths), Counter[str]()
        for draw in range(_DRAWS):
            case = single(op, dtype, 2, draw, plain=True)
            able = [p for p in waiting if case and not program_obstacle(case.program, p, tvm.abilities)]
            for verdict in session.check(tvm, case, able, "fast") if case and able else ():
                if verdict.status != "unsupported":
                    row[verdict.path][dtype] = "fails" if verdict.failed else "ok"
                else:
                    refusals[verdict.path] += 1
                if verdict.status != "unsupported" or refusals[verdict.path] == _REFUSALS:
                    waiting.remove(verdict.path)
            if not waiting:
                break
        for path in paths:
            row[path].setdefault(dtype, "unsupported")
    return row


def supported(table: Table) -> Support:
    return {
        op: {
            path: [dtype for dtype, state in states.items() if state != "unsupported"]
            for path, states in row.items()
        }
        for op, row in table.items()
    }


def regressions(table: Table, snapshot: Support) -> Iterator[str]:
    for op, row in table.items():
        for path, states in row.items():
            if lost := [d for d in snapshot.get(op, {}).get(path, ()) if states.get(d) == "unsupported"]:
                yield f"{op} on {path} no longer takes {', '.join(lost)}"


def ungenerated(tvm: ProbedInstall, relay_names: set[str]) -> dict[str, list[str]]:
    """The ops that the install registers and no program of ours holds, by dialect."""
    ours = {name for op in OPS.values() for name in (op.name, *(op.calls or ()))}
    registered = tvm.survey.registered
    missing = {
        "relax": [n for name in registered if name.startswith("relax.") and (n := name[6:]) not in ours]
    }
    if "relay" in map(dialect_of, tvm.paths):
        foreign = ("relax.", "tir.", "dyn.", "vm.", "memory.")
        missing["relay"] = [
            name for name in registered if not name.startswith(foreign) and name not in relay_names
        ]
    return missing


def relay_names() -> set[str]:
    """The Relay functions that lowering calls, found by lowering a few calls of each op."""
    cases = (single(op, OPS[op].dtypes[0], rank, 0, plain=True) for op in OPS for rank in (2, 3, 4))
    able = (
        case for case in cases if case and not program_obstacle(case.program, vm_of("relay"), Abilities())
    )
    return {
        name
        for case in able
        for name in re.findall(r"relay\.([\w.]+)\(", lower(case.program, "relay", Abilities()).code)
    }

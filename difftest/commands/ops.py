"""`difftest ops`: the table of op by dtype by path, held against the committed snapshot."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from difftest.commands import setup, support
from difftest.generate.cases import checked_names
from difftest.ops.registry import OPS
from difftest.report import terminal
from difftest.runner import snapshots
from difftest.runner.session import Session


def _cell(states: Mapping[str, str]) -> str:
    if set(states.values()) == {"ok"}:
        return "all"
    words = []
    for dtype, state in states.items():
        short = dtype.replace("float", "f").replace("uint", "u").replace("int", "i")
        if state != "unsupported":
            words.append(f"{short}!" if state == "fails" else short)
    return " ".join(words) or "-"


def _show(table: support.Table, missing: Mapping[str, list[str]]) -> None:
    rows = []
    for name, row in table.items():
        paths_by_cell: dict[str, list[str]] = {}
        for path, states in row.items():
            paths_by_cell.setdefault(_cell(states), []).append(path)
        for cell, paths in paths_by_cell.items():
            rows.append([name, "all" if len(paths) == len(row) else " ".join(paths), cell])
    terminal.table(
        ["op", "paths", "dtypes (all: every one that the op has; !: runs and fails; -: none)"], rows
    )
    for dialect, lacking in missing.items():
        terminal.show(f"\nRegistered in {dialect} and not generated ({len(lacking)}): {' '.join(lacking)}")


def run(tvm: str, paths: list[str] | None, only: list[str] | None, write: Path | None, as_json: bool) -> int:
    names = checked_names("op", only, list(OPS))
    ((install, chosen),) = setup.choose([tvm], paths).items()
    table: dict[str, dict[str, dict[str, str]]] = {}
    with Session() as session:
        for name in names:
            terminal.progress(f"{len(table)} of {len(names)} ops")
            table[name] = support.measure(session, install, name, chosen)
    terminal.progress("")
    if write:
        before = snapshots.read(write) if write.exists() else {}
        merged = {op: {**before.get(op, {}), **row} for op, row in support.supported(table).items()}
        snapshots.write(write, {**before, **merged})
    baseline = snapshots.baseline(install.version)
    lost = list(support.regressions(table, snapshots.read(baseline))) if baseline else []
    missing = support.ungenerated(install, support.relay_names())
    if as_json:
        print(json.dumps({"ops": table, "not_generated": missing, "regressions": lost}))
    else:
        _show(table, missing)
    for line in lost:
        terminal.say(f"Regression: {line}")
    return 1 if lost else 0

"""`difftest ops`: the table of op by dtype by path, held against the committed snapshot."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from difftest.campaign import importing
from difftest.catalog.paths import PATHS, Kind, taking_programs
from difftest.commands import importer_ops, setup, support
from difftest.generate.cases import checked_names
from difftest.ir import frameworks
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
    ours = [name for name in only or () if not frameworks.of_op(name)]
    theirs = importing.checked_names([name for name in only or () if frameworks.of_op(name)])
    names = checked_names("op", ours, list(OPS))
    where = setup.choose([tvm], paths)
    if only:
        where = importing.paths_for(only, where)
    ((install, chosen),) = setup.with_frameworks(where).items()
    program_paths = taking_programs(chosen)
    table: dict[str, dict[str, dict[str, str]]] = {}
    importers = {}
    with Session() as session:
        for name in names if program_paths else ():
            terminal.progress(f"{len(table)} of {len(names)} ops")
            table[name] = support.measure(session, install, name, program_paths)
        for path in chosen:
            if PATHS[path].kind is Kind.IMPORTER and not write:  # A snapshot holds only our own ops.
                importers[path] = importer_ops.measure(session, install, path, theirs)
    terminal.progress("")
    if write:
        before = snapshots.read(write) if write.exists() else {}
        merged = {op: {**before.get(op, {}), **row} for op, row in support.supported(table).items()}
        snapshots.write(write, {**before, **merged})
    baseline = snapshots.baseline(install.version)
    lost = list(support.regressions(table, snapshots.read(baseline))) if baseline else []
    missing = support.ungenerated(install, support.relay_names())
    if as_json:
        print(
            json.dumps({"ops": table, "not_generated": missing, "regressions": lost, "importers": importers})
        )
    else:
        if table:
            _show(table, missing)
        for path, states in importers.items():
            for state, ops in states.items():
                terminal.show(f"\n{path}, {state} ({len(ops)}): {' '.join(ops)}")
    for line in lost:
        terminal.say(f"Regression: {line}")
    return 1 if lost else 0

"""`difftest ops`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from difftest.cli import options


def _cell(states: dict[str, str]) -> str:
    short = {
        d: d.replace("float", "f").replace("uint", "u").replace("int", "i") + "!" * (s == "fails")
        for d, s in states.items()
    }
    if set(states.values()) == {"ok"}:
        return "all"
    return " ".join(short[dtype] for dtype, state in states.items() if state != "unsupported") or "-"


def ops(
    tvm: Annotated[str, Option("--tvm", metavar="NAME", help="The install.")] = "default",
    paths: options.Paths = None,
    only: Annotated[
        list[str] | None, Option("--op", metavar="NAME", help="Default: every op, which takes minutes.")
    ] = None,
    write: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save the result in a support snapshot, keeping its other entries."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Run each op with each dtype on each path. Exits 1 if something in the committed snapshot is now unsupported."""
    from difftest.commands import setup, support
    from difftest.generate.cases import checked_names
    from difftest.ops.registry import OPS
    from difftest.report import terminal
    from difftest.runner import snapshots
    from difftest.runner.session import Session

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
        rows = []
        for name, row in table.items():
            cells = {path: _cell(states) for path, states in row.items()}
            for cell in dict.fromkeys(cells.values()):
                alike = [path for path in cells if cells[path] == cell]
                rows.append([name, "all" if len(alike) == len(cells) else " ".join(alike), cell])
        terminal.table(
            ["op", "paths", "dtypes (all: every one that the op has; !: runs and fails; -: none)"], rows
        )
        for dialect, lacking in missing.items():
            terminal.show(
                f"\nRegistered in {dialect} and not generated ({len(lacking)}): {' '.join(lacking)}"
            )
    for line in lost:
        terminal.say(f"Regression: {line}")
    raise typer.Exit(1 if lost else 0)

"""`difftest ops`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from difftest.cli import options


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
    from difftest.commands import ops

    raise typer.Exit(ops.run(tvm, paths, only, write, as_json))

"""`difftest report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from difftest.cli import options


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="The output folder of fuzz, run or reduce.")],
    out: Annotated[
        Path | None, Option("--out", metavar="FOLDER", help="Where the files go. Default: DIR itself.")
    ] = None,
    scale_limits: options.ScaleLimits = None,
) -> None:
    """Write report.html, report.md, junit.xml and report.json for a run, finished or not."""
    from difftest.report import reading, terminal, writing

    made = reading.read(folder)
    files = writing.write(made, out or folder)
    terminal.say(f"{made.verdict[1]}.")
    for file in files:
        terminal.show(str(file))

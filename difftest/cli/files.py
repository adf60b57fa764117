"""`difftest run`, `reduce` and `show`: the commands that take a user's files."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from difftest.base.errors import unknown
from difftest.base.escapes import visible
from difftest.cli import options

_FILE = (
    "A script, TVMScript or a .pt2 file (which are trusted, and may run code), an ONNX model, a case file, Relay text, "
    "TVM's JSON or an op list."
)
_Expected = Annotated[
    Path | None, Option(metavar="NPZ", help="The right results, in their order, for the values in --inputs.")
]
_Against = Annotated[
    str | None,
    Option(metavar="NAME", help="An install on which it worked. A failure that both have does not count."),
]
_Module = Annotated[
    str | None, Option(metavar="NAME", help="The module to check, if the file defines several.")
]
_Entry = Annotated[
    str | None,
    Option(
        metavar="NAME", help="The Relax function to check. By default main, or else each that nothing calls."
    ),
]


def run(
    context: typer.Context,
    files: Annotated[list[Path], Argument(metavar="FILE...", help=_FILE)],
    inputs: options.Inputs = None,
    expected: _Expected = None,
    against: _Against = None,
    module: _Module = None,
    entry: _Entry = None,
    passes: options.Passes = None,
    spec: options.SpecFile = None,
    tvms: options.Tvms = None,
    paths: options.Paths = None,
    targets: options.Targets = None,
    no_known: options.NoKnown = False,
    known: options.KnownDirs = None,
    out: options.Out = None,
    timeout: options.Timeout = 30,
    as_json: options.Json = False,
    scale_limits: options.ScaleLimits = None,
) -> None:
    """Run files on every path with stock builds, and explain each failure."""
    from difftest.commands import replay

    shared = replay.Options(
        inputs,
        passes or (),
        spec,
        tvms,
        paths,
        out,
        timeout,
        as_json,
        entry,
        module,
        context.obj or (),
        expected,
        against,
        targets=targets or (),
    )
    raise typer.Exit(replay.run(files, shared, no_known, known or ()))


def reduce(
    context: typer.Context,
    file: Annotated[Path, Argument(metavar="FILE", help=_FILE)],
    inputs: options.Inputs = None,
    expected: _Expected = None,
    against: _Against = None,
    module: _Module = None,
    entry: _Entry = None,
    passes: options.Passes = None,
    spec: options.SpecFile = None,
    tvms: options.Tvms = None,
    paths: options.Paths = None,
    targets: options.Targets = None,
    check: Annotated[
        str | None,
        Option(
            metavar="COMMAND",
            help="Your own test: it exits 0 while a file is still interesting. The file's name is added, or replaces {}.",
        ),
    ] = None,
    budget: Annotated[
        int, Option(min=1, metavar="N", help="The most compiles, or runs of COMMAND, to spend.")
    ] = 400,
    out: options.Out = None,
    timeout: options.Timeout = 120,
    as_json: options.Json = False,
    scale_limits: options.ScaleLimits = None,
) -> None:
    """Reduce a failing file to a few lines, and name what is to blame. The file itself is left as it is."""
    from difftest.commands import replay

    shared = replay.Options(
        inputs,
        passes or (),
        spec,
        tvms,
        paths,
        out,
        timeout,
        as_json,
        entry,
        module,
        context.obj or (),
        expected,
        against,
        targets=targets or (),
    )
    raise typer.Exit(replay.reduce(file, shared, check, budget))


def show(
    file: Annotated[Path, Argument(metavar="FILE", help="A case file.")],
    form: Annotated[
        str, Option("--as", "--format", metavar="FORM", help="text, tvmscript or relay.")
    ] = "text",
    scale_limits: options.ScaleLimits = None,
) -> None:
    """Print a case as difftest's own text, as TVMScript or as Relay."""
    from difftest.commands.showing import FORMS, shown

    if form not in FORMS:
        raise unknown("format", form, FORMS)
    print(visible(shown(file, form)))

"""`difftest export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from difftest.base.errors import BadInput, unknown
from difftest.cli import options


def export(
    file: Annotated[
        Path,
        Argument(metavar="FILE", help="A case file, TVMScript (which is run), Relay text or TVM's JSON."),
    ],
    form: Annotated[str, Option("--format", metavar="FORMAT", help="oplist is the only one.")] = "oplist",
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The list. Default: NAME.oplist.json in this folder.")
    ] = None,
    params: Annotated[
        Path | None, Option(metavar="NPZ", help="The inputs that are parameters, with their values.")
    ] = None,
    names: Annotated[
        list[str] | None,
        Option("--param", metavar="NAME", help="An input that is a parameter. A case file has its value."),
    ] = None,
    output_info: Annotated[
        Path | None, Option(metavar="FILE", help="A JSON list with one entry for each output.")
    ] = None,
    dialect: Annotated[
        str | None, Option(metavar="NAME", help="For a case file: relax, which is the default, or relay.")
    ] = None,
    tvm: Annotated[
        str | None, Option("--tvm", metavar="NAME", help="The install. Default: default, or 0.19 for Relay.")
    ] = None,
    scale_limits: options.ScaleLimits = None,
) -> None:
    """Write a program as a flat list of ops, with its manifest and its parameters in files beside it."""
    from difftest.commands import exporting
    from difftest.inputs import oplists
    from difftest.ir import archives
    from difftest.ir.spec import DIALECTS
    from difftest.report import terminal

    if form != "oplist":
        raise unknown("format", form, ["oplist"])
    if dialect not in (None, *DIALECTS):
        raise unknown("dialect", dialect, DIALECTS)
    out = out or Path()
    out = out / f"{file.stem}.oplist.json" if out.is_dir() else out
    written = [out, *oplists.companions(out)]
    for given in filter(None, (file, params, output_info)):
        if given.resolve() in map(Path.resolve, written):
            raise BadInput(f"{given} would be overwritten; choose another --out")
    values = archives.read(params) if params else {}
    info = exporting.read_output_info(output_info) if output_info else None
    oplist = exporting.exported(file, tvm, dialect, names or (), values, info)
    try:
        oplist.write(out)
    except OSError as error:
        raise BadInput(f"{out}: cannot write there: {error.strerror}") from None
    terminal.show("\n".join(map(str, written)))

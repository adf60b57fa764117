"""`difftest models`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from difftest.base.errors import unknown
from difftest.cli import options


def models(
    names: Annotated[
        list[str] | None,
        Argument(metavar="[MODEL]...", help="resnet, mobilenet, convnet or transformer. Default: all."),
    ] = None,
    small: Annotated[bool, Option("--small", help="Use few layers and channels, and small inputs.")] = False,
    tvms: options.Tvms = None,
    paths: options.Paths = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Run whole models with stock builds, against NumPy or torch."""
    from difftest.campaign import results
    from difftest.commands import setup
    from difftest.commands.models import MODELS, check_models
    from difftest.report import terminal
    from difftest.runner.session import Session

    for name in set(names or ()) - set(MODELS):
        raise unknown("model", name, MODELS)
    where = setup.choose(tvms, paths)
    with Session() as session, results.Results(out or results.default_dir(), terminal.announce) as done:
        try:
            for name in dict.fromkeys(names or MODELS):
                for checked in check_models(session, done, where, [name], small).values():
                    done.tally.totals["programs"] += 1
                    if not as_json:
                        terminal.show_verdicts(Path(name), checked)
        except KeyboardInterrupt:
            done.interrupted = True
        setup.count_cpu(session, done)
        terminal.conclude(done, as_json)
    raise typer.Exit(done.exit_code())

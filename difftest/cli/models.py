"""`difftest models`."""

from typing import Annotated

import typer
from typer import Argument, Option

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
    no_known: options.NoKnown = False,
    known: options.KnownDirs = None,
    as_json: options.Json = False,
    scale_limits: options.ScaleLimits = None,
) -> None:
    """Run whole models with stock builds, against NumPy or torch, and reduce what fails."""
    from difftest.commands import models, setup

    models.check_names(names or ())
    raise typer.Exit(
        models.run(names or (), small, setup.choose(tvms, paths), no_known, known or (), out, as_json)
    )

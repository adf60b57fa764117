"""The options that several commands share."""

import math
import os
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from difftest.base import limits
from difftest.catalog.releases import WITH_RELAY


def _bounded(seconds: float | None) -> float | None:
    if seconds is None:
        return None
    if math.isnan(seconds):
        raise BadParameter("nan is not a number of seconds")
    return min(seconds, limits.MAX_TIMEOUT_SECONDS)


def _scale_limits(factor: int | None) -> None:
    if factor is not None:
        os.environ[limits.SCALE_VARIABLE] = str(factor)


Tvms = Annotated[
    list[str] | None,
    Option(
        "--tvm", metavar="NAME", help=f"An install to use. Default: default, and {WITH_RELAY.name} if added."
    ),
]
Paths = Annotated[
    list[str] | None, Option("--path", metavar="NAME", help="A path to run, such as relax.vm. Default: all.")
]
Passes = Annotated[
    list[str] | None,
    Option(
        "--pass",
        metavar="NAME",
        help="A pass to apply, in order: TVM's, or yours as FILE.py:NAME or MODULE:NAME.",
    ),
]
SpecFile = Annotated[Path | None, Option("--spec", metavar="FILE", help="A compile spec, in JSON.")]
Inputs = Annotated[
    Path | None,
    Option("--inputs", metavar="NPZ", help="Arrays by parameter name. Default: the case's, or made up."),
]
Out = Annotated[
    Path | None,
    Option("--out", metavar="DIR", help="Where results go. Default: a new folder in difftest-out."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout, and nothing else there.")]
NoKnown = Annotated[bool, Option("--no-known", help="Ignore the known-bug list altogether.")]
KnownDirs = Annotated[
    list[Path] | None, Option("--known", metavar="DIR", help="A further folder of known bugs.")
]
TIMEOUT = Option(
    "--timeout",
    metavar="SECONDS",
    min=0.1,
    callback=_bounded,
    help="The limit for one stage of one path. At most 6 hours, which is what inf gives.",
)
Timeout = Annotated[float, TIMEOUT]
# Its callback does all the work, so a command only has to list it.
ScaleLimits = Annotated[
    int | None,
    Option(
        "--scale-limits",
        metavar="N",
        min=1,
        max=999_999,
        callback=_scale_limits,
        help="Multiply the limits on the size of files, tensors and programs by N.",
    ),
]
Baseline = Annotated[
    Path | None,
    Option("--baseline", metavar="DIR", help="An earlier campaign. Only what is new or back again fails."),
]
Targets = Annotated[
    list[str] | None, Option("--target", metavar="NAME", help="What to build for, such as c. Default: llvm.")
]

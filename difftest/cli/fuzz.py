"""`difftest fuzz` and `difftest merge`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from difftest.cli import options


def fuzz(
    revision: Annotated[
        str | None,
        Argument(
            metavar="[REV]",
            help="With --changed, the commit to compare with. Default: the merge base with the upstream branch.",
            show_default=False,
        ),
    ] = None,
    changed: Annotated[
        bool, Option("--changed", help="Aim at what has changed in the install's source tree since REV.")
    ] = False,
    duration: Annotated[
        str | None, Option("--time", metavar="60s", help="How long to run. Default: 60s.")
    ] = None,
    programs: Annotated[
        int | None,
        Option(
            min=0,
            metavar="N",
            help="Stop after this many distinct programs. A seed then repeats its findings.",
        ),
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Default: a new one each run.")] = None,
    tvms: options.Tvms = None,
    paths: options.Paths = None,
    ops: Annotated[list[str] | None, Option("--op", metavar="NAME", help="Generate only these ops.")] = None,
    targets: options.Targets = None,
    everything: Annotated[
        bool | None,
        Option(
            "--everything/--no-everything",
            help="Take every path and target at hand, unless some are named. Default: in nightly.",
        ),
    ] = None,
    passes: options.Passes = None,
    spec: options.SpecFile = None,
    jobs: Annotated[int | None, Option(min=1, metavar="N", help="Default: one for each core.")] = None,
    out: options.Out = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with the run in --out, with the options that it had.")
    ] = False,
    profile: Annotated[
        str | None, Option(metavar="NAME", help="A set of defaults: dev, ci or nightly. Default: dev.")
    ] = None,
    baseline: options.Baseline = None,
    against: Annotated[
        str | None, Option(metavar="NAME", help="Report only where --tvm and this install differ.")
    ] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Run one of N shares, for `difftest merge`. It needs --seed.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the jobs on this Dask scheduler's workers.")
    ] = None,
    models: Annotated[
        bool | None, Option("--models/--no-models", help="Check whole models first. Default: in nightly.")
    ] = None,
    no_known: options.NoKnown = False,
    known: options.KnownDirs = None,
    no_shortcuts: Annotated[bool, Option("--no-shortcuts", help="One stock build for each path.")] = False,
    timeout: Annotated[float | None, options.TIMEOUT] = None,
    as_json: options.Json = False,
    scale_limits: options.ScaleLimits = None,
) -> None:
    """Generate programs, run each on every path that can take it, and report where they disagree."""
    from difftest.commands import campaigns

    if revision is not None and not changed:
        raise typer.BadParameter(f"unexpected argument {revision!r}: only --changed takes a revision")
    flags = {
        "time": duration, "programs": programs, "seed": seed, "tvm": tvms or None, "path": paths or None,
        "op": ops or None, "spec": spec, "jobs": jobs, "baseline": baseline, "against": against, "shard": shard,
        "scheduler": scheduler, "models": models, "no-known": no_known or None, "known": known or None,
        "no-shortcuts": no_shortcuts or None, "timeout": timeout, "target": targets or None,
        "everything": everything, "passes": passes or None, "changed": (revision or "") if changed else None,
    }  # fmt: skip
    raise typer.Exit(campaigns.fuzz(flags, profile, out, resume, as_json))


def merge(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="The folders of the shards.")],
    out: options.Out = None,
    baseline: options.Baseline = None,
    as_json: options.Json = False,
    scale_limits: options.ScaleLimits = None,
) -> None:
    """Join the folders of `fuzz --shard` into one campaign. Only --baseline needs TVM."""
    from difftest.commands import campaigns

    raise typer.Exit(campaigns.merge(folders, out, baseline, as_json))

"""`difftest promote` and `difftest known`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from difftest.cli import options


def promote(
    finding: Annotated[Path, Argument(metavar="FINDING", help="A finding's folder.")],
    corpus: Annotated[Path | None, Option(metavar="DIR", help="Default: your own known-bug list.")] = None,
    name: Annotated[str | None, Option(help="The entry's name. Default: from its ops and id.")] = None,
    cause: Annotated[str | None, Option(help="One line on what is wrong.")] = None,
    upstream: Annotated[str, Option(help="The number of TVM's issue.")] = "",
) -> None:
    """Make a finding a known bug, whose reproducer is also a regression test."""
    from difftest.commands import promotion

    print(promotion.promote(finding, corpus, name, cause, upstream))


def known(
    words: Annotated[
        list[str] | None, Argument(metavar="[WORDS]...", help="List only the entries that hold all of these.")
    ] = None,
    tvms: options.Tvms = None,
    extra: options.KnownDirs = None,
    probe: Annotated[
        bool, Option("--probe", help="Run each reproducer, and announce the bugs that are fixed.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """List the known bugs of each install."""
    from difftest.commands import known_bugs

    known_bugs.show(words or (), tvms, extra or (), probe, as_json)

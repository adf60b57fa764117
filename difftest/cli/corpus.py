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
    tvms: options.Tvms = None,
    extra: options.KnownDirs = None,
    probe: Annotated[
        bool, Option("--probe", help="Run each reproducer, and announce the bugs that are fixed.")
    ] = False,
) -> None:
    """List the known bugs of each install."""
    from difftest.bugs import presence
    from difftest.bugs.known import load
    from difftest.commands import setup
    from difftest.report import terminal
    from difftest.runner.session import Session

    bugs = load(extra or ())
    with Session() as session:
        for tvm in setup.choose(tvms, None):
            found = presence.present(session, tvm, bugs, terminal.say, probe)
            terminal.show(f"{tvm.name} (TVM {tvm.version}): {len(found)} known bugs", "bold")
            terminal.table(
                ["name", "path", "cause"], [[bug.name, bug.matcher.paths[0], bug.cause] for bug in found]
            )

"""`--pass FILE.py:NAME` and `--pass MODULE:NAME`: a user's own passes, on the command line."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from difftest.base.errors import BadInput
from difftest.campaign.tally import Tally
from difftest.languages.source import Additions
from difftest.report import terminal
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.testing import extensions


def split(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """TVM's passes, and the user's own."""
    return [name for name in names if ":" not in name], [name for name in names if ":" in name]


def load(session: Session, installs: Iterable[ProbedInstall], names: Sequence[str]) -> Additions | None:
    """A pass that cannot even be made is the user's slip, and nothing to reduce."""
    if not names:
        return None
    additions = extensions.of_named_passes(names, Path.cwd())
    code = "\n".join(
        ["import numpy as np, tvm", additions.code, *(step.expression for step in additions.passes)]
    )
    for tvm in installs:
        if ending := session.run_script(tvm, code):
            raise BadInput(
                f"--pass {' '.join(names)} cannot be loaded on {tvm.name} (TVM {tvm.version}): {ending.message}. "
                "--tvm chooses the installs"
            )
    return additions


def say_which_never_fired(additions: Additions | None, tally: Tally) -> None:
    changed = {name.partition(".")[2] for name in tally.counts["passes_changed"]}
    for step in additions.passes if additions else ():
        if step.name not in changed and not any(row["failed"] for row in tally.paths().values()):
            terminal.say(f"{step.name} changed no module, so this run says nothing of it.")

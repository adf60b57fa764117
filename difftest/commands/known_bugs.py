"""`difftest known`: lists and searches the known bugs of each install."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from difftest.bugs import known, presence
from difftest.bugs.known import KnownBug
from difftest.commands import setup
from difftest.ops.registry import calls
from difftest.report import terminal
from difftest.report.text import counted
from difftest.runner.session import Session


def _holds(bug: KnownBug, words: Sequence[str]) -> bool:
    matcher = bug.matcher
    parts = [bug.name, bug.id, bug.cause, bug.kind, bug.source, bug.upstream, *calls(bug.reproducer.program)]
    parts += [*matcher.paths, *matcher.symptoms, *matcher.triggers, *matcher.passes]
    text = " ".join(parts).casefold()
    return all(word.casefold() in text for word in words)


def show(
    words: Sequence[str], tvms: list[str] | None, extra: Sequence[Path], probe: bool, as_json: bool
) -> None:
    bugs = [bug for bug in known.load(extra) if _holds(bug, words)]
    entries = []
    with Session() as session:
        for tvm in setup.choose(tvms, None):
            found = presence.present(session, tvm, bugs, terminal.say, probe)
            if as_json:
                entries += [{"name": bug.name, "tvm": tvm.name, **bug.to_json()["bug"]} for bug in found]
                continue
            terminal.show(f"{tvm.name} (TVM {tvm.version}): {counted(len(found), 'known bug')}", "bold")
            terminal.table(
                ["name", "path", "cause"], [[bug.name, bug.matcher.paths[0], bug.cause] for bug in found]
            )
    if as_json:
        print(json.dumps({"known": entries}))

"""Writes docs/known-bugs.md from corpora/known. Run it after changing the list."""

from __future__ import annotations

from pathlib import Path

from difftest.triage import known
from difftest.triage.known import KnownBug

FILE = Path(__file__).with_name("known-bugs.md")
INTRODUCTION = """\
# Known bugs

This page is generated from `corpora/known/` by `docs/catalogue.py`. To see one, run
`difftest run --no-known corpora/known/NAME.json`.

Each reproducer was run on all four releases. The causes are model-written, from the reduced case, TVM's
message and in part its source; they are not TVM's maintainers' diagnoses. An issue number points to a
report of the same failure in apache/tvm. Where there is none, the tracker has not been searched.
"""


def _section(bug: KnownBug) -> str:
    if bug.matcher.paths[0] == "relax.pyfunc":
        return "The Relax converter"
    return (
        "In the current release" if "0.27" in bug.versions else "Only in earlier releases, Relay among them"
    )


def render() -> str:
    bugs = [bug for bug in map(known.read, sorted((known.corpora_dir() / "known").glob("*.json"))) if bug]
    parts = [INTRODUCTION]
    for title in sorted(set(map(_section, bugs))):
        own = [bug for bug in bugs if _section(bug) == title]
        rows = [f"| {b.name} | {' '.join(b.versions)} | {b.cause} | {b.upstream} |" for b in own]
        parts.append(
            "\n".join(
                [
                    f"## {title} ({len(own)})\n",
                    "| Name | Releases | Cause | Issue |",
                    "|---|---|---|---|",
                    *rows,
                    "",
                ]
            )
        )
    return "\n".join(parts)


if __name__ == "__main__":
    FILE.write_text(render(), encoding="utf-8")

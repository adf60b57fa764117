"""How a test says that it failed, or that it tested little."""

from __future__ import annotations

import re
import textwrap
from pathlib import Path

from difftest.base import documents
from difftest.base.escapes import visible
from difftest.ir.case import Case
from difftest.ir.text import show_case
from difftest.triage.findings import Finding


class Failure(AssertionError):
    """A reduced failure. `case` is the reduced case, and `repro` the file of its standalone script."""

    case: Case
    repro: Path


class Untested(UserWarning):
    """A test passed, but its pass changed none of its cases, which were files or were not required to change."""


def failure(headline: str, case: Case, finding: Finding, folder: Path, after: str = "") -> Failure:
    """Save the finding's files in the folder, and describe it."""
    for name, content in finding.files.items():
        documents.write_text(folder / name, content)
    where = f" in stage '{finding.stage}'" if finding.stage else ""
    after = re.sub(r"(?m)^#.*\n+", "", after).strip()
    parts = [
        f"{headline}: {finding.symptom}{where} on {', '.join(finding.paths)} (install {finding.tvm})",
        textwrap.indent(finding.message, "  "),
        "The reduced program:\n" + textwrap.indent(show_case(case), "  "),
        after and "The module after the pass:\n" + textwrap.indent(after[:4000], "  "),
        *finding.notes(),
        f"Repro: {folder / 'repro.py'}\nCase: {folder / 'case.json'}",
    ]
    error = Failure(visible("\n".join(filter(None, parts))))
    error.case, error.repro = case, folder / "repro.py"
    return error

"""Writes a report in each of its forms."""

from __future__ import annotations

import json
from pathlib import Path

from difftest.base import documents
from difftest.base.errors import BadInput
from difftest.report import junit, markdown, page
from difftest.report.reading import Report

FORMS = {
    "report.html": page.render,
    "report.md": markdown.render,
    "junit.xml": junit.render,
    "report.json": lambda report: json.dumps(report.to_json()) + "\n",
}


def write(report: Report, out: Path) -> list[Path]:
    contents = {out / name: render(report) for name, render in FORMS.items()}
    for file, content in contents.items():
        try:
            documents.write_text(file, content)
        except OSError as error:
            raise BadInput(f"{out}: cannot write there: {error.strerror}; choose another --out") from None
    return list(contents)

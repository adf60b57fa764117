"""The HTML page. It holds all that it needs, and its policy lets it load or run nothing else."""

from __future__ import annotations

import base64
import hashlib
import re
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from difftest.report import charts
from difftest.report.reading import Report
from difftest.report.text import counted, visible


def _asset(*names: str) -> tuple[Markup, str]:
    """Some of our own files as one text, and the hash by which the policy admits it."""
    folder = files("difftest.report") / "templates"
    text = "\n".join((folder / name).read_text(encoding="utf-8") for name in names)
    return Markup(text), f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _anchors(report: Report) -> dict[str, str]:
    """By folder. An anchor is made of the id, which stays when a finding is fixed or becomes known."""
    anchors, taken = {}, set()
    for entry in report.entries:
        # Two entries can share an id, as when one cause has two known bugs. The later goes by its folder.
        name = entry.folder if entry.finding.id in taken else f"findings/{entry.finding.id}"
        taken.add(entry.finding.id)
        anchors[entry.folder] = _as_anchor(name)
    return anchors


def _as_anchor(folder: str) -> str:
    return re.sub(r"[^\w.-]", "-", folder, flags=re.ASCII)


def _choices(report: Report) -> dict[str, list[str]]:
    """What each filter offers."""
    symptoms, paths, installs = set(), set(), set()
    for entry in report.entries:
        symptoms.add(entry.finding.symptom)
        paths.update(entry.finding.paths)
        installs.update(entry.affected_installs(report.installs))
    return {"symptom": sorted(symptoms), "path": sorted(paths), "install": sorted(installs)}


def _passes(report: Report) -> dict[str, dict[str, Any]]:
    by_dialect: dict[str, dict[str, Any]] = {}
    for full, row in report.passes.items():
        dialect, _, name = full.partition(".")
        if not name:  # A primitive goes by its bare name.
            dialect, name = "schedule primitives", full
        by_dialect.setdefault(dialect, {})[name] = row
    return by_dialect


def render(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("difftest.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: dict[str, Any] = {"counted": counted, "number": "{:,.0f}".format, "as_anchor": _as_anchor}
    environment.filters.update(filters)
    (style, style_hash), (script, script_hash) = _asset("page.css"), _asset("page.js", "map.js")
    policy = (
        f"default-src 'none'; style-src {style_hash}; script-src {script_hash}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    page = environment.get_template("page.html").render(
        report=report,
        summary=report.summary,
        anchors=_anchors(report),
        choices=_choices(report),
        passes=_passes(report),
        map=charts.coverage_map(report),
        plots=charts.plots(report.results.timeline),
        frame=charts,
        policy=policy,
        style=style,
        script=script,
    )
    return visible(page)

"""The HTML page. It holds all that it needs, and its policy lets it load or run nothing else."""

from __future__ import annotations

import base64
import hashlib
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from difftest.report import charts
from difftest.report.reading import Report
from difftest.report.text import counted, visible


def _asset(name: str) -> tuple[Markup, str]:
    """One of our own files, and the hash by which the policy admits it."""
    text = (files("difftest.report") / "templates" / name).read_text(encoding="utf-8")
    return Markup(text), f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _choices(report: Report) -> dict[str, list[str]]:
    """What each filter offers."""
    findings = [entry.finding for entry in report.entries]
    return {
        "symptom": sorted({finding.symptom for finding in findings}),
        "path": sorted({path for finding in findings for path in finding.paths}),
        "install": sorted({finding.tvm for finding in findings}),
    }


def _passes(report: Report) -> dict[str, dict[str, Any]]:
    by_dialect: dict[str, dict[str, Any]] = {}
    for full, row in report.summary["passes"].items():
        dialect, _, name = full.partition(".")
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
    filters: dict[str, Any] = {"counted": counted, "number": "{:,.0f}".format}
    environment.filters.update(filters)
    (style, style_hash), (script, script_hash) = _asset("page.css"), _asset("page.js")
    policy = (
        f"default-src 'none'; style-src {style_hash}; script-src {script_hash}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    page = environment.get_template("page.html").render(
        report=report,
        summary=report.summary,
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

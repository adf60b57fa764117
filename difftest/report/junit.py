"""JUnit XML: a test for each finding and each path, and four on the soundness of the run."""

from __future__ import annotations

from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from difftest.report.entries import FAILING, Entry
from difftest.report.reading import Report
from difftest.report.text import counted, visible

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def _test(name: str, result: str | None = None, message: str = "", text: str = "") -> Element:
    test = Element("testcase", name=visible(name))
    if result:
        ElementTree.SubElement(test, result, message=visible(message)).text = visible(text)
    return test


def _finding(entry: Entry) -> Element:
    """Its name holds nothing that changes between nights, so that a CI system can follow it."""
    finding = entry.finding
    if entry.group == "fixed":
        return _test(entry.name)
    message = f"{entry.group}: {finding.title}"
    if entry.group not in FAILING:
        return _test(entry.name, "skipped", message)
    parts = [
        finding.message,
        entry.program,
        *finding.notes(),
        finding.environment,
        f"{entry.folder}/repro.py",
    ]
    return _test(entry.name, "failure", message, "\n\n".join(filter(None, parts)))


def _soundness(report: Report) -> Iterator[Element]:
    results = report.results
    faults, pending = results.tally.totals["harness_errors"], len(results.pending)
    idle = not results.tally.compared_anything() and not report.reduced
    yield _test("something was compared", "error" if idle else None, "nothing was compared")
    yield _test(
        "difftest itself worked",
        "error" if faults else None,
        counted(faults, "fault") + " in harness_errors/",
    )
    yield _test(
        "every failure was explained",
        "failure" if pending else None,
        counted(pending, "case") + " in pending/",
    )
    result = None
    if report.unfinished:
        result = "skipped" if report.running else "error"
    yield _test("the run finished", result, " ".join(report.unfinished))


def _totals(element: Element) -> None:
    element.set("tests", str(len(element.findall(".//testcase"))))
    for attribute, tag in _COUNTED.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))


def render(report: Report) -> str:
    paths = [
        _test(path, None if row["compared"] else "skipped", "nothing was compared on it")
        for path, row in report.summary["paths"].items()
    ]
    suites = {"findings": [*map(_finding, report.entries)], "paths": paths, "run": [*_soundness(report)]}
    root = Element("testsuites", name="difftest")
    for name, tests in suites.items():
        suite = ElementTree.SubElement(root, "testsuite", name=f"difftest.{name}")
        for test in tests:
            test.attrib |= {"classname": f"difftest.{name}", "time": "0"}
            suite.append(test)
        _totals(suite)
    _totals(root)
    del root.attrib["skipped"]  # Jenkins's junit-10.xsd allows it only on a suite.
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'

"""Fingerprints that are equal on two machines only if their TVM, or their difftest, is the same build."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from difftest.ir.case import digest
from difftest.runner import probing
from difftest.runner.installs import LOCATING_VARIABLES
from difftest.runner.probing import ProbedInstall


def _contents(places: Iterable[Path]) -> list[str]:
    """The hashes of these files and of the Python files in these folders, wherever they lie."""
    hashes = []
    for file in {file for place in places for file in (place.rglob("*.py") if place.is_dir() else [place])}:
        if file.is_file():
            with file.open("rb") as stream:
                hashes.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return sorted(hashes)


@cache
def _of_difftest() -> str:
    return digest(_contents([Path(__file__).parent.parent]))[:8]


def _of_tvm(tvm: ProbedInstall) -> str:
    file = probing.cache_file(tvm.install, "build")
    cached = probing.read_cache(file)
    if cached.get("stamp") != tvm.stamp:
        env = {name: value for name, value in tvm.install.env.items() if name not in LOCATING_VARIABLES}
        contents = _contents(map(Path, tvm.survey.locations))
        cached = {"stamp": tvm.stamp, "build": digest([contents, tvm.survey.llvm, env])[:8]}
        probing.write_cache(file, cached)
    return f"{tvm.version}, build {cached['build']}"


def label(tvm: ProbedInstall) -> str:
    return f"TVM {tvm.name!r}"


def fingerprints(installs: Iterable[ProbedInstall]) -> dict[str, str]:
    return {"difftest": f"build {_of_difftest()}"} | {label(tvm): _of_tvm(tvm) for tvm in installs}


def passes(installs: Iterable[ProbedInstall]) -> list[str]:
    """Those that any of these builds has, named as a tally names them."""
    names = set[str]()
    for tvm in installs:
        for dialect, own in tvm.survey.passes.items():
            names.update(f"{dialect}.{name}" for name in own)
    return sorted(names)


def difference(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str | None:
    """The first way in which theirs differ, in words."""
    for name in {**ours, **theirs}:
        if ours.get(name) != theirs.get(name):
            return f"its {name} is {theirs.get(name, 'missing')}, and not {ours.get(name, 'absent')}"
    return None

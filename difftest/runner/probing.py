"""What an install is and can do, from a self-check that runs again whenever the install changes."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import difftest.worker
from difftest.base import documents
from difftest.base.errors import BadInput, HarnessError
from difftest.ir.case import digest
from difftest.ir.outcome import PATHS
from difftest.ir.spec import Pass
from difftest.languages.source import Abilities
from difftest.runner import installs, snapshots
from difftest.runner.installs import Install
from difftest.runner.workers import Limits, Worker

_FFI_PAIRS = "TVM 0.25 needs ffi 0.1.12, 0.26 needs 0.1.13.post3, 0.27 needs 0.1.14.post1"
_CAUSES = {
    "llvm": "it was built without LLVM; configure it with USE_LLVM",
    "ffi": "it cannot serialize a small module, which happens when apache-tvm-ffi does not fit it "
    f"({_FFI_PAIRS})",
    "build": "it cannot build and run a one-op program",
    "linker": "it cannot link a library; install a C++ compiler such as g++, or set CXX",
    "survey": "its Python API is not one that difftest knows",
}


@dataclass(frozen=True, eq=False)
class ProbedInstall:
    """`facts` is what `worker.probe` reported. `stamp` changes whenever the install does."""

    install: Install
    facts: Mapping[str, Any]
    stamp: str

    @property
    def name(self) -> str:
        return self.install.name

    @property
    def version(self) -> str:
        return str(self.facts["version"])

    @cached_property
    def paths(self) -> tuple[str, ...]:
        missing = ("relay.",) * (not self.facts["relay"]) + ("relax.pyfunc",) * (not self.facts["converter"])
        return tuple(path for path in PATHS if not path.startswith(missing))

    @cached_property
    def abilities(self) -> Abilities:
        """What probing found, plus what the snapshot promises: an op that has gone missing must fail."""
        file = snapshots.baseline(self.version)
        promised = snapshots.read(file) if file else {}
        built, converted = (
            [op for op, row in promised.items() if row.get(path)] for path in ("relax.vm", "relax.pyfunc")
        )
        return Abilities(
            dict.fromkeys(built) | self.facts["signatures"],
            (*self.facts["converted"], *converted),
            tuple(op for op in self.facts["unlowered"] if op not in built),
            self.facts["bfloat16"] or "bfloat16" in promised.get("add", {}).get("relax.vm", ()),
            self.facts["captures_symbols"],
        )

    def offers(self, transform: Pass) -> bool:
        """A pass of a dialect that the install lacks never runs, so it does no harm."""
        return transform.name in self.facts["passes"].get(transform.dialect, (transform.name,))

    def describe(self) -> str:
        ffi = f", ffi {self.facts['ffi']}" if self.facts["ffi"] else ""
        origin = (
            " (third-party build xtc-tvm-python-bindings)"
            if self.install.pinned and self.facts["relay"]
            else ""
        )
        return f"TVM {self.version}{origin}{ffi}, LLVM {self.facts['llvm']}, Python {self.facts['python']}"


def _stamp(install: Install, locations: list[str]) -> str:
    """A hash of the sizes and dates of everything that the self-check depends on."""
    tools = [shutil.which(tool) for tool in ("ld", "g++", "gcc", "clang++", "c++")]
    files = [install.python, *locations, *(os.path.dirname(place) for place in locations[:1])]
    for place in (*locations, os.path.dirname(difftest.worker.__file__)):
        files += (
            os.path.join(root, name)
            for root, _, names in os.walk(place)
            for name in names
            if name.endswith(".py")
        )
    states = []
    for file in sorted(files):
        with contextlib.suppress(OSError):
            status = os.stat(file)
            states.append((file, status.st_size, status.st_mtime_ns))
    return digest([install.python, dict(install.env), tools, os.environ.get("CXX"), states])


def _self_check(install: Install) -> dict[str, Any]:
    worker = Worker(install, Limits(seconds=120))
    try:
        reply = worker.request(kind="probe")
    except HarnessError as error:
        absent = re.search(r"No module named '(tvm|numpy)'|cannot start", str(error))
        hint = "" if absent else f" Check that apache-tvm-ffi fits: {_FFI_PAIRS}."
        raise HarnessError(f"the install {install.name!r} is broken: {error}.{hint}") from None
    finally:
        worker.close()
    facts = reply.merged()
    if reply.ending:
        found = f"TVM {facts.get('version')}" + (f" with ffi {facts['ffi']}" if facts.get("ffi") else "")
        cause = _CAUSES[facts.get("check", "survey")]
        detail = reply.ending.message.partition("\n")[0]
        raise HarnessError(f"the install {install.name!r} ({found}) is broken: {cause}. TVM said: {detail}")
    return facts


def cache_file(install: Install, kind: str) -> Path:
    return installs.home() / "cache" / f"{kind}-{digest([install.python, dict(install.env)])}.json"


def read_cache(file: Path) -> Any:
    try:
        return documents.read(file)
    except BadInput:
        return {}


def write_cache(file: Path, data: Any) -> None:
    """A cache that cannot be written only costs time."""
    with contextlib.suppress(OSError):
        documents.write(file, data)


def probe(install: Install, again: bool = False) -> ProbedInstall:
    """Raises HarnessError, naming the cause, if the install is broken."""
    file = cache_file(install, "profile")
    cached = {} if again else read_cache(file)
    if not cached or cached["stamp"] != _stamp(install, cached["facts"]["locations"]):
        facts = _self_check(install)
        cached = {"stamp": _stamp(install, facts["locations"]), "facts": facts}
        write_cache(file, cached)
    return ProbedInstall(install, cached["facts"], cached["stamp"])

"""What an install is and can do, from a self-check that runs again whenever the install changes."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import difftest.worker
from difftest.base import documents
from difftest.base.errors import BadInput, HarnessError
from difftest.catalog import releases
from difftest.catalog.paths import PATHS, Kind, of_kind, vm_of
from difftest.ir import traces
from difftest.ir.case import digest
from difftest.ir.spec import Pass
from difftest.languages.source import Abilities
from difftest.runner import installs, snapshots, wheels
from difftest.runner.installs import Install
from difftest.runner.workers import Limits, Worker
from difftest.worker.messages import Probe, SelfCheck, Survey

_FFI_PAIRS = releases.ffi_pairs()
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
    """An install that has passed its self-check. `stamp` changes whenever the install does.

    release: the name of the pinned release that it is, file for file. Any other install is an own build.
    """

    install: Install
    survey: Survey
    stamp: str
    release: str | None = None

    @property
    def name(self) -> str:
        return self.install.name

    @property
    def version(self) -> str:
        return self.survey.version

    @property
    def has_schedules(self) -> bool:
        """Whether it has the schedules and the calling convention that the other targets need too."""
        return traces.DIALECT in self.survey.passes

    @cached_property
    def paths(self) -> tuple[str, ...]:
        found = []
        for path in PATHS.values():
            lacks_dialect = path.dialect not in self.survey.passes
            if path.kind is Kind.SCHEDULE and not self.has_schedules:
                continue
            if not lacks_dialect and (self.survey.converter or not path.in_torch):
                found.append(path.name)
        return tuple(found)

    @cached_property
    def abilities(self) -> Abilities:
        """What probing found, plus what the snapshot promises: an op that has gone missing must fail."""
        file, survey = snapshots.baseline(self.version), self.survey
        promised = snapshots.read(file) if file else {}
        vm, (converter,) = vm_of("relax"), of_kind("relax", Kind.CONVERTER)
        built = [op for op, row in promised.items() if row.get(vm)]
        converted = [op for op, row in promised.items() if row.get(converter)]
        return Abilities(
            signatures={**dict.fromkeys(built), **survey.signatures},
            converted=(*survey.converted, *converted),
            unlowered=tuple(op for op in survey.unlowered if op not in built),
            bfloat16=survey.bfloat16 or "bfloat16" in promised.get("add", {}).get(vm, ()),
            captures_symbols=survey.captures_symbols,
        )

    def offers(self, transform: Pass) -> bool:
        """A pass of a dialect that the install lacks never runs, so it does no harm."""
        offered = self.survey.passes.get(transform.dialect)
        return offered is None or transform.name in offered

    def describe(self) -> str:
        survey, release = self.survey, releases.RELEASES.get(self.name)
        parts = [f"TVM {self.version}"]
        if self.install.pinned and release and release.third_party:
            parts[0] += f" (third-party build {release.third_party})"
        if survey.ffi:
            parts.append(f"ffi {survey.ffi}")
        return ", ".join([*parts, f"LLVM {survey.llvm}", f"Python {survey.python}"])


def _stamp(install: Install, locations: Sequence[str]) -> str:
    """A hash of the sizes and dates of everything that the self-check depends on."""
    tools = [shutil.which(tool) for tool in ("ld", "g++", "gcc", "clang++", "c++")]
    files = [install.python, *locations, *(os.path.dirname(place) for place in locations[:1])]
    for place in (*locations, os.path.dirname(difftest.worker.__file__)):
        for root, _, names in os.walk(place):
            files += [os.path.join(root, name) for name in names if name.endswith(".py")]
    states = []
    for file in sorted(files):
        with contextlib.suppress(OSError):
            status = os.stat(file)
            states.append((file, status.st_size, status.st_mtime_ns))
    return digest([install.python, dict(install.env), tools, os.environ.get("CXX"), states])


def _self_check(install: Install) -> Survey:
    worker = Worker(install, Limits(seconds=120))
    try:
        reply = worker.request(Probe())
    except HarnessError as error:
        absent = re.search(r"No module named '(tvm|numpy)'|cannot start", str(error))
        hint = "" if absent else f" Check that apache-tvm-ffi fits: {_FFI_PAIRS}."
        raise HarnessError(f"the install {install.name!r} is broken: {error}.{hint}") from None
    finally:
        worker.close()
    if reply.ending:
        last = reply.find(SelfCheck) or SelfCheck("survey", "of unknown version", None)
        found = f"TVM {last.version} with ffi {last.ffi}" if last.ffi else f"TVM {last.version}"
        detail = reply.ending.message.partition("\n")[0]
        raise HarnessError(
            f"the install {install.name!r} ({found}) is broken: {_CAUSES[last.step]}. TVM said: {detail}"
        )
    return reply.the(Survey)


def _release(install: Install, survey: Survey) -> str | None:
    """An install that the user registered is never taken for a release, since its interpreter may patch TVM."""
    name = install.name if install.pinned else None
    if install.name in (installs.DEFAULT, installs.BUNDLED):
        name = next((r.name for r in releases.RELEASES.values() if r.tvm == survey.version), None)
    return name if name and wheels.is_untouched(Path(survey.locations[0])) else None


def cache_file(install: Install, kind: str) -> Path:
    return (
        installs.home() / "cache" / f"{kind}-{digest([install.name, install.python, dict(install.env)])}.json"
    )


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
    file = cache_file(install, "survey")
    cached = {} if again else read_cache(file)
    if "release" in cached and cached["stamp"] == _stamp(install, cached["survey"]["locations"]):
        return ProbedInstall(install, Survey(**cached["survey"]), cached["stamp"], cached["release"])
    survey = _self_check(install)
    stamp, release = _stamp(install, survey.locations), _release(install, survey)
    write_cache(file, {"stamp": stamp, "survey": asdict(survey), "release": release})
    return ProbedInstall(install, survey, stamp, release)


def nearest_release(tvm: ProbedInstall) -> ProbedInstall | None:
    """For an own build, a pinned release next to its version that is installed here and works."""
    if tvm.release:
        return None
    for release in releases.around(tvm.version):
        for find in (installs.bundled, partial(installs.find, release.name)):
            with contextlib.suppress(HarnessError, BadInput):
                if (install := find()).name != tvm.name and (other := probe(install)).release == release.name:
                    return other
    return None

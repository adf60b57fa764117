"""The assertions that the `difftest` fixture offers."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from difftest.base import documents
from difftest.base.errors import BadInput, HarnessError, at
from difftest.base.escapes import visible
from difftest.bugs import known, presence
from difftest.bugs.known import KnownBug
from difftest.campaign import checking
from difftest.campaign.tally import Tally
from difftest.catalog.paths import dialect_of, named, vm_of
from difftest.generate import groups
from difftest.inputs import userfiles, userspecs
from difftest.ir.case import Case
from difftest.ir.spec import Pass, Spec
from difftest.runner import installs, probing
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.runner.workers import Limits
from difftest.testing import extensions
from difftest.testing.extensions import Extension
from difftest.testing.failures import Failure, Untested, failure
from difftest.testing.trials import Shown, Trial, reduced_case
from difftest.triage.events import Event
from difftest.triage.findings import Finding
from difftest.triage.triager import Triager

CaseLike = Case | str | os.PathLike[str]

_WORDS = {
    "compared": "compared",
    "unchanged": "left unchanged by the pass",
    "failed anyway": "fail in TVM as it is",
    "known": "met a known bug",
    "left out": "held only known bugs or what the path cannot take",
    "unsupported": "unsupported",
    "inconclusive": "inconclusive",
    "unconfirmed": "failed, but not in a fresh process",
    "failed": "failed",
}
_HOW_TO_FIRE = (
    "Ask for the shape that it rewrites with `programs(chain=[...])` or `programs(like=...)`, "
    "or name the passes that it needs in `after`."
)


def _read(case: CaseLike) -> Case:
    if isinstance(case, Case):
        return case
    if not isinstance(case, str | os.PathLike):
        raise BadInput(f"expected a case or the name of a case file, not {type(case).__name__}")
    with at(case):
        return userfiles.read_case(documents.read(Path(case)), None)


def _compilations(case: Case) -> list[Case]:
    """A case file's spec may ask for several."""
    return list(groups.cases_of(case))


class Checker:
    """What the `difftest` fixture is. Its public part is the three `assert_` methods.

    Each takes a case from `programs()` or `models()`, or the name of a case file, and raises `Failure`. `tvm` names an
    install, and overrides the options and settings.
    """

    def __init__(self, settings: Mapping[str, Any], project: Path, out: Path) -> None:
        self._settings, self._project, self._out = settings, project, out
        self._session = Session(Limits(settings.get("timeout", Limits.seconds)))
        self._installs: dict[str, tuple[ProbedInstall, list[KnownBug]]] = {}
        self._begin()

    def assert_pass(
        self,
        case: CaseLike,
        transform: object,
        *,
        args: Mapping[str, Any] | None = None,
        after: Sequence[str] = (),
        dialect: str = "relax",
        paths: Sequence[str] | None = None,
        tvm: str | None = None,
        must_fire: bool | None = None,
    ) -> None:
        """The pass keeps the program's meaning.

        transform: a pass, a class or function that makes one, or a function from module to module;
            or `"package.module:name"` for one of those; or the name of a pass of the TVM build.
        args: its keyword arguments, as Python literals.
        after: the names of TVM's passes that must run before it.
        paths: where its output runs. The default is the dialect's VM.
        must_fire: whether the test fails if the pass changes none of its programs. By default it does, unless
            the case is a file: a pass that has been put right may well leave that one alone.
        """
        __tracebackhide__ = True
        extension = self._extension(
            transform,
            repr((args, dialect)),
            lambda: extensions.of_pass(transform, args, dialect, self._project),
        )
        first = [extensions.named_pass(name, extension.dialect) for name in _names(after)]
        checking.paths_by_install([], _names(paths))
        for path in _names(paths):
            if dialect_of(path) != extension.dialect or not named(path).takes_spec:
                raise BadInput(f"no {extension.dialect} pass runs on the way to {path}")
        if isinstance(case, Case) if must_fire is None else must_fire:
            self._must_fire = True
        for variant in _compilations(_read(case)):
            self._try(variant, extension, first, _names(paths), tvm)

    def assert_path(
        self, case: CaseLike, runner: object, *, dialect: str = "relax", tvm: str | None = None
    ) -> None:
        """A path of your own gives the right results wherever the dialect's VM does.

        runner: a function, or `"package.module:name"` for one. It takes a module and a target, and returns a
            function from a list of NumPy inputs to a tensor or a tuple of them.
        """
        __tracebackhide__ = True
        extension = self._extension(
            runner, dialect, lambda: extensions.of_path(runner, dialect, self._project)
        )
        for variant in _compilations(_read(case)):
            self._try(variant, extension, [], [], tvm)

    def assert_agrees(
        self, case: CaseLike, *, paths: Sequence[str] | None = None, tvm: str | None = None
    ) -> None:
        """TVM's own paths agree with the reference, known bugs apart. A case file is run whole."""
        __tracebackhide__ = True
        generated, case = isinstance(case, Case), _read(case)
        key = repr((case.digest, paths, tvm))
        if key in self._failures:
            raise self._failures[key].with_traceback(None)
        chosen = [self._install(name) for name in self._install_names(tvm) or _usual_installs()]
        where = checking.paths_by_install(
            [install for install, _ in chosen], _names(paths) or self._settings.get("path")
        )
        userspecs.check_spec(case.spec, where)
        events, tally = list[Event](), Tally()
        triager = Triager(self._session, {install.name: bugs for install, bugs in chosen}, events.append)
        route: Route = "fast" if generated else "stock"
        for variant in _compilations(case):
            checking.check_program(triager, tally, where, variant, route, trim=generated, avoid=generated)
        findings = [event for event in events if isinstance(event, Finding)]
        self._known_met += [f"{f.known or f.title} on {f.tvm}" for f in findings if f.is_old]
        if new := next((finding for finding in findings if not finding.is_old), None):
            self._counts["failed"] += 1
            reduced = reduced_case(new)
            self._failures[key] = failure("TVM gets this wrong", reduced, new, self._out / new.id)
            raise self._failures[key].with_traceback(None)
        agreed = any(row["compared"] > row["failed"] for row in tally.paths().values())
        if agreed:
            self._counts["compared"] += 1
        else:
            self._counts["known" if findings else "left out"] += 1

    def _try(
        self, case: Case, extension: Extension, first: Sequence[Pass], paths: Sequence[str], name: str | None
    ) -> None:
        __tracebackhide__ = True
        for tvm, bugs in self._installs_with(extension.dialect, name):
            for path in paths or [vm_of(extension.dialect)]:
                key = repr((extension, first, path, tvm.name))
                if key not in self._trials:
                    userspecs.check_spec(Spec((*first, *filter(None, [extension.built_in]))), {tvm: [path]})
                    trial = Trial(self._session, tvm, bugs, extension, path, first)
                    trial.load()
                    self._trials[key] = trial
                # Hypothesis runs a failing example once more, and insists on the same answer.
                if (again := key + case.digest) not in self._failures:
                    result = self._trials[key].check(case)
                    self._counts["failed" if isinstance(result, Shown) else result] += 1
                    if not extension.own_path and result not in ("unchanged", "left out"):
                        self._fired = True
                    if not isinstance(result, Shown):
                        continue
                    verb = "fails on" if extension.own_path else "breaks"
                    folder = self._out / f"{extension.name}-{result.finding.id}"
                    self._failures[again] = failure(
                        f"{extension.name} {verb} a program",
                        result.case,
                        result.finding,
                        folder,
                        result.after,
                    )
                raise self._failures[again].with_traceback(None)

    def _extension(self, thing: object, options: str, find: Callable[[], Extension]) -> Extension:
        """Finding an object's home is slow. The object is kept, so that its id stays its own."""
        key = thing if isinstance(thing, str) else id(thing), options
        if key not in self._extensions:
            self._extensions[key] = thing, find()
        return self._extensions[key][1]

    def _install_names(self, name: str | None) -> list[str]:
        return [name] if name else self._settings.get("tvm", [])

    def _install(self, name: str) -> tuple[ProbedInstall, list[KnownBug]]:
        if name not in self._installs:
            tvm = probing.probe(installs.find(name))
            listed = [] if self._settings.get("no-known") else known.load(self._settings.get("known", ()))
            self._installs[name] = (
                tvm,
                presence.present(self._session, tvm, listed, lambda note: print(visible(note))),
            )
        return self._installs[name]

    def _installs_with(self, dialect: str, name: str | None) -> list[tuple[ProbedInstall, list[KnownBug]]]:
        """Unless others are asked for, only the first that has the dialect: code is written for one TVM."""
        asked = self._install_names(name)
        able = []
        for candidate in asked or _usual_installs():
            if vm_of(dialect) in self._install(candidate)[0].paths:
                able.append(self._install(candidate))
                if not asked:
                    break
        if not able:
            raise HarnessError(f"no chosen install has Relay; {installs.how_to_get_relay('--difftest-tvm')}")
        return able

    def _begin(self) -> None:
        """Start a test. A fresh process keeps what one test's code registers in TVM from the next."""
        self._counts: Counter[str] = Counter()
        self._must_fire = self._fired = False
        self._known_met: list[str] = []
        self._trials: dict[str, Trial] = {}
        self._failures: dict[str, Failure] = {}
        self._extensions: dict[tuple[object, str], tuple[object, Extension]] = {}
        for tvm, _ in self._installs.values():
            self._session.worker(tvm).retire()

    def _summary(self) -> str:
        counts = (f"{self._counts[key]} {words}" for key, words in _WORDS.items() if self._counts[key])
        return ", ".join(counts) or "no assertion ran"

    def _conclude(self) -> None:
        """End a test that has not failed."""
        __tracebackhide__ = True
        counts = self._counts
        if counts["unchanged"] and self._must_fire and not self._fired:
            raise AssertionError(f"the pass never fired: {self._summary()}. {_HOW_TO_FIRE}")
        if counts["compared"] or counts["failed"]:
            return
        if counts.keys() != {"unchanged"} and counts.keys() != {"unchanged", "left out"}:
            raise AssertionError(f"nothing was compared: {self._summary()}")
        warnings.warn(Untested(f"the pass changed no module: {self._summary()}"), stacklevel=1)

    def _close(self) -> None:
        self._session.close()


def _names(names: Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _usual_installs() -> list[str]:
    return [install.name for install in installs.select(None)]

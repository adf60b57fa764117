"""Tells the failures that an own build has from TVM apart from those that its changes brought."""

from __future__ import annotations

from functools import cache, partial

from difftest.bugs import presence
from difftest.bugs.known import KnownBug
from difftest.ir.stages import Stage
from difftest.oracle.verdicts import Verdict
from difftest.runner import probing
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.subjects.subject import Subject
from difftest.triage import confirmation, likeness


class Inheritance:
    """Asks the pinned release that is nearest to an own build."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._release_near = cache(probing.nearest_release)

    def is_inherited(
        self,
        tvm: ProbedInstall,
        subject: Subject,
        failure: Verdict,
        route: Route,
        bug: KnownBug | None = None,
    ) -> bool | None:
        """Whether the release fails in the same way. None if there is none to ask, or it cannot run the subject.

        With `bug`, an error may be worded otherwise, so long as the bug's matcher takes both wordings.
        """
        release = self._release_near(tvm) if subject.tests_tvm else None
        if release is None or failure.path not in release.paths:
            return None
        if failure.status.startswith("wrong") and not failure.results:
            # A failure that waited in a campaign's folder has lost its tensors.
            again = confirmation.rerun(self._session, tvm, subject, failure, route)
            failure = again if again.failed else failure
        ask = partial(confirmation.rerun, self._session, release, subject, failure)
        theirs = ask(route)
        if theirs.status in likeness.MAY_STRAY and (bug is None or bug.matcher.may_corrupt_memory):
            self._session.worker(release).retire()
        cannot_read = theirs.stage == Stage.CONSTRUCT and failure.stage != Stage.CONSTRUCT
        if theirs.status == "unsupported" or cannot_read:
            return None
        is_reworded = bug and bug.matcher.message and theirs.status == failure.status == "error"
        if bug and is_reworded and theirs.stage == failure.stage and bug.matcher.fits_failure(theirs):
            return True
        return likeness.shares(subject.case, failure, theirs, route, ask)

    def release_fails(self, tvm: ProbedInstall, subject: Subject, failure: Verdict, route: Route) -> bool:
        """Whether the release fails on that path in any way."""
        release = self._release_near(tvm)
        if release is None:
            return False
        theirs = confirmation.rerun(self._session, release, subject, failure, route)
        if theirs.status in likeness.MAY_STRAY:
            self._session.worker(release).retire()
        return theirs.failed

    def release_has(self, tvm: ProbedInstall, bug: KnownBug) -> bool:
        """A bug that the user promoted from their own build lists its version too, so the list cannot tell."""
        release = self._release_near(tvm)
        if release is None or not set(bug.matcher.paths) & set(release.paths):
            return False
        return presence.reproduces(self._session, release, bug)

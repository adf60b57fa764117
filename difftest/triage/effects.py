"""Holds a wrong value against what a known bug is stated to do to it."""

from __future__ import annotations

from difftest.bugs import effects
from difftest.bugs.matchers import Matcher
from difftest.edit import edits
from difftest.oracle import precision
from difftest.oracle.verdicts import Verdict
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.subjects.subject import Subject


def _returning_culprits(subject: Subject, matcher: Matcher) -> Subject | None:
    """Later ops turn a wrong value into any other, so it has to be seen where it is made."""
    case, culprits = subject.case, matcher.culprits(subject.case)
    names = [binding.name for binding in case.program.main.bindings if binding.name in culprits]
    if not names or len(names) < len(culprits):
        return None  # What is inside a block cannot be an output.
    if names == edits.outputs(case.program.main):
        return subject
    return subject.up_to(names)


def rules_out(
    session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict, route: Route, matcher: Matcher
) -> bool:
    """Whether the first culprit that is wrong is wrong in another way than the matcher's `gives` says."""
    if not matcher.gives or failure.status != "wrong-value":
        return False
    probe = _returning_culprits(subject, matcher)
    if probe is None:
        return False
    if probe is not subject or not failure.results:
        (failure,) = probe.check(session, tvm, [failure.path], route)
    if failure.status != "wrong-value" or not (failure.results and failure.place):
        return False
    inputs, tensor = failure.place
    expected = precision.expected(probe.case)[inputs][tensor]
    return not effects.account_for(matcher.gives, failure.results[inputs][tensor], expected)

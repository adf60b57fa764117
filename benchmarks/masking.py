"""Plants a gross fault behind each known bug that has triggers, and counts those that `difftest run` calls new.

The fault is in the entry's own op, pass, converter, importer or parser, and has the entry's own symptom where it can.
The entry's reproducer is checked and triaged as `run` does it, up to the point where a reduction would begin.

    python benchmarks/masking.py [NAME...]    # By default, every entry.
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from difftest.bugs import known, presence
from difftest.catalog import paths
from difftest.runner import installs, probing
from difftest.runner.installs import Install
from difftest.runner.session import Session
from difftest.subjects.programs import ProgramSubject
from difftest.triage.inheritance import Inheritance
from difftest.triage.triager import Triager

PLANTED = Path(__file__).parent.parent / "tests" / "planted"


def faults_for(bug, path, stage):
    """The places to try, nearest to the bug first. TVM may fail, or the path may end, before it gets to one."""
    record, matcher, symptom = paths.named(path), bug.matcher, bug.matcher.symptoms[0]
    if record.in_torch:
        yield f"converter any {symptom}"
    if record.kind is paths.Kind.IMPORTER:
        yield f"importer any {symptom}"
    for step in reversed(bug.case.spec.passes):
        if step.name in matcher.passes and step.dialect == "relax":
            yield f"pass {step.name} {symptom}"
    calls = bug.case.program.tensor_ops()[::-1]
    calls.sort(key=lambda binding: binding.name not in matcher.culprits(bug.case))
    for binding in calls:
        yield f"op {binding.op} {symptom}"
    if path == "relax.text":
        yield f"parser any {symptom}"
    for binding in calls:
        yield f"call {binding.op} {'crash' if symptom == 'crash' else 'error'}"
    # The program has no op, and the bug is in a pass that its spec does not name.
    yield f"pass {stage} {symptom}"
    yield f"build any {symptom}"


def is_new(session, tvm, bugs, bug, path):
    new, subject = [], ProgramSubject(bug.case)

    def defer(tvm, subject, failures, route):
        if not Inheritance(session).is_inherited(tvm, subject, failures[0], route):
            new.append(failures)

    triager = Triager(session, {tvm.name: bugs}, lambda _: None, defer=defer)
    triager.made = {f"known/{other.name}" for other in bugs}
    session.worker(tvm).retire()
    # A round trip that fails compares no values. `run` has the VM beside it, which does.
    is_round_trip = paths.named(path).kind is paths.Kind.ROUND_TRIP
    chosen = ["relax.vm", path] if is_round_trip else [path]
    triager.explain(tvm, subject, subject.check(session, tvm, chosen, "stock"), "stock")
    return bool(new)


def main(names):
    folder, counts = Path(tempfile.mkdtemp()), Counter()
    switch, log = folder / "switch", folder / "log"
    switch.touch()
    os.environ["DIFFTEST_HOME"] = str(folder)
    env = {"PYTHONPATH": str(PLANTED), "PLANTED_SWITCH": str(switch), "PLANTED_LOG": str(log)}
    installs.save(Install("own", sys.executable, env))
    tvm = probing.probe(installs.find("own"))
    bugs = presence.candidates(tvm, known.load())
    with Session() as session:
        for bug in bugs:
            if not bug.matcher.triggers or "timeout" in bug.matcher.symptoms or presence.cannot_try(tvm, bug):
                continue
            if names and bug.name not in names:
                continue
            path = presence.path_for(tvm, bug)
            switch.write_text("")
            clean = "red with no fault" if is_new(session, tvm, bugs, bug, path) else "green with no fault"
            result, fault = "no fault strikes", ""
            (failure,) = session.check(tvm, bug.case, [path], "stock")
            for fault in faults_for(bug, path, failure.stage or "none"):
                switch.write_text(fault)
                log.write_text("")
                caught = is_new(session, tvm, bugs, bug, path)
                if log.read_text():
                    result = f"caught in {fault.split()[0]}" if caught else "hidden"
                    break
            counts.update([result, clean])
            if clean.startswith("red") or not result.startswith("caught"):
                print(f"{bug.name}: {fault}: {result}, {clean}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main(sys.argv[1:])

"""Plants a gross fault behind each known bug that has triggers, and counts those that `difftest run` calls new.

The fault is in the entry's own op, pass, converter or importer, and has the entry's own symptom. The entry's reproducer
is checked and triaged as `run` does it, up to the point where a reduction would begin.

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


def fault_for(bug, path):
    record, matcher, symptom = paths.named(path), bug.matcher, bug.matcher.symptoms[0]
    if record.in_torch:
        return f"converter any {symptom}"
    if record.kind is paths.Kind.IMPORTER:
        return f"importer any {symptom}"
    if own := [
        step.name for step in bug.case.spec.passes if step.name in matcher.passes and step.dialect == "relax"
    ]:
        return f"pass {own[-1]} {symptom}"
    calls = [
        binding for binding in bug.case.program.tensor_ops() if binding.name in matcher.culprits(bug.case)
    ]
    calls = calls or bug.case.program.tensor_ops()
    return f"op {calls[-1].op} {symptom}" if calls else ""


def is_new(session, tvm, bugs, bug, path):
    new, subject = [], ProgramSubject(bug.case)

    def defer(tvm, subject, failures, route):
        if not Inheritance(session).is_inherited(tvm, subject, failures[0], route):
            new.append(failures)

    triager = Triager(session, {tvm.name: bugs}, lambda _: None, defer=defer)
    triager.made = {f"known/{other.name}" for other in bugs}
    session.worker(tvm).retire()
    triager.explain(tvm, subject, subject.check(session, tvm, [path], "stock"), "stock")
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
            path, results = presence.path_for(tvm, bug), []
            for fault in ("", fault_for(bug, path)):
                switch.write_text(fault)
                log.write_text("")
                results.append(is_new(session, tvm, bugs, bug, path))
            result = "caught" if results[1] else "hidden" if log.read_text() else "TVM fails before the fault"
            counts.update([result, "red with no fault" if results[0] else "green with no fault"])
            if results[0] or result != "caught":
                print(f"{bug.name}: {fault}: {result}{', and red with no fault' if results[0] else ''}")
    print(dict(counts))


if __name__ == "__main__":
    main(sys.argv[1:])

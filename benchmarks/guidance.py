"""Guided against unguided search, on the planted faults, at equal CPU time.

    python benchmarks/guidance.py [CPU_SECONDS] [SEED...]

Both arms check programs as `difftest fuzz` does, on every path, and reduce nothing, since a reduction costs both
the same. A fault counts once it has struck in a program that then shows a failure which no known bug explains.

The guided arm, in `guided/`, is no part of difftest, and would have to win here first.
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from guided.mutation import mutant
from guided.novelty import Guide, sights

from difftest.bugs import known, presence
from difftest.campaign import usage
from difftest.campaign.plan import Plan
from difftest.campaign.tasks import Check, Memory, TaskRunner
from difftest.catalog.paths import taking_programs
from difftest.ops.registry import OPS
from difftest.runner import installs, probing
from difftest.runner.installs import Install
from difftest.runner.session import Session

PLANTED = Path(__file__).resolve().parent.parent / "tests" / "planted"
MUTANTS = 12  # In each batch.


def search(task_runner: TaskRunner, guide: Guide | None) -> Iterator[bool]:
    """For each program checked, whether it failed."""
    plan = task_runner.plan
    memory = Memory(made=frozenset(f"known/{bug.name}" for bugs in plan.known.values() for bug in bugs))
    for index in count():
        cases, key = plan.batch(index), f"{plan.seed}/{index}"
        if guide:
            cases += filter(
                None, (mutant(p, f"{key}/{i}") for i, p in enumerate(guide.parents(key, MUTANTS)))
            )
        shown = [sights(case) for case in cases] if guide else []
        for position in guide.choose(cases, shown) if guide else range(len(cases)):
            done = task_runner.run(Check(index, position, cases[position], memory))
            if guide:
                errors = (failure.verdicts[0].signature for failure, _ in done.failures)
                guide.observe(
                    cases[position], shown[position], [*done.tally.counts["passes_changed"], *errors]
                )
            yield bool(done.failures)


def arm(task_runner: TaskRunner, guide: Guide | None, log: Path, seconds: float) -> tuple[int, set[str]]:
    start, found = usage.measure().cpu_seconds, set[str]()
    log.write_text("")
    for programs, failed in enumerate(search(task_runner, guide), 1):
        found.update(log.read_text().split() if failed else ())
        log.write_text("")
        if programs % 5 == 0 and usage.measure().cpu_seconds > start + seconds:
            break
    return programs, found


def main() -> None:
    sys.path.insert(0, str(PLANTED))
    from faults import SEARCHED_FOR  # type: ignore[import-not-found]

    seconds, *seeds = map(int, sys.argv[1:] or (120, 1, 2, 3, 4, 5))
    with tempfile.TemporaryDirectory(prefix="guidance-") as work, Session() as session:
        os.environ["DIFFTEST_HOME"], log = work, Path(work, "struck")
        env = {"PYTHONPATH": str(PLANTED), "PLANTED_FAULTS": " ".join(SEARCHED_FOR), "PLANTED_LOG": str(log)}
        installs.save(Install("planted", sys.executable, env))
        tvm = probing.probe(installs.find("planted"))
        bugs = {tvm.name: presence.candidates(tvm, known.load())}
        session.run_script(tvm, "")  # TVM starts before the clock does.
        for seed in seeds:
            task_runner = TaskRunner(Plan(seed, {tvm: taking_programs(tvm.paths)}, tuple(OPS), bugs), session)
            for name, guide in (("unguided", None), ("guided", Guide())):
                programs, found = arm(task_runner, guide, log, seconds)
                print(
                    f"seed {seed} {name:9}{len(found):3} of {len(SEARCHED_FOR)} in {programs} programs:",
                    end=" ",
                )
                print(*sorted(found), flush=True)


if __name__ == "__main__":
    main()

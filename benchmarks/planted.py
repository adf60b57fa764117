"""Plants faults in real TVM, starts a default fuzzing run that knows nothing of them, and times each find.

    python benchmarks/planted.py [SEED] [MINUTES] [FUZZ OPTION...]

All the faults of tests/planted/faults.py are in one install, and the run has one job. A fault counts as
found if some finding's repro script sets off that fault and no other, and passes on clean TVM.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from difftest.campaign.results import Results
from difftest.runner import installs, profiles
from difftest.runner.installs import Install
from difftest.runner.session import Session

PLANTED = Path(__file__).resolve().parent.parent / "tests" / "planted"
MINUTES = 20

sys.path.insert(0, str(PLANTED))
from faults import SEARCHED_FOR, SERIALIZER_FAULTS  # noqa: E402


def search(
    seed: int, minutes: float, *options: str, watch: Callable = lambda run, out: None
) -> dict[str, float]:
    """The CPU-seconds after which each fault was reported. `watch` is given the running process and its folder."""
    work = Path(tempfile.mkdtemp(prefix="planted-"))
    log, out, usual_home = work / "struck", work / "out", str(installs.home())
    os.environ["DIFFTEST_HOME"] = str(work / "home")
    try:
        env = {"PYTHONPATH": str(PLANTED), "PLANTED_FAULTS": " ".join(SEARCHED_FOR), "PLANTED_LOG": str(log)}
        installs.save(Install("planted", sys.executable, env))
        difftest = [sys.executable, "-m", "difftest"]
        # The self-checks and the probing of known bugs are done once for an install, before the clock starts.
        subprocess.run(
            [*difftest, "known", "--tvm", "planted", "--tvm", "default"], check=True, capture_output=True
        )
        start = time.time()
        fuzz = [
            "fuzz",
            "--tvm",
            "planted",
            "--time",
            f"{minutes}m",
            "--jobs",
            "1",
            "--seed",
            str(seed),
            *options,
        ]
        with subprocess.Popen(
            [*difftest, *fuzz, "--out", out], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as run:
            watch(run, out)
        planted, clean = (profiles.profile(installs.find(name)) for name in ("planted", "default"))
    finally:
        os.environ["DIFFTEST_HOME"] = usual_home
    results = Results(out)
    results.load()
    clock = [[point[key] for point in results.timeline] for key in ("seconds", "cpu_seconds")]
    found: dict[str, float] = {}
    with Session() as session:
        for finding in results.new_findings():
            repro = out / finding.folder / "repro.py"
            log.write_text("")
            failed = session.ask(planted, kind="script", code=repro.read_text()).ending
            struck = set(log.read_text().split())
            if (
                not failed
                or len(struck) != 1
                or session.ask(clean, kind="script", code=repro.read_text()).ending
            ):
                continue
            fault = struck.pop()
            # A planted kernel can also upset a serializer, which does not count as finding its fault.
            if (finding.paths[0] == "relax.vm") != (fault in SERIALIZER_FAULTS):
                found[fault] = min(found.get(fault, np.inf), np.interp(repro.stat().st_mtime - start, *clock))
    totals = results.tally.totals
    print(
        f"{' '.join(options) or 'default'}: {len(found)} of {len(SEARCHED_FOR)} found in {totals['programs']} programs "
        f"and {totals['cpu_seconds']:.0f} CPU-seconds; results in {out}"
    )
    return found


def show(*runs: dict[str, float]) -> None:
    for fault in sorted(SEARCHED_FOR, key=lambda name: runs[0].get(name, np.inf)):
        print(f"  {fault:26}", *(f"{run[fault]:10.0f}" if fault in run else " not found" for run in runs))


if __name__ == "__main__":
    arguments = sys.argv[1:]
    show(
        search(
            int(arguments[0]) if arguments else 0,
            float(arguments[1]) if arguments[1:] else MINUTES,
            *arguments[2:],
        )
    )

"""Plants faults in real TVM, starts a default fuzzing run that knows nothing of them, and times each find.

    python benchmarks/planted.py [SEED] [FUZZ OPTION...]

All the faults of tests/planted/faults.py are in one install, and the run gets ten CPU-minutes. A fault
counts as found if some finding's repro script sets off that fault and no other, and passes on clean TVM.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from difftest.runner import installs, profiles
from difftest.runner.installs import Install
from difftest.runner.session import Session

PLANTED = Path(__file__).resolve().parent.parent / "tests" / "planted"
JOBS, CPU_SECONDS = 2, 600


def main() -> None:
    sys.path.insert(0, str(PLANTED))
    from faults import SEARCHED_FOR, SERIALIZER_FAULTS  # type: ignore[import-not-found]

    work = Path(tempfile.mkdtemp(prefix="planted-"))
    os.environ["DIFFTEST_HOME"], log = str(work / "home"), work / "struck"
    env = {"PYTHONPATH": str(PLANTED), "PLANTED_FAULTS": " ".join(SEARCHED_FOR), "PLANTED_LOG": str(log)}
    installs.save(Install("planted", sys.executable, env))
    difftest = [sys.executable, "-m", "difftest"]
    # The self-checks and the probing of known bugs are done once for an install, before the clock starts.
    subprocess.run(
        [*difftest, "known", "--tvm", "planted", "--tvm", "default"], check=True, stdout=subprocess.DEVNULL
    )
    start, (seed, *more) = time.time(), sys.argv[1:] or ["0"]
    fuzz = [
        "fuzz",
        "--tvm",
        "planted",
        "--time",
        f"{CPU_SECONDS // JOBS}",
        "--jobs",
        str(JOBS),
        "--seed",
        seed,
        *more,
    ]
    summary = json.loads(
        subprocess.run([*difftest, *fuzz, "--out", work / "out", "--json"], stdout=subprocess.PIPE).stdout
    )

    found: dict[str, float] = {}
    planted, clean = (profiles.profile(installs.find(name)) for name in ("planted", "default"))
    with Session() as session:
        for finding in (finding for finding in summary["findings"] if not finding["known"]):
            repro = work / "out" / finding["repro"]
            log.write_text("")
            failed = session.ask(planted, kind="script", code=repro.read_text()).ending
            struck = set(log.read_text().split())
            if (
                failed
                and len(struck) == 1
                and not session.ask(clean, kind="script", code=repro.read_text()).ending
            ):
                fault = struck.pop()
                # A planted kernel can also upset a serializer, which does not count as finding its fault.
                if (finding["paths"][0] == "relax.vm") == (fault in SERIALIZER_FAULTS):
                    continue
                found[fault] = min(found.get(fault, 1e9), (repro.stat().st_mtime - start) * JOBS)
    for fault in sorted(SEARCHED_FOR, key=lambda name: found.get(name, 1e9)):
        print(f"{fault:28}{f'{found[fault]:6.0f} CPU-seconds' if fault in found else '  not found'}")
    print(
        f"{len(found)} of {len(SEARCHED_FOR)} found in {summary['programs']} programs; results in {work / 'out'}"
    )


if __name__ == "__main__":
    main()

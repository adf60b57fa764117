"""Plants faults in real TVM, starts a default fuzzing run that knows nothing of them, and times each find.

    python benchmarks/planted.py [SEED...] [--minutes 20] [--without-shortcuts]

All the faults of tests/planted/faults.py are in one install. For each seed, one job runs until it has found them all.
A fault counts as found if some finding's repro script sets off that fault and no other, and passes on clean TVM.
"""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from difftest.campaign.results import Results
from difftest.runner import installs, probing
from difftest.runner.installs import Install
from difftest.runner.session import Session
from difftest.triage.findings import Finding

PLANTED = Path(__file__).resolve().parent.parent / "tests" / "planted"
DIFFTEST = [sys.executable, "-m", "difftest"]

sys.path.insert(0, str(PLANTED))
from faults import SEARCHED_FOR, SERIALIZER_FAULTS  # noqa: E402


@contextmanager
def interruptible(command: list) -> Iterator[subprocess.Popen]:
    """A run that is ended as with Ctrl-C, which a shell's background job would ignore."""
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        try:
            yield run
        finally:
            run.send_signal(signal.SIGINT)


class Judge:
    """Says which fault a finding shows. Its install has a log of its own, so the run does not write to it."""

    def __init__(self, session: Session, planted: Install, log: Path) -> None:
        self.session, self.log = session, log
        logging = Install("logging", planted.python, {**planted.env, "PLANTED_LOG": str(log)})
        self.planted, self.clean = map(probing.probe, (logging, installs.find("default")))

    def fault(self, folder: Path) -> str | None:
        script = (folder / "repro.py").read_text()
        self.log.write_text("")
        failed = self.session.run_script(self.planted, script)
        struck = set(self.log.read_text().split())
        if not failed or len(struck) != 1 or self.session.run_script(self.clean, script):
            return None
        # A planted kernel can also upset a serializer, which does not count as finding its fault.
        (fault,), on_vm = struck, Finding.load(folder).paths[0] == "relax.vm"
        return fault if on_vm != (fault in SERIALIZER_FAULTS) else None


def search(judge: Judge, out: Path, cpu_seconds: float, *options: str) -> dict[str, float]:
    """The CPU-seconds after which each fault was reported."""
    fuzz = ["fuzz", "--tvm", "planted", "--time", "10h", "--jobs", "1", "--out", out, *options]
    shown: dict[Path, str | None] = {}
    start, spent = time.time(), 0.0
    with interruptible([*DIFFTEST, *fuzz]) as run:
        while run.poll() is None and spent < cpu_seconds and set(SEARCHED_FOR) - set(shown.values()):
            time.sleep(10)
            shown |= {new: judge.fault(new) for new in out.glob("findings/[!.]*") if new not in shown}
            spent = Results(out).load().timeline[-1]["cpu_seconds"] if shown else 0
    results, found = Results(out).load(), dict[str, float]()
    clock = [[point[key] for point in results.timeline] for key in ("seconds", "cpu_seconds")]
    for folder, fault in shown.items():
        if fault:
            seconds = np.interp((folder / "repro.py").stat().st_mtime - start, *clock)
            found[fault] = min(found.get(fault, np.inf), seconds)
    print(
        f"  {out}: {len(found)} of {len(SEARCHED_FOR)} found in {results.tally.totals['programs']} programs "
        f"and {clock[1][-1]:.0f} CPU-seconds",
        flush=True,
    )
    return found


def measure(seeds: Sequence[int], minutes: float = 20, without_shortcuts: bool = False) -> None:
    work, usual_home = Path(tempfile.mkdtemp(prefix="planted-")), str(installs.home())
    os.environ["DIFFTEST_HOME"] = str(work / "home")
    runs, lasts = {}, []
    try:
        env = {"PYTHONPATH": str(PLANTED), "PLANTED_FAULTS": " ".join(SEARCHED_FOR)}
        installs.save(planted := Install("planted", sys.executable, env))
        # The self-checks and the probing of known bugs are done once for an install, before the clock starts.
        subprocess.run([*DIFFTEST, "known", "--tvm", "planted"], check=True, capture_output=True)
        with Session() as session:
            judge = Judge(session, planted, work / "struck")
            for seed in map(str, seeds):
                found = runs[f"seed {seed}"] = search(judge, work / seed, minutes * 60, "--seed", seed)
                lasts.append(max(found.get(fault, np.inf) for fault in SEARCHED_FOR))
                if without_shortcuts:
                    options = "--seed", seed, "--no-shortcuts"
                    runs[f"{seed} stock"] = search(
                        judge, work / f"{seed}-stock", max(found.values()), *options
                    )
    finally:
        os.environ["DIFFTEST_HOME"] = usual_home
    print(f"  {'CPU-seconds until found':26}", *(f"{name:>10}" for name in runs))
    for fault in SEARCHED_FOR:
        times = (f"{run[fault]:10.0f}" if fault in run else " not found" for run in runs.values())
        print(f"  {fault:26}", *times)
    print(f"  until the last: {', '.join(f'{last:.0f}' for last in lasts)}; median {np.median(lasts):.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("seeds", nargs="*", type=int, default=[0], metavar="SEED")
    parser.add_argument("--minutes", type=float, default=20, help="of CPU time for each seed, at most")
    parser.add_argument(
        "--without-shortcuts",
        action="store_true",
        help="give each seed as much time again, with stock builds",
    )
    measure(**vars(parser.parse_args()))

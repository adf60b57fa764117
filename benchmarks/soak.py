"""Runs the nightly profile while its jobs and workers are killed and stopped at random, and then checks what is left.

    python benchmarks/soak.py OUT [--time 2h] [--seed N] [--jobs N] [--every SECONDS]

It exits 1 if a finding was lost, a process or a scratch file was left, or difftest itself failed.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import psutil

DIFFTEST = [sys.executable, "-m", "difftest"]
MARKER = "DIFFTEST_SOAK"  # In the environment of every process of the run, so that an orphan can be found.
SAMPLE_SECONDS = 5
PERIODS = 6


@dataclass(frozen=True)
class Sample:
    seconds: float
    programs: int
    cpu_seconds: float
    memory_mib: float


@dataclass
class Record:
    samples: list[Sample] = field(default_factory=list)
    harms: Counter[str] = field(default_factory=Counter)
    findings: set[str] = field(default_factory=set)


def findings_in(campaign: Path) -> set[str]:
    """A folder whose name starts with a dot is still being written."""
    return {file.parent.name for file in campaign.glob("findings/[!.]*/finding.json")}


def memory_mib(run: psutil.Process) -> float:
    """The proportional set size, which counts a shared page once."""
    total = 0
    for process in (run, *run.children(recursive=True)):
        with contextlib.suppress(psutil.Error):  # It may end at any moment.
            total += process.memory_full_info().pss
    return total / 2**20


def harm_one(run: psutil.Process, rng: random.Random, record: Record) -> None:
    """Any process below the main one: a job, a worker's server or child, a compiler or an emulator."""
    with contextlib.suppress(psutil.Error, IndexError):
        victim = rng.choice(run.children(recursive=True))
        harm = rng.choice([signal.SIGKILL, signal.SIGSTOP])
        victim.send_signal(harm)
        record.harms[harm.name] += 1


def watch(run: psutil.Popen, campaign: Path, every: float, rng: random.Random) -> Record:
    record, start = Record(), time.monotonic()
    while run.poll() is None:
        time.sleep(SAMPLE_SECONDS)
        record.findings |= findings_in(campaign)
        with contextlib.suppress(psutil.Error, OSError, KeyError):  # It has ended, or has saved nothing yet.
            totals = json.loads((campaign / "campaign.json").read_text())["counts"]["totals"]
            seconds = time.monotonic() - start
            record.samples.append(Sample(seconds, totals["programs"], totals["cpu_seconds"], memory_mib(run)))
        if rng.random() < SAMPLE_SECONDS / every:
            harm_one(run, rng, record)
    return record


def print_periods(samples: list[Sample]) -> None:
    for number in range(PERIODS):
        period = samples[len(samples) * number // PERIODS : len(samples) * (number + 1) // PERIODS]
        first, last, memory = period[0], period[-1], [sample.memory_mib for sample in period]
        programs, cpu_seconds = last.programs - first.programs, last.cpu_seconds - first.cpu_seconds
        print(
            f"  to minute {last.seconds / 60:.0f}: {programs} cases in {cpu_seconds:.0f} CPU-seconds, "
            f"{programs / cpu_seconds:.2f} each; median {statistics.median(memory):.0f} MiB, most {max(memory):.0f}"
        )


def orphans(mark: str) -> list[list[str]]:
    time.sleep(SAMPLE_SECONDS)
    left = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(MARKER) == mark:
                left.append(process.cmdline())
    return left


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--time", default="2h")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", default="1")
    parser.add_argument("--every", type=float, default=45, help="mean seconds from one signal to the next")
    options = parser.parse_args()
    out = options.out.absolute()
    campaign, scratch = out / "campaign", out / "scratch"
    scratch.mkdir(parents=True)

    command = [*DIFFTEST, "fuzz", "--profile", "nightly", "--json", "--out", str(campaign)]
    command += ["--time", options.time, "--seed", str(options.seed), "--jobs", options.jobs]
    environment = os.environ | {MARKER: str(out), "TMPDIR": str(scratch)}
    with open(out / "summary.json", "w") as summary, open(out / "log", "w") as log:
        run = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=summary, stderr=log, env=environment)
        record = watch(run, campaign, options.every, random.Random(options.seed))

    print(f"Exit code {run.returncode}, after {dict(record.harms)}")
    print_periods(record.samples)
    reported = {finding["id"] for finding in json.loads((out / "summary.json").read_text())["findings"]}
    problems = {
        "findings lost": sorted(record.findings - (reported & findings_in(campaign))),
        "faults of difftest": [file.name for file in campaign.glob("harness_errors/*")],
        "processes left": orphans(str(out)),
        # torch keeps a cache of its own there.
        "scratch files left": [file.name for file in scratch.glob("difftest*")],
    }
    print(f"{len(record.findings)} findings were seen while it ran")
    for name, found in problems.items():
        print(f"{name}: {found or 'none'}")
    return int(any(problems.values()))


if __name__ == "__main__":
    sys.exit(main())

"""Measures speed and memory. Every ratio compares runs made by this one command, on the same programs.

    python benchmarks/speed.py [--seed N] [PART...]

The parts are relax, relay, size, start, jobs and faults. On a slow core, the last takes 45 minutes,
and the others 45 together. `relay` installs NNSmith into an environment of its own. Only `start` and `jobs` need a
quiet machine.
"""

from __future__ import annotations

import argparse
import contextlib
import gc
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import peer
import planted
import psutil

from difftest.bugs import known, presence
from difftest.campaign.checking import check_program
from difftest.campaign.plan import Plan
from difftest.campaign.results import Results
from difftest.campaign.tally import Tally
from difftest.catalog.paths import taking_programs
from difftest.generate.cases import build_case
from difftest.ir.spec import Spec
from difftest.ops.registry import OPS, calls
from difftest.runner import installs, probing
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.triage.triager import Triager

SEED, STARTS = 0, 5
# Of eight batches, one avoids no known bug. A turn is counted in programs.
BATCHES, TURN = 8, 12
SIZES, SIZE_TURNS = (10, 100), 30
FUZZ = [sys.executable, "-m", "difftest", "fuzz", "--json"]


class Screener(Triager):
    """Explaining a failure costs the same on any route, so it is left out."""

    def explain(self, *_: object) -> None:
        pass


def tree(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def cpu(process: psutil.Process) -> float:
    """Of the process and its descendants, living or ended."""
    return sum(sum(member.cpu_times()[:4]) for member in tree(process))


@dataclass
class Rate:
    programs: int = 0
    ops: int = 0
    seconds: float = 0
    harness: float = 0

    def __str__(self) -> str:
        size = self.ops / self.programs
        return f"{self.speed:.2f} programs per CPU-second ({self.programs} programs of {size:.1f} ops)"

    @property
    def speed(self) -> float:
        return self.programs / self.seconds


def screen(tvm: ProbedInstall, paths: Sequence[str], shortcuts: bool, rate: Rate) -> Iterator[None]:
    """Generate and check whole batches as `fuzz` does, once the imports and three other programs are done.

    It pauses after every few programs, and what happens meanwhile is not counted.
    """

    @contextlib.contextmanager
    def timed() -> Iterator[None]:
        start, own = cpu(psutil.Process()), time.process_time()
        yield
        rate.harness += time.process_time() - own
        rate.seconds += cpu(psutil.Process()) - start

    with Session() as session:
        bugs = {tvm.name: presence.present(session, tvm, known.load(), print)}
        plan = Plan(SEED, {tvm: paths}, tuple(OPS), bugs, shortcuts=shortcuts)
        screener = Screener(session, bugs, print)
        for position, case in enumerate(plan.batch(BATCHES)[:3]):
            plan.check(screener, Tally(), case, BATCHES, position)
        session.run_script(tvm, "")
        for index in range(BATCHES):
            with timed():
                cases = list(enumerate(plan.batch(index)))
            for first in range(0, len(cases), TURN):
                with timed():
                    for position, case in cases[first : first + TURN]:
                        plan.check(screener, Tally(), case, index, position)
                yield
            rate.programs += len(cases)
            rate.ops += sum(len(calls(case.program)) for _, case in cases)


def against_naive(name: str, paths: Sequence[str] | None) -> Rate:
    """The two take turns, so that both meet the same machine. What the reference remembers helps the naive loop."""
    tvm, fast, naive = probing.probe(installs.find(name)), Rate(), Rate()
    paths = paths or taking_programs(tvm.paths)
    loops = screen(tvm, paths, True, fast), screen(tvm, paths, False, naive)
    for _ in zip(*loops, strict=True):
        pass
    print(f"  one stock build for each path: {naive}\n  default: {fast}")
    print(f"  ratio: {fast.speed / naive.speed:.1f}")
    print(f"  generation, reference, comparison and messaging: {fast.harness / fast.seconds:.1%} of CPU time")
    return fast


def relax() -> None:
    print("The Relax paths, on the default install")
    against_naive("default", None)


def relay() -> None:
    print("Relay's graph executor and VM")
    ours = against_naive("0.19", ["relay.graph", "relay.vm"])
    theirs = peer.measure(seconds=100)
    speed = theirs["programs"] / theirs["seconds"]
    print(f"  NNSmith: {speed:.2f} programs per CPU-second ({theirs['programs']} programs of 5 ops)")
    print(f"  ratio: {ours.speed / speed:.1f}")


def size() -> None:
    print("The harness's own time for each op")
    tvm = probing.probe(installs.find("default"))
    with Session() as session:
        screener = Screener(session, {tvm.name: presence.present(session, tvm, known.load(), print)}, print)

        def milliseconds(count: int, turn: int) -> float:
            ops, start = 0, time.process_time()
            for seed in range(100 * turn, 100 * turn + 100 // count):
                case = build_case(random.Random(seed).randrange, min_ops=count, max_ops=count, spec=Spec())
                check_program(
                    screener, Tally(), {tvm: taking_programs(tvm.paths)}, case, "fast", trim=True, avoid=True
                )
                ops += len(calls(case.program))
            return (time.process_time() - start) / ops * 1000

        # The sizes take turns, so that both meet the same machine. The first turn only warms up.
        turns = [[milliseconds(count, turn) for count in SIZES] for turn in range(SIZE_TURNS + 1)][1:]
    for count, times in zip(SIZES, zip(*turns)):
        error = statistics.stdev(times) / SIZE_TURNS**0.5
        print(f"  {count}-op programs: {statistics.mean(times):.2f} ms, with a standard error of {error:.2f}")


def fuzz(*options: object) -> tuple[dict, float]:
    with tempfile.TemporaryDirectory() as out:
        start = time.monotonic()
        done = subprocess.run(
            [*FUZZ, "--seed", str(SEED), "--out", out, *map(str, options)], capture_output=True
        )
        return json.loads(done.stdout), time.monotonic() - start


def has_checked(out: Path) -> bool:
    return any(out.glob("shards/*.gz")) and Results(out).load().tally.totals["programs"] > 0


def start() -> None:
    fuzz("--programs", 1)  # An install's self-check runs once, when it is added or has changed.
    print("From the start of a default run until its first program is checked and saved")
    for seed in range(SEED, SEED + STARTS):
        with tempfile.TemporaryDirectory() as out:
            begun = time.monotonic()
            with planted.interruptible([*FUZZ, "--seed", str(seed), "--out", out]) as run:
                while run.poll() is None and not has_checked(Path(out)):
                    time.sleep(0.1)
                print(f"  seed {seed}: {time.monotonic() - begun:.1f} s")
    begun = time.monotonic()
    subprocess.run([sys.executable, "-c", "import os, tvm.relax; os._exit(0)"], check=True)
    print(f"  importing TVM alone: {time.monotonic() - begun:.1f} s")


def jobs() -> None:
    speeds = []
    for count in (1, 2):
        summary, seconds = fuzz("--tvm", "default", "--time", 90, "--jobs", count)
        speeds.append(summary["programs"] / seconds)
        print(f"{count} jobs: {speeds[-1]:.2f} programs per second")
    print(f"  ratio: {speeds[1] / speeds[0]:.2f}")


def faults() -> None:
    print("Planted faults, with shortcuts and without")
    planted.measure([SEED], without_shortcuts=True)


PARTS = {part.__name__: part for part in (relax, relay, size, start, jobs, faults)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Measures speed and memory.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--seed", type=int, default=SEED)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    SEED = arguments.seed
    gc.set_threshold(50_000)  # As the command line does.
    for part in arguments.parts or PARTS:
        PARTS[part]()
        sys.stdout.flush()

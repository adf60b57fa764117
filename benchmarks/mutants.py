"""Draws fresh small faults into a copy of TVM's Python, and gives the share that difftest finds against CPU time.

    python benchmarks/mutants.py --seed N [--count 20] [--aimed SECONDS] [--blind SECONDS] [--keep DIR]

Aimed: each mutant alone, under `fuzz --changed`. Blind: all at once, under one default run, or with importer mutants
a second run on those paths; then again with only those that were missed.
Give 0 seconds to skip either. The time is that of all processes, from the command's
start. A mutant is found if a new finding's repro script fails with that mutant alone, and passes on clean TVM.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil
from mutation.bench import Bench
from mutation.screening import screened
from mutation.sites import FAMILIES, Mutant
from planted import DIFFTEST, interruptible

from difftest.runner import installs
from difftest.runner.installs import Install

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from edited_tvm import Checkout

IMPORTERS = ("--path", "relax.onnx", "--path", "relax.torch")


def cpu_seconds(pid: int) -> float:
    """Of a process and all below it, those that have ended too."""
    total = 0.0
    with contextlib.suppress(psutil.Error):
        top = psutil.Process(pid)
        for process in (top, *top.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])
    return total


def search(
    out: Path, options: Sequence[str], limit: float, culprits: Callable[[str], list[Mutant]], wanted: int
) -> dict[Mutant, float]:
    """The CPU-seconds after which each mutant was reported. It stops once it has `wanted` of them."""
    fuzz = ["fuzz", "--tvm", "mutated", "--time", "10h", "--jobs", "1", "--out", out, *options]
    found: dict[Mutant, float] = {}
    seen: dict[Path, float] = {}
    with interruptible([*DIFFTEST, *fuzz]) as run:
        while run.poll() is None and len(found) < wanted and (spent := cpu_seconds(run.pid)) <= limit:
            for script in out.glob("findings/[!.]*/repro.py"):
                if script not in seen:
                    seen[script] = spent
                    for mutant in culprits(script.read_text()):
                        found.setdefault(mutant, spent)
            time.sleep(0.25)
    return found


def aimed(
    tree: Checkout, bench: Bench, mutants: Sequence[Mutant], work: Path, seed: int, limit: float
) -> dict:
    found = {}
    for number, mutant in enumerate(mutants):
        mutant.write(tree.package)
        options = ["--changed", "--seed", str(seed)]
        found |= search(
            work / f"aimed-{number}", options, limit, lambda s, m=mutant: bench.culprits(s, [m]), 1
        )
        tree.git("checkout", "--", ".")
        print(f"  {found.get(mutant, float('inf')):6.0f}  {mutant}", flush=True)
    return found


def blind_round(
    tree: Checkout, bench: Bench, mutants: Sequence[Mutant], out: Path, options: Sequence[str], limit: float
) -> dict[Mutant, float]:
    for mutant in mutants:
        mutant.write(tree.package)
    found = search(out, options, limit, lambda script: bench.culprits(script, mutants), len(mutants))
    tree.git("checkout", "--", ".")
    return found


def blind(
    tree: Checkout, bench: Bench, mutants: Sequence[Mutant], work: Path, seed: int, limit: float
) -> dict:
    """A bare run takes no importer path, so those mutants get a run of their own, and their share of the time.

    A mutant that breaks a whole pass or importer hides the others there. So those that were missed are planted again
    without the rest. The seed is the same, so that second run has the same programs and no more time.
    """
    found, in_the_first_round = {}, set()
    for name, paths in (("programs", ()), ("importers", IMPORTERS)):
        own = [mutant for mutant in mutants if (mutant.family == "importers") == (name == "importers")]
        share, options = len(own) / len(mutants), ["--seed", str(seed), *paths]
        times = blind_round(tree, bench, own, work / f"blind-{name}", options, limit * share) if own else {}
        in_the_first_round.update(times)
        if times and (missed := [mutant for mutant in own if mutant not in times]):
            times |= blind_round(tree, bench, missed, work / f"blind-{name}-again", options, limit * share)
        found |= {mutant: seconds / share for mutant, seconds in times.items()}
    for mutant in mutants:
        print(f"  {found.get(mutant, float('inf')):6.0f}  {mutant}", flush=True)
    print(f"  with all planted at once: {len(in_the_first_round)} of {len(mutants)}")
    return found


def print_shares(found: dict[Mutant, float], mutants: Sequence[Mutant], limit: float) -> None:
    for part in (0.1, 0.25, 0.5, 0.75, 1):
        count = sum(seconds <= part * limit for seconds in found.values())
        print(
            f"  within {part * limit:4.0f} CPU-seconds: {count} of {len(mutants)} ({count / len(mutants):.0%})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--count", type=int, default=20, help="mutants that change something")
    parser.add_argument("--aimed", type=float, default=60, metavar="SECONDS", help="for each mutant")
    parser.add_argument("--blind", type=float, default=600, metavar="SECONDS", help="for all together")
    parser.add_argument("--family", action="append", choices=list(FAMILIES), help="default: all")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder for the tree and the runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="mutants-") as scratch:
        work = (options.keep or Path(scratch)).absolute()
        tree, bench = Checkout(work / "tree"), Bench()
        mutants, dropped = screened(bench, options.seed, options.count, options.family or list(FAMILIES))
        print(f"Kept {len(mutants)} mutants. Dropped: {json.dumps(dropped)}", flush=True)
        os.environ["DIFFTEST_HOME"] = str(work / "home")
        installs.save(Install("mutated", sys.executable, {"PYTHONPATH": str(tree.package.parent)}))
        for name, measure, limit in (("Aimed", aimed, options.aimed), ("Blind", blind, options.blind)):
            if limit and mutants:
                print(f"{name}: CPU-seconds until found", flush=True)
                print_shares(measure(tree, bench, mutants, work, options.seed, limit), mutants, limit)


if __name__ == "__main__":
    main()

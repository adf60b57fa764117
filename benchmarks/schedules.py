"""Schedules checked for each CPU-second: as `fuzz` checks them, beside a stock build of each.

    python benchmarks/schedules.py [--batches N] [--tvm NAME]

Both routes take the same cases, batch by batch in turn, and must give the same verdicts. The CPU time is that of
this process and of each route's worker with all that it starts. Generation is counted for both.
"""

import argparse
import time
from collections import Counter

import psutil

from difftest.generate import schedules
from difftest.ops.registry import OPS
from difftest.runner import installs, probing
from difftest.runner.session import Session

PATH = "tir.schedule"


def cpu_seconds():
    """A process that has ended is counted in its parent."""
    total = time.process_time()
    for child in psutil.Process().children(recursive=True):
        total += sum(child.cpu_times()[:4])
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=4)
    parser.add_argument("--tvm", default=installs.DEFAULT)
    options = parser.parse_args()
    tvm = probing.probe(installs.find(options.tvm))
    seconds, count, differing = Counter(), 0, 0
    with Session() as fast, Session() as stock:
        sessions = {"fast": fast, "separate": stock}
        for route, session in sessions.items():
            # A campaign's worker has long since imported TVM, and forked more than once.
            for case in schedules.batch(1, 0, tuple(OPS), ["llvm"])[:2]:
                session.worker(tvm).retire()
                session.check(tvm, case, [PATH], route)
        for index in range(options.batches):
            start = cpu_seconds()
            cases = schedules.batch(0, index, tuple(OPS), ["llvm"])
            generating, failed = cpu_seconds() - start, {}
            for route, session in sessions.items():
                start = cpu_seconds()
                failed[route] = [session.check(tvm, case, [PATH], route)[0].failed for case in cases]
                seconds[route] += cpu_seconds() - start + generating
            count += len(cases)
            differing += sum(ours != theirs for ours, theirs in zip(*failed.values()))
    for route, label in (("fast", "as fuzz checks them"), ("separate", "a stock build of each")):
        print(f"{label}: {count / seconds[route]:.1f} schedules for each CPU-second")
    print(f"{seconds['separate'] / seconds['fast']:.2f} times as many, on {count} schedules")
    print(f"{differing} failed on one route only")


if __name__ == "__main__":
    main()

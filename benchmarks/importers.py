"""Models checked for each CPU-second, beside a plain loop on the same models: import, stock build, run, compare.

    python benchmarks/importers.py onnx|torch [BATCHES] [SEED]

It also counts the ops of the importer's map that were compared. Starting a worker, and explaining failures, are left out.
So is a model that takes over five seconds, since waiting for it would cost either loop more than all the others.
"""

import sys
from collections import Counter

from difftest.campaign import importing, usage
from difftest.edit import models
from difftest.runner import installs, probing
from difftest.runner.session import Session
from difftest.runner.workers import Limits


def timed(seconds, name, work, *args):
    before = usage.measure().cpu_seconds
    result = work(*args)
    seconds[name] += usage.measure().cpu_seconds - before
    return result


def check_all(session, tvm, cases, path, route):
    return [session.check(tvm, case, [path], route)[0] for case in cases]


def main(framework, batches=8, seed=0):
    tvm, path = probing.probe(installs.find("default")), f"relax.{framework}"
    seconds, count, slow, compared = Counter(), 0, 0, set()
    with Session() as session, Session(Limits(seconds=5)) as screening:
        check_all(session, tvm, importing.batch(seed + 1, 0, {tvm: [path]}, framework, ())[:5], path, "fast")
        for index in range(batches):
            cases = timed(seconds, "making", importing.batch, seed, index, {tvm: [path]}, framework, ())
            screened = zip(cases, check_all(screening, tvm, cases, path, "fast"))
            quick = [case for case, verdict in screened if verdict.status != "timeout"]
            slow, cases = slow + len(cases) - len(quick), quick
            verdicts = timed(seconds, "checking", check_all, session, tvm, cases, path, "fast")
            timed(seconds, "plain", check_all, session, tvm, cases, path, "separate")
            count += len(cases)
            for case, verdict in zip(cases, verdicts):
                if verdict.failed or verdict.status == "compared":
                    compared.update(call.op for call in models.calls(case))
    listed = tvm.survey.importers[path]
    print(
        f"{count} models, which compared {len(compared.intersection(listed))} of the map's {len(listed)} ops"
    )
    print(f"Left out as too slow: {slow}")
    print(f"The plain loop: {count / seconds['plain']:.1f} for each CPU-second")
    for name, spent in (
        ("checking", seconds["checking"]),
        ("making too", seconds["checking"] + seconds["making"]),
    ):
        print(f"difftest, {name}: {count / spent:.1f}, which is {seconds['plain'] / spent:.1f} times as many")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))

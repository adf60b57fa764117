"""Times how long a default run takes to find bugs that TVM's tracker has, on the releases that have them.

    python benchmarks/rediscovery.py [--passes] [FUZZ OPTION...]

Each of 0.19 and 0.25 gets twenty minutes with `--no-known`. With `--passes`, only the bugs that need a pass are
sought, in one ten-minute run on both, from whose known-bug list just those are taken out.
A finding is the bug if the bug's entry in that list recognises its reduced case.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from difftest.campaign.results import Results
from difftest.ir import documents
from difftest.oracle.verdicts import Verdict
from difftest.triage import known
from difftest.triage.known import KnownBug
from difftest.triage.userfiles import read_case

# By the number of the report.
NEED_A_PASS = {
    "20202": "adjust-matmul-out-dtype",
    "20201": "reorder-take-mode",
    "20197": "combine-parallel-matmul-vector",
    "20194": "fuse-nested-tuple",
    "20192": "target-pipeline-legalizes-early",
    "19577": "inplace-overwrites-alias",
    "10528": "relay-alter-layout-squeeze",
}
OTHERS = {
    "17348": "if-arm-storage",
    "20190": "match-cast-storage",
    "19578": "empty-reduction",
    "17768": "empty-slice",
    "18594": "pool-ceil-extra-window",
    "19676": "reduce-scalar",
    "17483": "text-pad",
    "none": "relay-float64-to-half",
}


def search(bugs: dict[str, KnownBug], *options: object) -> dict[str, tuple[float, list[str]]]:
    """For each bug found, the CPU-seconds that it took and the passes that were blamed."""
    out, start = Path(tempfile.mkdtemp(prefix="rediscovery-")), time.time()
    subprocess.run(
        [sys.executable, "-m", "difftest", "fuzz", "--out", out, *map(str, options)], capture_output=True
    )
    results, found = Results(out).load(), dict[str, tuple[float, list[str]]]()
    clock = [[point[key] for point in results.timeline] for key in ("seconds", "cpu_seconds")]
    for finding in results.new_findings():
        case = read_case(documents.parse(str(finding.files["case.json"])), None)
        verdict = Verdict(finding.paths[0], finding.symptom, message=finding.message)
        seconds = np.interp((out / finding.folder / "repro.py").stat().st_mtime - start, *clock)
        for number in (number for number, bug in bugs.items() if bug.matcher.recognises(case, verdict)):
            found[number] = min(found.get(number, (np.inf, [])), (seconds, finding.passes))
    totals = results.tally.totals
    print(f"{totals['programs']} programs in {totals['cpu_seconds']:.0f} CPU-seconds; results in {out}")
    return found


def main(options: list[str]) -> None:
    listed = {bug.name: bug for bug in known.load()}
    bugs = {
        number: listed[name]
        for number, name in (NEED_A_PASS | ({} if "--passes" in options else OTHERS)).items()
    }
    if "--passes" in options:
        options.remove("--passes")
        forgotten = Path(tempfile.mkdtemp())
        for bug in bugs.values():
            documents.write(forgotten / f"{bug.name}.json", replace(bug, versions=()).to_json())
        found = search(
            bugs, "--tvm", "0.19", "--tvm", "0.25", "--time", "10m", "--known", forgotten, *options
        )
    else:
        runs = [
            search(bugs, "--tvm", name, "--time", "20m", "--no-known", *options) for name in ("0.19", "0.25")
        ]
        found = {number: min(run[number] for run in runs if number in run) for number in {*runs[0], *runs[1]}}
    for number, bug in bugs.items():
        seconds, passes = found.get(number, (None, []))
        print(
            f"{number:7}{bug.name:32}",
            "not found" if seconds is None else f"{seconds:5.0f} CPU-seconds",
            *passes,
        )
    print(f"{len(found)} of {len(bugs)} found")


if __name__ == "__main__":
    main(sys.argv[1:])

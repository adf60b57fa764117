"""Times how long a default run takes to find bugs that TVM's tracker has, on the releases that have them.

    python benchmarks/rediscovery.py [FUZZ OPTION...]
    python benchmarks/rediscovery.py --score DIR...

Each of 0.19 and 0.25 gets twenty minutes with `--no-known`. `--score` reads the folders of earlier runs instead.
A finding is the bug if the bug's entry in the known-bug list recognises its reduced case, and the
releases that lack the bug pass it. So install all four. Of two such entries, the one with fewer releases counts.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from difftest.base import documents
from difftest.bugs import known
from difftest.bugs.known import KnownBug
from difftest.campaign.results import Results
from difftest.inputs.userfiles import read_case
from difftest.oracle.verdicts import Verdict

# By the number of the report. The generator was written with these in mind.
CALIBRATION = {
    "17348": "if-arm-storage",
    "20190": "match-cast-storage",
    "19578": "empty-reduction",
    "20202": "adjust-matmul-out-dtype",
    "20201": "reorder-take-mode",
    "20197": "combine-parallel-matmul-vector",
    "20194": "fuse-nested-tuple",
    "20192": "target-pipeline-legalizes-early",
    "17768": "empty-slice",
    "19577": "inplace-overwrites-alias",
    "18594": "pool-ceil-extra-window",
    "19676": "reduce-scalar",
    "17483": "text-pad",
    "10528": "relay-alter-layout-squeeze",
    "none": "relay-float64-to-half",
}
# By the number of the fix. These were taken from TVM's history with no look at the generator.
# None: by design, difftest counts it as unsupported or as unsettled.
HISTORY = {
    "17757": "split-uneven",
    "17761": "fuse-transpose-matmul-constant",
    "18014": "adaptive-pool-narrow-count",
    "18038": "text-attention-bias",
    "18063": "layer-norm-over-all-axes",
    "18163": "fuse-by-pattern-tuple",
    "18694": "floor-divide-shift-values",
    "18838": "resize-whole-factor-rounding",
    "18917": "slice-negative-axis",
    "19368": None,
    "19492": None,
    "19568": "sinh-cosh-overflow",
    "19588": "reorder-concat-negative-axis",
    "19650": "adjust-matmul-permuted-rank",
    "19779": "attention-symbolic-batch",
    "19801": "fuse-by-pattern-constants",
    "19841": "dropout-not-lowered",
    "19842": None,
    "19936": "bucketize-search-buffers",
    "19958": "empty-view-divide-by-zero",
    "20039": None,
    "20116": "adaptive-pool-values",
}

Found = dict[str, tuple[float, str]]


def search(release: str, options: list[str]) -> Path:
    out = Path(tempfile.mkdtemp(prefix="rediscovery-"))
    fuzz = ["fuzz", "--tvm", release, "--time", "20m", "--no-known", "--seed", "0", "--out", out]
    subprocess.run([sys.executable, "-m", "difftest", *fuzz, *options], capture_output=True)
    return out


def score(out: Path, bugs: list[KnownBug]) -> Found:
    """For each bug found, the CPU-seconds that it took, and the finding."""
    results, found = Results(out).load(), Found()
    clock = [[point[key] for point in results.timeline] for key in ("seconds", "cpu_seconds")]
    start = (out / "campaign.json").stat().st_mtime - clock[0][-1]
    for finding in results.new_findings():
        case = read_case(documents.parse(str(finding.files["case.json"])), None)
        verdict = Verdict(finding.paths[0], finding.symptom, finding.stage, finding.message)
        seconds = float(np.interp((out / finding.folder / "repro.py").stat().st_mtime - start, *clock))
        sighting = seconds, " ".join([f"on {finding.tvm}", finding.id, *finding.passes])
        fitting = [
            b
            for b in bugs
            if set(finding.releases) <= set(b.versions) and b.matcher.recognises(case, verdict)
        ]
        for bug in fitting:
            if len(bug.versions) == min(len(other.versions) for other in fitting):
                found[bug.name] = min(found.get(bug.name, sighting), sighting)
    totals = results.tally.totals
    print(f"{out}: {totals['programs']} programs in {totals['cpu_seconds']:.0f} CPU-seconds")
    return found


def main(options: list[str]) -> None:
    scoring = options[:1] == ["--score"]
    folders = map(Path, options[1:]) if scoring else (search(name, options) for name in ("0.19", "0.25"))
    bugs = [bug for bug in known.load() if bug.name in (*CALIBRATION.values(), *HISTORY.values())]
    runs = [score(out, bugs) for out in folders]
    for table in (CALIBRATION, HISTORY):
        for number, name in table.items():
            seconds, finding = min((run[name] for run in runs if name in run), default=(None, ""))
            result = "not found" if seconds is None else f"{seconds:5.0f} CPU-seconds"
            print(f"{number:7}{name or '':36}{result} {finding}")
        print(f"{sum(any(name in run for run in runs) for name in table.values())} of {len(table)} found\n")


if __name__ == "__main__":
    main(sys.argv[1:])

"""Times `difftest report` on a large campaign, and its page in Chromium.

    python benchmarks/report.py [--programs 100000] [--findings 1000] [--out DIR]

The campaign is made up, in the real format: a shard for each 28 programs, with counts of every op, path
and pass that a night would have. Its findings are the known bugs' reproducers, with real repro scripts, over
and over. The same is then done at a tenth of the size, to show how the cost grows.
"""

from __future__ import annotations

import argparse
import os
import random
import runpy
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from difftest.base import documents
from difftest.bugs import known
from difftest.campaign.results import Results
from difftest.campaign.shards import Shard
from difftest.campaign.tally import FEATURES
from difftest.catalog.paths import PATHS, dialect_of
from difftest.languages import support
from difftest.languages.source import Abilities, Unsupported
from difftest.ops.registry import COMMON, OPS, calls
from difftest.oracle.verdicts import Verdict
from difftest.subjects import repro
from difftest.triage.findings import Finding

BATCH = 28
browser = runpy.run_path(str(Path(__file__).parent.parent / "tests" / "browser.py"))

_ACTIONS = {
    "search": 'form.elements.text.value = "nn."; form.elements.text.dispatchEvent(new Event("input", {bubbles: true}))',
    "select": 'form.elements.symptom.value = "error"; form.elements.symptom.dispatchEvent(new Event("input", {bubbles: true}))',
    "clear": "form.reset()",
    "show all": "more.click()",
    "open": 'document.querySelector(".finding summary").click()',
}
_NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def _samples() -> Iterator[Finding]:
    for bug in known.load():
        case, paths, symptom = bug.case, list(bug.matcher.paths), bug.matcher.symptoms[0]
        try:
            source = support.lower(case.program, dialect_of(paths[0]), Abilities())
        except Unsupported:
            continue
        script = repro.script(source, case, Verdict(paths[0], "error"), 30)
        files = {"case.json": documents.dumps(case.to_json()), "repro.py": script}
        passes = [p.name for p in case.spec.passes]
        others = {path: "agrees" for path in PATHS if path not in paths and path[:5] == paths[0][:5]}
        tvm = "default" if "0.27" in bug.versions else "0.19"
        yield Finding(
            "", tvm, paths, symptom, calls(case.program), passes, bug.cause, "TVM", others=others, files=files
        )


def _shard(index: int, count: int, passes: list[str], rng: random.Random) -> Shard:
    shard = Shard(str(index), {n: f"{rng.getrandbits(64):016x}" for n in range(count)}, searched=True)
    ops = Counter(rng.choices([*OPS, *COMMON * 6], k=4 * count))
    ran = Counter(rng.choices(passes, k=2 * count))
    counts = {
        "totals": {"programs": count, "cpu_seconds": count / 3, "judged": 999, "elements": 1000},
        "ops": ops,
    }
    counts |= {"features": Counter(rng.choices(FEATURES, k=3 * count)), "passes_run": ran}
    counts["passes_changed"] = {name: rng.randint(0, n) for name, n in ran.items()}
    for place, path in enumerate(PATHS):
        counts[path] = {"compared": count - place // 2, "unsupported": place // 2}
        counts[f"op:{path}"] = {op: n for op, n in ops.items() if path[:5] == "relax" or len(op) % 7}
    shard.tally.add(counts)
    return shard


def make(out: Path, programs: int, findings: int) -> None:
    rng, samples, baseline = random.Random(0), list(_samples()), {}
    passes = sorted({f"{dialect_of(f.paths[0])}.{name}" for f in samples for name in f.passes})
    hits = Counter[str]()
    with Results(out) as results:
        for n in range(findings):
            was = rng.choices([None, "fixed", "open"], [2, 1, 47])[0]
            made = replace(samples[n % len(samples)], id=f"{n:06x}", fixed=was == "open" and n % 30 == 0)
            results.add(made)
            baseline |= {made.id: was} if was else {}
            hits[made.folder] = int(rng.paretovariate(0.8))
        results.state |= {"run": "benchmark", "seed": 0, "baseline": baseline}
        for share in (n / 240 for n in range(1, 241)):
            point = {
                "seconds": 28800 * share,
                "programs": programs * share,
                "findings": findings * share**0.4,
            }
            results.timeline.append(point | {"ops": min(len(OPS), share * 4000), "passes": len(passes)})
        results.finish()
    for index, start in enumerate(range(0, programs, BATCH)):
        shard = _shard(index, min(BATCH, programs - start), passes, rng)
        shard.hits.update(hits if index == 0 else {})
        shard.save(out)


def measure(out: Path) -> dict[str, float]:
    before = sum(os.times()[2:4])
    subprocess.run([sys.executable, "-m", "difftest", "report", out], check=True, capture_output=True)
    figures = {"build, CPU-seconds": sum(os.times()[2:4]) - before}
    figures |= {f"{name}, kB": (out / name).stat().st_size / 1000 for name in ("report.html", "report.md")}
    with browser["chromium"]() as chromium:
        page = chromium.new_page()
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy() -> float:
            """The CPU time of the page's main thread so far, once the next frame is drawn."""
            page.evaluate(_NEXT_FRAME)
            metrics = devtools.send("Performance.getMetrics")["metrics"]
            return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime") * 1000

        page.goto((out / "report.html").absolute().as_uri())
        figures["load, CPU-ms"] = before = busy()
        for name, action in _ACTIONS.items():
            page.evaluate(action)
            figures[f"{name}, CPU-ms"] = (now := busy()) - before
            before = now
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=int, default=100_000)
    parser.add_argument("--findings", type=int, default=1000)
    parser.add_argument("--out", type=Path, help="keep the large campaign and its report here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        large, small = args.out or Path(scratch, "large"), Path(scratch, "small")
        make(large, args.programs, args.findings)
        make(small, args.programs // 10, args.findings // 10)
        full, tenth = measure(large), measure(small)
    print(
        f"{args.programs:,} programs and {args.findings:,} findings\n{'':20}{'full':>10}{'a tenth':>10}{'ratio':>8}"
    )
    for name in full:
        print(f"{name:20}{full[name]:10.1f}{tenth[name]:10.1f}{full[name] / tenth[name]:8.1f}")


if __name__ == "__main__":
    main()

"""Does what `difftest run` does to a random sample of a folder of modules, and counts what came of them.

    python benchmarks/modules.py FOLDER [--sample 300] [--seed 0] [--share 1/2] [--out DIR]

Each file in FOLDER holds one module. All share one worker, so TVM is imported once. With --out, the findings
and a line of JSON for each file are kept there.
"""

from __future__ import annotations

import argparse
import json
import random
import tempfile
import traceback
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from difftest.base.errors import BadInput
from difftest.bugs import known, presence
from difftest.campaign import checking
from difftest.campaign.checking import PathsByInstall
from difftest.campaign.feed import Part
from difftest.campaign.results import Results
from difftest.commands import setup
from difftest.inputs import userfiles
from difftest.ops.registry import calls
from difftest.runner.session import Session
from difftest.subjects.modules import ModuleSubject
from difftest.subjects.subject import Subject
from difftest.triage.triager import Triager


def form_of(subjects: Sequence[Subject]) -> str:
    """That of the entry which was taken apart the least."""
    if any(isinstance(subject, ModuleSubject) and subject.why_whole for subject in subjects):
        return "as one whole"
    if any(subject.case.program.opaques() for subject in subjects):
        return "with opaque bindings"
    return "with a reference for every op"


def try_file(triager: Triager, where: PathsByInstall, file: Path, out: Path) -> dict[str, Any]:
    try:
        subjects = userfiles.read(triager.session, list(where), file, userfiles.Choices()).subjects
    except BadInput as error:
        return {"read": "no", "ending": "refused", "why": str(error)}
    results = Results(out)
    triager.emit, triager.made, triager.learned = results.record, set(), []
    done = []
    for subject in subjects:
        done += checking.check_subject(triager.session, results.tally, where, subject)
    checking.explain_all(triager, done)
    endings = {0: "agrees or is known", 1: "new finding", 3: "nothing compared"}
    return {
        "read": form_of(subjects),
        "ending": endings[results.exit_code()],
        "why": "; ".join(s.why_whole for s in subjects if isinstance(s, ModuleSubject) and s.why_whole),
        "ops": sum(len(calls(subject.case.program)) for subject in subjects),
        "unreferenced": sum(subject.case.program.count_unreferenced() for subject in subjects),
        "verdicts": {verdict.path: verdict.describe() for verdict in done[0].verdicts},
        "known": [finding.known for finding in results.findings.values() if finding.known],
        "new": [
            f"{finding.id} {finding.title}: {finding.message[:300]}" for finding in results.new_findings()
        ],
        "unconfirmed": results.tally.totals["unconfirmed"],
    }


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sample", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--share", type=Part.parse, default=Part())
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    files = sorted(args.folder.iterdir())
    sample = random.Random(args.seed).sample(files, min(args.sample, len(files)))
    out = args.out or Path(tempfile.mkdtemp(prefix="difftest-modules-"))
    out.mkdir(parents=True, exist_ok=True)
    where, counts = setup.choose(["default"], None), Counter[str]()
    with Session() as session, (out / f"share-{args.share.number}.jsonl").open("w") as log:
        triager = Triager(session, {tvm.name: presence.candidates(tvm, known.load()) for tvm in where}, print)
        triager.other_installs = lambda _: []
        for index, file in enumerate(sample):
            if not args.share.owns(index):
                continue
            try:
                row = try_file(triager, where, file, out / file.stem)
            except Exception:
                row = {"read": "no", "ending": "fault of the harness", "why": traceback.format_exc()}
            print(json.dumps({"file": file.name, **row}), file=log, flush=True)
            counts.update([f"read: {row['read']}", f"ending: {row['ending']}"])
            counts.update({"ops": row.get("ops", 0), "ops with no reference": row.get("unreferenced", 0)})
    for name, count in sorted(counts.items()):
        print(f"{count:6}  {name}")
    print(f"The details are in {out}")


if __name__ == "__main__":
    main()

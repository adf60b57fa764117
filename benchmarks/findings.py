"""Audits the findings of a `difftest fuzz --no-known --out DIR` run: duplicates, and the repro scripts.

    python benchmarks/findings.py DIR

A finding's cause is the entry of the known-bug list that recognises its reduced case; a finding that no
entry recognises is listed, and left out of the ratio. Each repro script must fail on its own install, and
pass on every install that the finding says is not affected.
"""

from __future__ import annotations

import sys
from collections import Counter
from pathlib import Path

from difftest.base import documents
from difftest.bugs import known
from difftest.inputs.userfiles import read_case
from difftest.oracle.verdicts import Verdict
from difftest.runner import installs, probing
from difftest.runner.session import Session
from difftest.triage.findings import Finding


def main() -> None:
    findings = [Finding.load(folder) for folder in sorted(Path(sys.argv[1]).glob("findings/[!.]*"))]
    bugs, causes = known.load(), Counter[str]()
    tvms = {name: probing.probe(installs.find(name)) for name in installs.names()}
    results = Counter[tuple[bool, bool]]()  # By whether it should fail, and whether it did as it should.
    with Session() as session:
        for finding in findings:
            case = read_case(documents.parse(str(finding.files["case.json"])), None)
            verdict = Verdict(finding.paths[0], finding.symptom, finding.stage, finding.message)
            if cause := next((bug.name for bug in bugs if bug.matcher.recognises(case, verdict)), None):
                causes[cause] += 1
            else:
                print(f"{finding.id} has no entry: {finding.title}")
            fixed = [label.split()[0] for label, state in finding.versions.items() if state == "not affected"]
            for name in (finding.tvm, *fixed):
                ending = session.run_script(tvms[name], finding.files["repro.py"])
                right = bool(ending) == (name == finding.tvm)
                results[name == finding.tvm, right] += 1
                if not right:
                    print(f"{finding.id} on {name}: {ending.message[:100] if ending else 'passes'}")
    lengths = sorted(len(str(finding.files["repro.py"]).splitlines()) for finding in findings)
    print("Reported more than once:", ", ".join(f"{name} ({n})" for name, n in causes.most_common() if n > 1))
    print(f"{causes.total()} findings for {len(causes)} causes: {causes.total() / len(causes):.2f} each")
    print(f"{results[True, True]} of {len(findings)} repro scripts fail on their install")
    print(
        f"{results[False, True]} of {results[False, True] + results[False, False]} runs on a fixed version pass"
    )
    print(f"Lines in a script: median {lengths[len(lengths) // 2]}, most {lengths[-1]}")


if __name__ == "__main__":
    main()

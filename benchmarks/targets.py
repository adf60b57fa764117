"""Plants a fault for one target alone, and sees whether `difftest fuzz` finds it and blames that target.

    python benchmarks/targets.py [TARGET]...

The faults are in tests/planted/target_faults.py.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from difftest.catalog.targets import HOST
from difftest.runner import installs, tools
from difftest.runner.installs import Install

PLANTED = Path(__file__).resolve().parent.parent / "tests" / "planted"
OPTIONS = [
    "--path",
    "relax.vm",
    "--op",
    "subtract",
    "--seed",
    "1",
    "--programs",
    "2",
    "--jobs",
    "1",
    "--no-known",
]


def findings_on(target, folder):
    env = {"PYTHONPATH": str(PLANTED), "PLANTED_WITHOUT": "torch", "PLANTED_TARGET": target}
    installs.save(Install("faulty", sys.executable, env))
    chosen = ["--tvm", "faulty", "--target", target, "--out", str(folder / target), "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "difftest", "fuzz", *OPTIONS, *chosen], stdout=subprocess.PIPE
    )
    return json.loads(done.stdout)["findings"]


def main():
    names = sys.argv[1:] or [name for name in tools.at_hand() if name != HOST.name]
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(DIFFTEST_TOOLS=str(tools.folder()), DIFFTEST_HOME=folder)
        for target in names:
            findings = findings_on(target, Path(folder))
            blamed = [finding for finding in findings if finding["target"] == target]
            print(f"{target}: {blamed[0]['blame'][0] if blamed else 'MISSED'}", flush=True)


if __name__ == "__main__":
    main()

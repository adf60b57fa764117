"""Runs NNSmith on TVM 0.19 for `speed.py`: five ops, crash-safe, through the graph executor and the VM.

`measure` builds its environment, in which this file then runs as a script.
"""

from __future__ import annotations

import functools
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

# With later versions of these it runs no test, and reports no bug.
PINS = (
    "nnsmith==0.1.0",
    "onnx==1.16.2",
    "z3-solver==4.12.6.0",
    "numpy==1.26.4",
    "ml_dtypes==0.5.1",
    "scipy==1.13.1",
)


def measure(seconds: int) -> dict:
    """The programs that it checked and their CPU time, less its imports and its probing of ops."""
    import importlib.util

    from difftest.runner import installs
    from difftest.runner.workers import ENVIRONMENT

    def packages(environment: Path) -> Path:
        return Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))

    own = installs.home() / "nnsmith"
    # TVM and torch are not installed again: a .pth file puts the copies that we have on the path.
    borrowed = packages(own) / "borrowed.pth"
    if not borrowed.exists():
        subprocess.run([sys.executable, "-m", "venv", own], check=True)
        subprocess.run([own / "bin/python", "-m", "pip", "install", "--quiet", *PINS], check=True)
        torch = Path(importlib.util.find_spec("torch").origin).parent.parent
        borrowed.write_text(f"{packages(installs.install_dir('0.19') / 'env')}\n{torch}\n")
    with tempfile.TemporaryDirectory() as work:
        env = os.environ | ENVIRONMENT | {"XDG_CACHE_HOME": str(own / "cache")}
        command = [own / "bin/python", Path(__file__).resolve(), str(seconds)]
        done = subprocess.run(command, cwd=work, env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"NNSmith failed:\n{done.stderr[-2000:]}")
        return json.loads(Path(work, "result.json").read_text())


def main(seconds: int) -> None:
    import nnsmith
    import torch
    from nnsmith.backends.tvm import TVMFactory
    from nnsmith.cli.fuzz import FuzzingLoop
    from omegaconf import OmegaConf

    torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)
    settings = [
        "model.type=onnx",
        "backend.type=tvm",
        "fuzz.root=report",
        "fuzz.seed=1",
        "fuzz.crash_safe=true",
    ]
    defaults = OmegaConf.load(Path(nnsmith.__file__).parent / "config" / "main.yaml")
    loop = FuzzingLoop(OmegaConf.merge(defaults, OmegaConf.from_dotlist([*settings, f"fuzz.time={seconds}"])))
    check = loop.validate_and_report

    def on_both(testcase: object) -> bool:
        results = []
        for executor in ("graph", "vm"):
            loop.factory = TVMFactory(executor=executor)
            results.append(check(testcase))
        return all(results)

    loop.validate_and_report = on_both
    # User and system time, of this process and of its children.
    start = sum(os.times()[:4])
    loop.run()
    result = {"programs": loop.status.n_testcases, "seconds": sum(os.times()[:4]) - start}
    Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(int(sys.argv[1]))

"""Measures how the cost of reading a case grows with its ops, and with its bytes.

    python benchmarks/reading.py [ops|bytes]

Reading is all that comes before TVM: parsing, type checking and the reference. Each file is read in a new process.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from difftest.base import documents
from difftest.inputs import userfiles
from difftest.ir import arrays

_OPS = ("add", "maximum", "subtract", "minimum")


def case(inputs: dict[str, Any], bindings: list[dict[str, Any]]) -> dict[str, Any]:
    params = [{"name": name, "type": tensor["type"]} for name, tensor in inputs.items()]
    main = {"params": params, "bindings": bindings, "result": bindings[-1]["name"]}
    return {"format": "difftest-case", "version": 1, "main": main, "inputs": [inputs]}


def chain(ops: int) -> dict[str, Any]:
    bindings = []
    for i in range(ops):
        bindings.append({"name": f"v{i + 1}", "op": _OPS[i % len(_OPS)], "args": [f"v{i}", "v0"]})
    return case({"v0": arrays.to_json(np.ones((4, 8), "float32"))}, bindings)


def weights(megabytes: int, as_numbers: bool) -> dict[str, Any]:
    """Each tensor takes about 10 MB of the file."""
    rng, inputs = np.random.default_rng(0), {}
    for i in range(megabytes // 10):
        if as_numbers:
            inputs[f"w{i}"] = {"type": "float32[1000000]", "data": rng.random(10**6).round(6).tolist()}
        else:
            inputs[f"w{i}"] = arrays.to_json(rng.random(1_875_000, "float32"))
    return case(inputs, [{"name": "y", "op": "abs", "args": ["w0"]}])


def write(file: Path, make: Any, *args: Any) -> None:
    file.write_text(json.dumps(make(*args)))


def read(file: Path) -> tuple[float, float]:
    """The CPU-seconds, and the peak memory in MiB."""
    start = time.process_time()
    userfiles.read_case(userfiles.form_of(documents.read_text(file))[1], None)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def apart(function: Any, *args: Any) -> Any:
    """In a process of its own, so that its memory counts in no other figure."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *args).result()


def compare(unit: str, small: int, make: Any, *args: Any) -> None:
    seconds = []
    for size in (small, 10 * small):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "case.json"
            apart(write, file, make, size, *args)
            cpu, memory = apart(read, file)
        seconds.append(cpu)
        print(f"{size:,} {unit}: {cpu:.2f} CPU-s, {memory:.0f} MiB")
    print(f"Ten times the size takes {seconds[1] / seconds[0]:.1f} times as long.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="?", choices=["ops", "bytes"])
    what = parser.parse_args().what
    if what != "bytes":
        compare("ops", 1000, chain)
    if what != "ops":
        compare("MB of base64", 20, weights, False)
        compare("MB of numbers", 20, weights, True)


if __name__ == "__main__":
    main()

"""What a worker's child does with each kind of request."""

from __future__ import annotations

import re
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from typing import Any

import tvm

from difftest.ir.outcome import BUILT_ON, OPLISTS
from difftest.worker import (
    assembly,
    conventions,
    kernels,
    modules,
    oplist,
    paths,
    probe,
    reading,
    shortcuts,
    steps,
    warming,
)
from difftest.worker.compat import same_structure
from difftest.worker.protocol import Channel, Journal, Message
from difftest.worker.stages import current, stage

_STEPS = {f.__name__: f for f in (conventions.mark_weights, steps.unfuse_below, paths.through_json)}


def describe(error: BaseException) -> str:
    """The exception's type and message, without the stack trace that TVM 0.19 puts in front."""
    text = str(error)
    parts = re.split(r"^  (?:File \".*\", line \d+.*|\d+: .*|      at .*)\n", text, flags=re.MULTILINE)
    message = (parts[-1].strip() or text.strip()) if text.startswith("Traceback") else text.strip()
    if not message:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = f"in {frame.name}: {frame.line}"
    return message[:2000] if re.match(r"\w+Error: ", message) else f"{type(error).__name__}: {message[:2000]}"


def _failure(error: BaseException) -> Message:
    status = "round-trip" if current.stage == "comparison" else "error"
    return {"status": status, "stage": current.stage, "message": describe(error)}


def _run_path(path: str, mod: Any, target: Any, request: Message) -> Message:
    if path in OPLISTS:
        mod, path = oplist.checked_copy(mod), BUILT_ON[path]
        if oplist.is_screened(request):
            return {"status": "ok"}
    if path in paths.ROUND_TRIPS:
        mod = paths.checked_copy(mod, paths.ROUND_TRIPS[path])
        if request["share"]:
            return {"status": "ok"}
        path = f"{request['dialect']}.vm"
    runners = (shortcuts if request["fast"] else paths).RUNNERS | request["runners"]
    run = runners[request["executors"][path]](mod, target)
    if request["convention"]:
        run = getattr(conventions, request["convention"])(run)
    stage("run")
    results = [paths.flatten(run(inputs)) for inputs in request["inputs"]]
    for array in (array for result in results for array in result):
        if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
            raise TypeError(f"the result is not a tensor: {str(array)[:200]}")
    return {"status": "ok", "results": results}


def _transform(
    mod: Any, target: Any, names: dict[str, Any], request: Message
) -> Generator[Message, None, Any]:
    """Apply the passes. Returns the module, and the failure of the pass that changed its result's type for good."""
    is_relax, mistyped = request["dialect"] == "relax", dict[str, str]()
    apply, result = (
        (paths.relax_pass, steps.relax_result) if is_relax else (paths.relay_pass, steps.relay_result)
    )
    first = result(mod) if request["transforms"] else None
    for name, expression in request["transforms"]:
        stage(name)
        # Some passes edit the module that they are given.
        before, mod = mod.clone(), apply(mod, eval(expression, names), target)
        if " " not in name:
            yield {"pass": name, "changed": not same_structure(before, mod)}
        try:
            if not same_structure(first, now := result(mod)):
                steps.assert_type_kept(first, now)
            mistyped = {}
        except AssertionError as error:
            mistyped = mistyped or {"stage": f"type after {name}", "message": describe(error)}
    return mod, {} if request["convention"] == "with_lazy_outputs" else mistyped


def _check(request: Message) -> Iterator[Message]:
    """Build the module, apply the passes, and run each path."""
    current.builds = {} if request["share"] else None
    current.paths, fast = request["paths"], request["fast"]
    stage("settings")
    target = tvm.target.Target(request["target"])
    with tvm.transform.PassContext(**request["context"]), kernels.cheaply() if fast else nullcontext():
        stage("construct")
        exec(request["additions"], names := modules.IMPORTS | _STEPS)
        request["runners"] = {path: eval(made, names) for path, made in request["runners"].items()}
        mod = assembly.construct(request["code"]) if fast else modules.execute(request["code"])["mod"]
        mod, mistyped = yield from _transform(mod, target, names, request)
        for path in request["paths"]:
            yield {"begin": path}
            try:
                yield {"path": path, **mistyped, **_run_path(path, mod, target, request)}
            except Exception as error:
                yield {"path": path, **_failure(error)}
            mistyped = {}  # One path tells of it.


def _script(request: Message) -> Iterator[Message]:
    """Run a repro script as `python` would."""
    stage("script")
    try:
        modules.execute(request["code"], "__main__")
    except SystemExit as leaving:
        if leaving.code:
            raise AssertionError(leaving.code) from None
    yield from ()


_KINDS: dict[str, Callable[[Message], Iterator[Message]]] = {
    "check": _check,
    "script": _script,
    "probe": probe.probe,
    "read": reading.read,
    "workload": reading.workload,
    "export": oplist.serve_export,
    "import": oplist.serve_import,
}


warming.warm_parser()


def serve(channel: Channel, journal: Journal) -> None:
    current.announce = lambda name: journal.note(stage=name)
    root = tempfile.gettempdir()
    while True:
        request = channel.receive()
        tempfile.tempdir = scratch = tempfile.mkdtemp(dir=root)
        ending: Message = {}
        try:
            for message in _KINDS[request["kind"]](request):
                journal.note(**message)
        except Exception as error:
            ending = _failure(error)
        current.builds = None
        sys.stdout.flush()
        shutil.rmtree(scratch, ignore_errors=True)
        channel.send(done=ending)

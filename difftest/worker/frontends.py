"""What a worker knows of TVM's importers: which ops each has, how to load one early, and what its errors mean."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import os
import re
import traceback
from collections.abc import Callable
from typing import Any

from difftest.worker.compat import relay

# An importer states a limit by raising an error on purpose, in words such as these. Relay's has "suppoted" too.
_STATED_LIMIT = re.compile(
    r"suppo|implement|\bonly\b|(?-i:constant)|static|dynamic|symbolic|\bknown\b|cannot handle|can't handle",
    re.I,
)


def _relax_onnx() -> list[str]:
    module = importlib.import_module("tvm.relax.frontend.onnx.onnx_frontend")
    return [f"onnx.{name}" for name in (*module._get_convert_map(), "If")]


def _relax_torch() -> list[str]:
    module = importlib.import_module("tvm.relax.frontend.torch.exported_program_translator")
    # The other entries are Python's own operators, on sizes.
    return [f"aten.{name}" for name in module.ExportedProgramImporter().convert_map if "." in name]


def _relay_onnx() -> list[str]:
    return [f"onnx.{name}" for name in relay.frontend.onnx._get_convert_map(1000)]


def _relay_torch() -> list[str]:
    names = relay.frontend.pytorch.PyTorchOpConverter(None, "float32").convert_map
    return [name.replace("::", ".") for name in names if name.startswith("aten::")]


_MAPS: dict[str, Callable[[], list[str]]] = {
    "relax.onnx": _relax_onnx,
    "relax.torch": _relax_torch,
    "relay.onnx": _relay_onnx,
    "relay.torch": _relay_torch,
}


def survey() -> dict[str, list[str]]:
    """The ops of each importer whose framework is there. One that will not list them may still work."""
    found: dict[str, list[str]] = {}
    for path, ops in _MAPS.items():
        dialect, _, framework = path.partition(".")
        if (dialect == "relax" or relay is not None) and _is_installed(framework):
            found[path] = []
            with contextlib.suppress(Exception):
                found[path] = sorted(ops())
    return found


def _is_installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ImportError:
        return False


def newest_opset() -> int:
    return int(importlib.import_module("onnx.defs").onnx_opset_version()) if _is_installed("onnx") else 0


def warm(framework: str) -> None:
    """The server does this once. In each child it would take seconds."""
    with contextlib.suppress(Exception):
        importlib.import_module(f"tvm.relax.frontend.{framework}")
        if framework == "torch":
            torch: Any = importlib.import_module("torch")
            # Each decomposition would look every op of torch's up again, which takes half of its time.
            with contextlib.suppress(AttributeError, ImportError):
                tools: Any = importlib.import_module("torch._export.utils")
                tools._materialize_cpp_cia_ops = functools.cache(tools._materialize_cpp_cia_ops)
            for exporter in (torch.export, importlib.import_module("difftest.worker.quick_export")):
                exporter.export(torch.nn.ReLU(), (torch.ones(1),)).run_decompositions()


def is_no_fault(error: BaseException) -> bool:
    """Whether an error in an importer is a limit that it states, or is torch's own in decomposing a model."""
    frames = traceback.extract_tb(error.__traceback__)
    if any(frame.name == "run_decompositions" for frame in frames):
        return True
    last = frames[-1]
    is_deliberate = f"{os.sep}frontend{os.sep}" in last.filename and re.match(
        r"raise|assert", last.line or ""
    )
    return bool(is_deliberate and _STATED_LIMIT.search(f"{type(error).__name__} {error}"))


def place_of(error: BaseException) -> str:
    """The importer's innermost function on the way to the error, and its statement if that itself raised."""
    frames = traceback.extract_tb(error.__traceback__)
    for frame in reversed(frames):
        if f"{os.sep}frontend{os.sep}" in frame.filename:
            place = f"{os.path.basename(frame.filename)}, line {frame.lineno}, in {frame.name}"
            return f"{place}: {frame.line}" if frame is frames[-1] else place
    return ""

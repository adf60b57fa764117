"""The self-check of an install, and the survey of what it can do."""

from __future__ import annotations

import contextlib
import inspect
import os
import platform
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tvm
from tvm import relax

from difftest.ir import traces
from difftest.ir.dtypes import numpy_dtype
from difftest.ir.stages import Stage
from difftest.worker import frontends, modules, paths, scheduling, shortcuts, warming
from difftest.worker.compat import optional, relay, tensor
from difftest.worker.messages import Probe, SelfCheck, Survey
from difftest.worker.stages import current, stage

_EXTENSION = re.compile(r"s?sse[34].*|avx.*|fma4?|xop|tbm|f16c|bmi2?|lzcnt|popcnt|movbe|gfni")

_CAPTURING = """
@R.function
def main(x: R.Tensor(("n",), "float32")):
    n = T.int64()
    @R.function
    def inner() -> R.Tensor((n,), "float32"):
        return x
    return inner()
"""

# Imported here so that every child inherits them.
_CONVERTER = optional("tvm.relax.relax_to_pyfunc_converter")
if relay is not None:
    optional("tvm.relay.testing")


def _signatures() -> dict[str, list[str]]:
    spaces = {"": modules.R, "nn.": modules.R.nn, "image.": modules.R.image}
    return {
        prefix + name: list(inspect.signature(function).parameters)
        for prefix, space in spaces.items()
        for name, function in inspect.getmembers(space, inspect.isfunction)
    }


def _lacks_lowering(name: str) -> bool:
    lowered_otherwise = ("sort", "argsort", "topk", "cumsum", "cumprod", "unique", "nonzero")
    if name in lowered_otherwise or "shape" in name or "call_" in name:
        return False
    return _works(lambda: tvm.ir.Op.get(f"relax.{name}").get_attr("FLegalize") is None)


def _cpus() -> dict[str, str]:
    """For each CPU that LLVM knows, the extensions whose instructions its code generator may choose."""
    llvm, found = tvm.target.codegen, {}
    with contextlib.suppress(Exception):
        for name in llvm.llvm_get_cpu_archlist(tvm.target.Target("llvm")):
            features = set(
                map(str, llvm.llvm_get_cpu_features(tvm.target.Target({"kind": "llvm", "mcpu": name})))
            )
            if "64bit" in features:
                found[str(name)] = " ".join(sorted(filter(_EXTENSION.fullmatch, features)))
    return found


def _works(attempt: Any) -> bool:
    try:
        return bool(attempt())
    except Exception:
        return False


def _locations() -> list[str]:
    """The folders and libraries whose change calls for a new check."""
    packages = [os.path.dirname(module.__file__) for module in (tvm, optional("tvm_ffi")) if module]
    try:
        with open("/proc/self/maps") as maps:
            mapped = {line.split(None, 5)[-1].strip() for line in maps}
    except OSError:
        mapped = set()
    return packages + sorted(file for file in mapped if os.path.basename(file).startswith("libtvm"))


def probe(_: Probe) -> Iterator[object]:
    """The harness names the cause of a failure from the last step announced. Values are not checked."""
    version, ffi = tvm.__version__, getattr(optional("tvm_ffi"), "__version__", None)
    yield SelfCheck("llvm", version, ffi)
    tvm.get_global_func("target.build.llvm")
    yield SelfCheck("ffi", version, ffi)
    stage(Stage.CONSTRUCT)
    mod = modules.execute(warming.SOURCE)["Module"]
    paths.through_json(mod)
    yield SelfCheck("build", version, ffi)
    inputs, target = [np.ones(2, "float32")], tvm.target.Target("llvm")
    current.builds = {}
    paths.relax_vm(mod, target)(inputs)
    yield SelfCheck("linker", version, ffi)
    paths.relax_reload(mod, target)(inputs)
    yield SelfCheck("survey", version, ffi)
    half = np.ones(1, numpy_dtype("bfloat16")) if optional("ml_dtypes") else None
    converted = _CONVERTER.RelaxToPyFuncConverter(mod).operator_map if _CONVERTER else {}
    passes = {}
    for dialect, space in (("relax", relax), ("relay", relay)):
        if space:
            passes[dialect] = [name for name in dir(space.transform) if name[0].isupper()]
    if optional("tvm.s_tir") and optional("tvm.tirx"):
        passes[traces.DIALECT] = scheduling.offered()
    yield Survey(
        version=version,
        ffi=ffi,
        python=platform.python_version(),
        llvm=str(tvm.target.codegen.llvm_version_major()),
        relay=relay is not None,
        converter=_CONVERTER is not None,
        signatures=_signatures(),
        converted=[name.removeprefix("relax.") for name in converted],
        registered=sorted(map(str, tvm.ir.Op.list_op_names())),
        unlowered=[name for name in _signatures() if _lacks_lowering(name)],
        passes=passes,
        options=sorted(map(str, tvm.transform.PassContext.list_configs())),
        target_pipeline=hasattr(relax, "get_default_pipeline"),
        cpus=_cpus(),
        bfloat16=_works(lambda: half is not None and tensor(half).numpy().dtype == half.dtype),
        captures_symbols=_works(lambda: modules.execute(_CAPTURING)),
        fast=_works(lambda: shortcuts.work(mod, target)),
        locations=_locations(),
        importers=frontends.survey(),
        newest_opset=frontends.newest_opset(),
    )

"""The fast route: the same executors, fed with unoptimized machine code that is compiled and linked once.

LLVM's optimizer and JIT take most of a stock build's time. Here the target's opt level is 0, a build is
written out and linked by `ld` alone, and the executable in memory borrows the kernels of the loaded
copy. An executor finds kernels only in its own imports, so libraries never resolve each other's.

Whenever a step that the stock path does not have fails, the stock path runs instead.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax

from difftest.worker import argument_checks, calibration, kernels, linking, paths
from difftest.worker.compat import imports_of
from difftest.worker.paths import Runner
from difftest.worker.stages import current, shared, stage

Path = Callable[[Any, Any], Runner]

_RELAY_PREFIX = tvm.get_global_func("relay.backend.GetPassPrefixSeq", allow_missing=True)
_DONE_IN_PREFIX = (
    "QnnLegalize", "Legalize", "SimplifyInference", "EliminateCommonSubexpr", "CombineParallelConv2d",
    "CombineParallelDense", "CombineParallelBatchMatmul", "BackwardFoldScaleAxis", "ForwardFoldScaleAxis",
    "SimplifyExpr", "CanonicalizeCast", "CanonicalizeOps", "FlattenAtrousConv", "AlterOpLayout",
    "SimplifyExprPostAlterOp", "FastMath",
)  # fmt: skip


def _linked(library: Any) -> Any:
    stage("reload")
    return linking.linked(library)


def _borrow(module: Any, libraries: list[Any]) -> None:
    module.clear_imports()
    for library in libraries:
        module.import_module(library)


def _or_stock(fast: Callable[[Any, Any], Any], run: Callable[[Any, Any], Runner], stock: Path) -> Path:
    def path(mod: Any, target: Any) -> Runner:
        try:
            built = fast(mod, target)
        except Exception:
            return stock(mod, target)
        return run(mod, built)

    return path


@shared
def _relax_builds(mod: Any, target: Any) -> dict[str, Any]:
    """The three Relax executables. Compiled mode's library holds the kernels that bytecode needs too."""
    stage("build")
    with target:
        lowered = relax.get_pipeline("default_build")(mod)
    mode = "compiled" if "relax.vm-compiled" in current.paths else "bytecode"
    with kernels.unchecked(argument_checks.needless_in_relax(lowered)):
        builds = {mode: (compiled := relax.build(lowered, target, None, None, exec_mode=mode))}
    if mode == "compiled":
        builder = relax.ExecBuilder()
        relax.vm_build._vmcodegen(builder, lowered, "bytecode")
        linked = relax._ffi_api.VMLink(builder, target, *imports_of(compiled.mod), [], {})
        builds["bytecode"] = type(compiled)(linked)
    loaded = _linked(builds["bytecode"])
    for executable in builds.values():
        _borrow(executable.mod, imports_of(loaded))
    return builds | {"loaded": loaded}


def _relax(which: str, stock: Path) -> Path:
    return _or_stock(_relax_builds, lambda _, builds: paths.run_relax(builds[which]), stock)


@shared
def _relay_simplified(mod: Any, target: Any) -> Any:
    """After the passes with which both of Relay's compilers begin."""
    stage("build")
    with target, kernels.unchecked(None):
        return _RELAY_PREFIX(True, False)(mod.clone())


def _relay_built(build: Callable[[Any, Any], Any], mod: Any, target: Any) -> Any:
    simplified, context = _relay_simplified(mod, target), tvm.transform.PassContext.current()
    disabled = [*context.disabled_pass, *_DONE_IN_PREFIX, "LabelOps"]  # Labels are for profilers.
    with (
        tvm.transform.PassContext(context.opt_level, disabled_pass=disabled, config=dict(context.config)),
        kernels.unchecked(None),
    ):
        return build(simplified, target)


@shared
def _relay_vm_builds(mod: Any, target: Any) -> tuple[Any, Any]:
    executable = _relay_built(paths.relay_vm_build, mod, target)
    code, library = executable.save()
    linked = _linked(library)
    loaded = type(executable).load_exec(code, linked)
    _borrow(executable.mod, [linked])
    return executable, loaded


@shared
def _graph_builds(mod: Any, target: Any) -> tuple[Any, Any]:
    factory = _relay_built(paths.relay_graph_build, mod, target)
    loaded = _linked(factory)
    _borrow(factory.module, imports_of(loaded))
    return factory, loaded


def _relay_pyfunc(mod: Any, target: Any) -> Runner:
    with kernels.unchecked(None), kernels.linked_at_once():
        return paths.relay_pyfunc(mod, target)


RUNNERS: dict[str, Path] = {
    **paths.RUNNERS,
    "relay.calibration": calibration.built_by(lambda mod, target: _graph_builds(mod, target)[1]),
    "relay.pyfunc": _relay_pyfunc,
    "relax.vm": _relax("bytecode", paths.relax_vm),
    "relax.vm-compiled": _relax("compiled", paths.relax_vm_compiled),
    "relax.reload": _relax("loaded", paths.relax_reload),
    "relay.vm": _or_stock(_relay_vm_builds, lambda _, both: paths.run_relay_vm(both[0]), paths.relay_vm),
    "relay.reload": _or_stock(
        _relay_vm_builds, lambda _, both: paths.run_relay_vm(both[1]), paths.relay_reload
    ),
    "relay.graph": _or_stock(
        _graph_builds, lambda mod, both: paths.run_graph(mod, both[0]), paths.relay_graph
    ),
    "relay.graph-reload": _or_stock(
        _graph_builds, lambda mod, both: paths.run_graph(mod, both[1]), paths.relay_graph_reload
    ),
}


def work(mod: Any, target: Any) -> bool:
    """Whether the shortcuts can be taken in this install. Raises if a tool or a private API is missing."""
    current.paths = ["relax.vm-compiled"]
    return bool(_relax_builds(mod, target))

"""The fast route: the same executors, fed with unoptimized machine code that is compiled and linked once.

LLVM's optimizer and JIT take most of a stock build's time. Here the target's opt level is 0, a build is
written out and linked by `ld` alone, and the executable in memory borrows the kernels of the loaded
copy. An executor finds kernels only in its own imports, so libraries never resolve each other's.

Whenever a step that the stock path does not have fails, the stock path runs instead.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tvm import relax

from difftest.ir.stages import Stage
from difftest.worker import argument_checks, calibration, fences, kernels, linking, paths, relay_builds
from difftest.worker.compat import imports_of, relay
from difftest.worker.paths import Runner
from difftest.worker.stages import current, keep_freed_memory, shared, stage

Path = Callable[[Any, Any], Runner]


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
    stage(Stage.BUILD)
    with target:
        lowered = relax.get_pipeline("default_build")(mod)
    unchecked = argument_checks.needless_in_relax(lowered)
    if not {paths.relax_vm_compiled, paths.relax_reload} & set(current.runners) and relay is None:
        # Only the kernels need be written out then. TVM 0.19 builds them in another way.
        with kernels.unchecked(unchecked), kernels.built_once():
            return {"bytecode": relax.build(lowered, target, None, None).mod}
    mode = "compiled" if paths.relax_vm_compiled in current.runners else "bytecode"
    with kernels.unchecked(unchecked):
        builds = {mode: (compiled := relax.build(lowered, target, None, None, exec_mode=mode))}
    if mode == "compiled":
        builder = relax.ExecBuilder()
        relax.vm_build._vmcodegen(builder, lowered, "bytecode")
        linked = relax._ffi_api.VMLink(builder, target, *imports_of(compiled.mod), [], {})
        builds["bytecode"] = type(compiled)(linked)
    stage(Stage.RELOAD)
    try:
        loaded = {"loaded": linking.linked(builds["bytecode"])}
        libraries = imports_of(loaded["loaded"])
    except Exception:  # An executable that does not load again leaves only its own path to stock TVM.
        loaded, libraries = {}, list(map(linking.linked, imports_of(compiled.mod)))
    for executable in builds.values():
        linking.borrow(executable.mod, libraries)
    return builds | loaded


def _relax(which: str, stock: Path) -> Path:
    return _or_stock(
        lambda *both: _relax_builds(*both)[which], lambda _, built: paths.run_relax(built), stock
    )


def _relay_vm(build: Callable[[Any, Any], Any], stock: Path) -> Path:
    return _or_stock(build, lambda _, executable: paths.run_relay_vm(executable), stock)


def _relay_pyfunc(mod: Any, target: Any) -> Runner:
    with kernels.unchecked(None), kernels.linked_at_once():
        return paths.relay_pyfunc(mod, target)


def _fenced(mod: Any, target: Any) -> Runner:
    keep_freed_memory()
    with kernels.unchecked(None), kernels.built_once():
        return fences.fenced(mod, target)


# By the stock function that each stands in for. A path that is not here runs its stock function on the fast route too.
STAND_INS: dict[Path, Path] = {
    paths.relay_calibration: calibration.built_by(relay_builds.graph),
    paths.relay_pyfunc: _relay_pyfunc,
    fences.fenced: _fenced,
    paths.relax_vm: _relax("bytecode", paths.relax_vm),
    paths.relax_vm_compiled: _relax("compiled", paths.relax_vm_compiled),
    paths.relax_reload: _relax("loaded", paths.relax_reload),
    paths.relay_vm: _relay_vm(relay_builds.vm, paths.relay_vm),
    paths.relay_reload: _relay_vm(relay_builds.reloaded_vm, paths.relay_reload),
    paths.relay_graph: _or_stock(relay_builds.graph, paths.run_graph, paths.relay_graph),
    paths.relay_graph_reload: _or_stock(
        relay_builds.reloaded_graph, paths.run_graph, paths.relay_graph_reload
    ),
}


def work(mod: Any, target: Any) -> bool:
    """Whether the shortcuts can be taken in this install. Raises if a tool or a private API is missing."""
    current.runners = [paths.relax_vm_compiled]
    return "loaded" in _relax_builds(mod, target)

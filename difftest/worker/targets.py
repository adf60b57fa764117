"""Builds and runs a Relax module for each target but the plain one. `catalog.targets` names each function.

Each takes what `paths.relax_vm` takes, and gives what it gives. Repro scripts are cut from this file.
"""

from __future__ import annotations

import contextlib
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tvm
from tvm import relax

from difftest.ir.stages import Stage
from difftest.worker.children import on_aarch64, on_riscv64, under_asan, without_memory_limit
from difftest.worker.fences import fenced
from difftest.worker.opencl import build_for_pocl
from difftest.worker.paths import Runner, relax_vm, run_relax
from difftest.worker.stages import stage


def with_parallel_loops(mod: Any) -> Any:
    """No legalized kernel has a parallel loop. So each block's outermost one becomes that, where TVM accepts it."""
    sch = tvm.s_tir.Schedule(mod, error_render_level="none")
    for name, kernel in mod.functions_items():
        if isinstance(kernel, tvm.tirx.PrimFunc) and "T.parallel(" not in kernel.script():
            sch.work_on(name.name_hint)
            with contextlib.suppress(tvm.s_tir.ScheduleError):
                for block in sch.get_child_blocks(sch.get_sblock("root")):
                    for loop in sch.get_loops(block)[:1]:
                        with contextlib.suppress(tvm.s_tir.ScheduleError):
                            sch.parallel(loop)
    return sch.mod


def on_threads(mod: Any, target: Any) -> Runner:
    stage(Stage.BUILD)
    with target:
        mod = relax.transform.LegalizeOps()(relax.backend.DispatchSortScan()(mod))
    run = relax_vm(with_parallel_loops(mod), target)

    def run_in_a_pool(*args: Any) -> Any:
        """TVM makes a pool for each thread that needs one, and reads these as it does so."""
        usual = os.environ.get("TVM_NUM_THREADS", "1")
        count = str(int(target.attrs["num-cores"]))
        os.environ.update(TVM_NUM_THREADS=count, TVM_BIND_THREADS="0", TVM_THREAD_POOL_SPIN_COUNT="0")
        try:
            with ThreadPoolExecutor(1) as executor:
                return executor.submit(run, *args).result()
        finally:
            os.environ["TVM_NUM_THREADS"] = usual

    return run_in_a_pool


def through_c(mod: Any, target: Any) -> Runner:
    stage(Stage.BUILD)
    return run_relax(relax.build(mod, target).jit(options=["-O2", "-w"]))


def gpu_build(mod: Any, target: Any) -> Any:
    """A GPU's default pipeline fuses and schedules, so kernels that have a schedule already go without it."""
    stage(Stage.BUILD)
    is_scheduled = any("tirx.is_scheduled" in (function.attrs or ()) for function in mod.functions.values())
    return relax.build(mod, target, relax_pipeline="default_build" if is_scheduled else "default")


def run_on(device: Any, executable: Any) -> Runner:
    stage(Stage.LOAD)
    vm = relax.VirtualMachine(executable, device)
    return lambda inputs: vm["main"](*[tvm.runtime.tensor(array, device) for array in inputs])


def on_pocl(mod: Any, target: Any) -> Runner:
    # Tensors on the device live in the host's memory.
    tvm.register_global_func("device_api.opencl", tvm.get_global_func("device_api.cpu"), override=True)
    stock = tvm.get_global_func("target.build.opencl")
    tvm.register_global_func("target.build.opencl", functools.partial(build_for_pocl, stock), override=True)
    try:
        return run_on(tvm.opencl(), gpu_build(mod, target))
    finally:
        tvm.register_global_func("target.build.opencl", stock, override=True)


def on_cuda(mod: Any, target: Any) -> Runner | None:
    """With no GPU, the source is only compiled, and there is nothing to run."""
    from tvm.support import nvcc

    os.environ["TVM_CUDA_COMPILE_MODE"] = "nvcc"
    if os.path.exists("/dev/nvidiactl"):
        without_memory_limit()
    executable = gpu_build(mod, target)
    if tvm.cuda().exist:
        with target:
            return run_on(tvm.cuda(), executable)
    for library in executable.mod.imports:
        for kernels in library.imports:
            with target:
                nvcc.compile_cuda(kernels.inspect_source(), target_format="cubin", compiler="nvcc")
    return None


FUNCTIONS = {
    function.__name__: function
    for function in (fenced, on_threads, through_c, under_asan, on_aarch64, on_riscv64, on_pocl, on_cuda)
}

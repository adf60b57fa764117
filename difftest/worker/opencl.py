"""An OpenCL runtime for a TVM that was built without one. TVM's own host code launches the kernels, on PoCL.

Repro scripts are cut from this file, so keep each function short and plain.
"""

from __future__ import annotations

import ctypes
import functools
import os
import tempfile
from typing import Any

import numpy as np
import tvm


@functools.cache
def opencl_library() -> Any:
    scratch = tempfile.mkdtemp(dir=os.environ.get("TMPDIR"))  # It must outlast a worker's request.
    os.environ.update(POCL_CACHE_DIR=scratch, POCL_DEVICES="basic")  # That device has one thread.
    return ctypes.CDLL(os.environ.get("OPENCL_LIBRARY", "libOpenCL.so.1"))


def cl(name: str, *args: Any) -> Any:
    """Call OpenCL. A function that makes something takes a place for its status, and any other returns it."""
    function, status = getattr(opencl_library(), f"cl{name}"), ctypes.c_int()
    if name.startswith("Create"):
        function.restype = ctypes.c_void_p
        made = ctypes.c_void_p(function(*args, ctypes.byref(status)))
    else:
        made, status.value = None, function(*args)
    if status.value:
        raise RuntimeError(f"OpenCL rejects the call of {name} with status {status.value}")
    return made


def opencl_queue() -> tuple[Any, Any, Any]:
    platform, device = ctypes.c_void_p(), ctypes.c_void_p()
    platforms, count, name = (ctypes.c_void_p * 16)(), ctypes.c_uint(), ctypes.create_string_buffer(200)
    cl("GetPlatformIDs", 16, platforms, ctypes.byref(count))
    for platform.value in platforms[: count.value]:
        cl("GetPlatformInfo", platform, 0x902, ctypes.c_size_t(200), name, None)  # Its name.
        if name.value.startswith(b"Portable"):
            break
    cl("GetDeviceIDs", platform, ctypes.c_uint64(2), 1, ctypes.byref(device), None)  # A CPU.
    context = cl("CreateContext", None, 1, ctypes.byref(device), None, None)
    return context, device, cl("CreateCommandQueue", context, device, ctypes.c_uint64(0))


def launch_kernel(queue: Any, kernel: Any, function: Any, *args: Any) -> None:
    """The arguments are the kernel's own, and then the extent of each of its thread axes."""
    for place, (param, arg) in enumerate(zip(function.params, args)):
        if arg is None or isinstance(arg, ctypes.c_void_p):
            cl("SetKernelArgSVMPointer", kernel, place, arg)  # PoCL can reach any memory of the host's.
        else:
            value = np.array(arg, str(getattr(param, "ty", param).dtype)).tobytes()
            cl("SetKernelArg", kernel, place, ctypes.c_size_t(len(value)), value)
    extents = dict(zip(map(str, function.attrs["tirx.kernel_launch_params"]), args[len(function.params) :]))
    threads = [extents.get(f"threadIdx.{axis}", 1) for axis in "xyz"]
    grid = [extents.get(f"blockIdx.{axis}", 1) * count for axis, count in zip("xyz", threads)]
    if all(grid):
        sizes = ctypes.c_size_t * 3
        cl("EnqueueNDRangeKernel", queue, kernel, 3, None, sizes(*grid), sizes(*threads), 0, None, None)
        cl("Finish", queue)


def build_for_pocl(stock: Any, functions: Any, target: Any) -> None:
    """Stands in for TVM's last step. With no device module, the host code looks among the global functions."""
    source = ctypes.c_char_p(stock(functions, target).inspect_source().encode())
    context, device, queue = opencl_queue()
    program = cl("CreateProgramWithSource", context, 1, ctypes.byref(source), None)
    if opencl_library().clBuildProgram(program, 1, ctypes.byref(device), b"-w", None, None):
        log = ctypes.create_string_buffer(2**20)
        cl("GetProgramBuildInfo", program, device, 0x1183, ctypes.c_size_t(len(log)), log, None)  # Its log.
        raise RuntimeError(f"Compilation error:\n{log.value.decode(errors='replace')}")
    for _, function in functions.functions_items():
        name = str(function.attrs["global_symbol"])
        kernel = cl("CreateKernel", program, name.encode())
        tvm.register_global_func(
            name, functools.partial(launch_kernel, queue, kernel, function), override=True
        )

"""Answers a `Measure`: what a module gives on stock TVM, and whether that can be relied on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from difftest.ir.stages import Stage
from difftest.worker import modules, paths
from difftest.worker.checking import tensors_of
from difftest.worker.compat import from_dlpack
from difftest.worker.messages import Measure, Measured
from difftest.worker.stages import POISON, fill_new_memory, stage

_OTHER_POISON = 190  # As a float it is positive, where the usual byte gives a negative one.
_MARGIN, _ALIGNMENT = 2**16, 64  # Bytes. Kernels take it that data is so aligned.


def _entry(request: Measure) -> Any:
    """The built main. It keeps no pool of memory, so a kernel finds only the poison in a new buffer."""
    stage(Stage.CONSTRUCT)
    mod, target = modules.execute(request.code)["mod"], tvm.target.Target("llvm")
    if request.dialect == "relay":
        from tvm.runtime.vm import VirtualMachine

        return VirtualMachine(paths.relay_vm_build(mod, target), tvm.cpu(), memory_cfg="naive").run
    for name in request.prerequisites:
        stage(name)
        mod = getattr(relax.transform, name)()(mod)
    executable = paths.relax_build(mod, target)
    stage(Stage.LOAD)
    return relax.VirtualMachine(executable, tvm.cpu(), memory_cfg="naive")["main"]


def _amid_poison(array: Any, poison: int) -> Any:
    """The array as a tensor with poison on both sides. A kernel that made-up inputs lead astray then reads that."""
    data = np.frombuffer(array.tobytes(), "uint8")
    room = np.full(_MARGIN + data.size + _MARGIN, poison ^ 0xFF, "uint8")  # glibc inverts its byte too.
    start = _MARGIN - room.ctypes.data % _ALIGNMENT
    room[start : start + data.size] = data
    return from_dlpack(room[start:])._create_view(array.shape, array.dtype.name)


def measure(request: Measure) -> Iterator[object]:
    main, overwritten = _entry(request), set()

    def run(inputs: Sequence[Any], poison: int) -> list[Any]:
        fill_new_memory(poison)
        arguments = [_amid_poison(array, poison) for array in inputs]
        result = tensors_of(main(*arguments))
        for place, (argument, array) in enumerate(zip(arguments, inputs)):
            if argument.numpy().tobytes() != array.tobytes():
                overwritten.add(place)
        return result

    stage(Stage.RUN)
    results = [run(inputs, POISON[1]) for inputs in request.inputs]
    again = run(request.inputs[0], _OTHER_POISON)
    fill_new_memory(POISON[1])
    yield Measured(results, again, sorted(overwritten))

"""relax.vm: wrong-value. Exits non-zero while the bug is there."""

import os

os.environ.update(TOPHUB_LOCATION="NONE", TVM_NUM_THREADS="1", OMP_NUM_THREADS="1")
import numpy as np
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R

tensor = getattr(tvm.runtime, "tensor", None) or tvm.nd.array


@I.ir_module
class Module:
    @R.function
    def main(x0: R.Tensor((1,), "float32")):
        with R.dataflow():
            v0 = R.cos(x0)
            R.output(v0)
        return v0


mod = Module


def flatten(value):
    if isinstance(value, str):
        raise TypeError(f"the result is a string: {value[:200]}")
    if hasattr(value, "numpy") or not hasattr(value, "__len__"):
        return [np.array(value.numpy() if hasattr(value, "numpy") else value)]
    return [array for i in range(len(value)) for array in flatten(value[i])]


def relax_build(mod, target):
    return relax.build(mod, target)


def run_relax(executable):
    vm = relax.VirtualMachine(executable, tvm.cpu())
    return lambda inputs: vm["main"](*map(tensor, inputs))


def relax_vm(mod, target):
    return run_relax(relax_build(mod, target))


target = tvm.target.Target({"kind": "llvm"})
run = relax_vm(mod, target)
inputs = [np.array([1.0], "float32")]
actual = flatten(run(inputs))[0]
expected = np.array([0.5403023], "float32")
print("expected:", expected, "actual:", actual, sep="\n")
assert np.allclose(actual.astype("float64"), expected.astype("float64"), 0, 5.5e-07, True)

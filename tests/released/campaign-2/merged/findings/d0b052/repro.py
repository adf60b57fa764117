"""relax.vm: error. Exits non-zero while the bug is there."""
import os
os.environ.update(TOPHUB_LOCATION="NONE", TVM_NUM_THREADS="1", OMP_NUM_THREADS="1")
import numpy as np
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R
tensor = getattr(tvm.runtime, 'tensor', None) or tvm.nd.array

@I.ir_module
class Module:
    @R.function
    def main(x0: R.Tensor((1,), "float32"), x1: R.Tensor((1,), "float32"), x2: R.Tensor((1,), "float32")):
        with R.dataflow():
            v0 = (x1, x2)
            v1 = (x0, v0)
            v2 = v1[1]
            v3 = v2[1]
            R.output(v3)
        return v3

mod = Module

def flatten(value):
    if isinstance(value, str):
        raise TypeError(f'the result is a string: {value[:200]}')
    if hasattr(value, 'numpy') or not hasattr(value, '__len__'):
        return [np.array(value.numpy() if hasattr(value, 'numpy') else value)]
    return [array for i in range(len(value)) for array in flatten(value[i])]
def relax_pass(mod, transform, target):
    with target:
        mod = transform(mod)
    assert getattr(relax.analysis, 'check_well_formed', relax.analysis.well_formed)(mod), 'ill-formed module'
    return mod
def relax_build(mod, target):
    return relax.build(mod, target)
def run_relax(executable):
    vm = relax.VirtualMachine(executable, tvm.cpu())
    return lambda inputs, name='main', *more: vm[name](*map(tensor, inputs), *more)
def relax_vm(mod, target):
    return run_relax(relax_build(mod, target))

target = tvm.target.Target({'kind': 'llvm'})
mod = relax_pass(mod, relax.transform.FuseOps(), target)
mod = relax_pass(mod, relax.transform.FuseTIR(), target)
run = relax_vm(mod, target)
inputs = [np.array([1.0], "float32"), np.array([1.0], "float32"), np.array([1.0], "float32")]
print("expected: a result")
print("actual:", flatten(run(inputs)))

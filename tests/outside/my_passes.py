"""Relax passes and paths as a user would write them. Some are wrong on purpose."""

import os

import tvm
from tvm import relax


def _rewritten(function, mod, rules):
    @relax.expr_functor.mutator
    class Rewriter(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            rule = rules.get(getattr(call.op, "name", "").removeprefix("relax."))
            return rule(*call.args) if rule else call

    return Rewriter(mod).visit_expr(function)


def _swapped(op):
    return lambda a, b: getattr(relax.op, op)(b, a)


@relax.transform.function_pass(opt_level=0)
def SwapOperands(function, mod, context):
    """Wrong for subtract."""
    return _rewritten(function, mod, {op: _swapped(op) for op in ("add", "multiply", "subtract")})


@relax.transform.function_pass(opt_level=0)
class Swap:
    def __init__(self, op):
        self.op = op

    def transform_function(self, function, mod, context):
        return _rewritten(function, mod, {self.op: _swapped(self.op)})


def swap_in_place(mod, op):
    mod["main"] = _rewritten(mod["main"], mod, {op: _swapped(op)})
    return mod


def xor_as_not_equal(mod):
    """Right, but TVM cannot build not_equal on booleans."""
    mod["main"] = _rewritten(mod["main"], mod, {"logical_xor": relax.op.not_equal})
    return mod


def calls_fold_constant():
    return relax.transform.FoldConstant()


def needs_tir(mod):
    assert "R.call_tir" in mod.script(), "not lowered"
    return relax.transform.DeadCodeElimination()(relax.transform.ToNonDataflow()(mod))


def aborts_on_exp(mod):
    if "R.exp(" in mod.script():
        os.abort()
    return mod


def vm_of_swapped(mod, target):
    """A wrong path, which gives NumPy arrays."""
    vm = relax.VirtualMachine(relax.build(SwapOperands(mod), target), tvm.cpu())
    return lambda inputs: vm["main"](*map(tvm.runtime.tensor, inputs)).numpy()

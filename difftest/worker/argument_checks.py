"""Says which kernels can do without checking their arguments, which is half of their machine code.

The checks catch a lowering whose result is not of the type that its op declares. So they go only where the
compiler's own types already show that they would pass.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from typing import Any

import tvm
from tvm import relax

from difftest.worker.compat import TENSOR_TYPE, TIR, same_structure, type_of


def _calls(expr: Any) -> Iterator[Any]:
    if isinstance(expr, relax.SeqExpr):
        for block in expr.blocks:
            for binding in block.bindings:
                yield from _calls(binding.value)
    elif isinstance(expr, relax.If):
        yield from _calls(expr.true_branch)
        yield from _calls(expr.false_branch)
    elif isinstance(expr, relax.Call) and isinstance(expr.op, tvm.ir.GlobalVar):
        yield expr


def needless_in_relax(lowered: Any) -> set[str]:
    """The kernels that are only ever called with tensors of the very types that they take.

    A lowered module has lost its symbolic shapes, so a kernel that takes one is never among these.
    """
    functions, fits = dict(lowered.functions_items()), dict[str, bool]()
    for function in functions.values():
        for call in _calls(function.body) if isinstance(function, relax.Function) else ():
            if isinstance(kernel := functions.get(call.op), TIR.PrimFunc):
                given, name = [type_of(arg) for arg in call.args], str(call.op.name_hint)
                known = all(isinstance(t, TENSOR_TYPE) and t.shape is not None for t in given)
                fits[name] = fits.get(name, True) and known and same_structure(given, type_of(kernel).params)
    return {name for name in fits if fits[name]}


def lowered_as_declared(call: Any, outputs: Any) -> bool:
    """Whether the tensors that a Relay call was lowered to have its own type, and that is static."""

    def described(tensor: Any) -> tuple[str, list[Any]]:
        return tensor.dtype, [getattr(dim, "value", None) for dim in tensor.shape]

    declared = getattr(call.checked_type, "fields", [call.checked_type])
    if not all(hasattr(field, "shape") for field in declared):
        return False
    types = list(map(described, declared))
    return types == list(map(described, outputs)) and all(None not in shape for _, shape in types)


def without(mod: Any, names: Set[str] | None) -> Any:
    """The TIR module with no checks in these kernels, or with None, in any."""
    chosen = {
        name: function for name, function in mod.functions_items() if names is None or name.name_hint in names
    }
    if not chosen:
        return mod
    mod = mod.clone()
    mod.update(TIR.transform.SkipAssert()(tvm.IRModule(chosen)))
    return mod

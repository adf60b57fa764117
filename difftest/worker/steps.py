"""What happens to a module on its way to a build, besides TVM's own passes. Repro scripts are cut from this file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tvm import relax

from difftest.worker.compat import TENSOR_TYPE, name_of, type_of


def unfuse_below(least: int) -> Callable[[Any], Any]:
    def unfuse(mod: Any) -> Any:
        mod = mod.clone()
        for name, f in mod.functions_items():
            if isinstance(f, relax.Function) and f.attrs and "Primitive" in f.attrs:  # noqa: SIM102
                if (
                    sum(isinstance(b.value, relax.Call) for block in f.body.blocks for b in block.bindings)
                    < least
                ):
                    mod[name] = f.without_attr("Primitive")
        return mod

    return unfuse


def with_parameter_types(types: dict[str, Any]) -> Any:
    update = getattr(relax.transform, "UpdateParamType", None) or relax.transform.UpdateParamStructInfo
    return update(lambda var: TENSOR_TYPE(*types[name_of(var)]) if name_of(var) in types else None)


def without_back_ends(mod: Any) -> Any:
    """The functions that were merged for an external back end become ordinary ones."""
    mod = mod.clone()
    for name, f in mod.functions_items():
        if f.attrs and "Codegen" in f.attrs:
            mod[name] = f.without_attr("Codegen")
    return relax.transform.LambdaLift()(mod)


def relax_result(mod: Any) -> Any:
    return type_of(mod["main"].body)


def relay_result(mod: Any) -> Any:
    return mod["main"].body.checked_type


def assert_type_kept(old: Any, new: Any) -> None:
    """A pass may learn or forget a size, but not change one."""
    message = f"the result's type changed from {old} to {new}"
    if hasattr(old, "fields") and hasattr(new, "fields"):
        assert len(old.fields) == len(new.fields), message
        for pair in zip(old.fields, new.fields):
            assert_type_kept(*pair)
    elif getattr(old, "shape", None) is not None and getattr(new, "shape", None) is not None:
        assert str(old.dtype) == str(new.dtype), message
        if hasattr(old.shape, "__len__") and hasattr(new.shape, "__len__"):
            sizes = [[getattr(dim, "value", None) for dim in t.shape] for t in (old, new)]
            assert len(sizes[0]) == len(sizes[1]) and all(None in p or p[0] == p[1] for p in zip(*sizes)), (
                message
            )

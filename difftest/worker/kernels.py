"""The builds that TVM makes on its own, on the fast route: for constant folding, the interpreter and Relay's converter.

Constant folding would compile each op at LLVM's highest level, whatever the target says, and again in every build.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tvm

from difftest.worker.compat import optional, same_structure

_MOST_KERNELS = 300
_register = getattr(tvm, "register_global_func", None) or tvm.register_func
_hash = getattr(tvm.ir, "structural_hash", None) or optional("tvm_ffi").structural_hash
_LOWERING = optional("tvm.relay.backend.te_compiler")
_LIBINFO = functools.cache(tvm.support.libinfo) if _LOWERING else None
_built: dict[tuple[int, str], tuple[Any, Any]] = {}


def _unoptimized(build: Any, mod: Any, target: Any) -> Any:
    if "opt-level" not in target.attrs:
        target = tvm.target.Target({**target.export(), "opt-level": 0})
    return build(mod, target)


def _remembered(build: Any, mod: Any, target: Any) -> Any:
    key = _hash(mod), f"{target} {tvm.transform.PassContext.current()}"
    if key not in _built or not same_structure(_built[key][0], mod):
        if len(_built) >= _MOST_KERNELS:
            _built.clear()
        _built[key] = mod, build(mod, target)
    return _built[key][1]


_WRAPPERS: dict[str, Callable[..., Any]] = {
    "target.build.llvm": _unoptimized,
    "tirx.build": _remembered,
    "relay.backend.build": _remembered,
}


@contextlib.contextmanager
def cheap_inner_builds() -> Iterator[None]:
    """Everything is put back afterwards, so the next request meets stock TVM."""
    with contextlib.ExitStack() as undo:
        for name, wrapper in _WRAPPERS.items():
            if original := tvm.get_global_func(name, allow_missing=True):
                undo.callback(_register, name, original, override=True)
                _register(name, functools.partial(wrapper, original), override=True)
        if hasattr(_LOWERING, "libinfo"):
            # Relay asks for TVM's build flags at every op, which takes a third of its time.
            undo.callback(setattr, _LOWERING, "libinfo", _LOWERING.libinfo)
            _LOWERING.libinfo = _LIBINFO
        yield

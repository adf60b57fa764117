"""Makes TVM's way from TIR to machine code cheap on the fast route, in the builds that it makes on its own too.

Constant folding would compile each op at LLVM's highest level, whatever the target says, and again in every build.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Set
from typing import Any

import tvm

from difftest.worker import argument_checks, linking, parsing
from difftest.worker.compat import TIR, optional, same_structure
from difftest.worker.stages import current

_MOST_KERNELS = 300
# TVM always emits debug information, and LLVM would follow each variable in it through the machine code.
_NO_VARIABLE_TRACKING = [f"-livedebugvalues-input-{what}-limit:uint=0" for what in ("bb", "dbg-value")]
_register = getattr(tvm, "register_global_func", None) or tvm.register_func
_hash = getattr(tvm.ir, "structural_hash", None) or optional("tvm_ffi").structural_hash
_built: dict[tuple[int, str], tuple[Any, Any]] = {}

_STAND_INS = list(parsing.STAND_INS)
if hasattr(_LOWERING := optional("tvm.relay.backend.te_compiler"), "libinfo"):
    # Relay asks for TVM's build flags at every op, which takes a third of its time.
    _STAND_INS.append((_LOWERING, "libinfo", functools.cache(_LOWERING.libinfo)))
if _SCHEDULE := getattr(optional("tvm.s_tir"), "Schedule", None):
    # Checking the Python types of a primitive's arguments takes several times as long as the primitive.
    for _name, _method in vars(_SCHEDULE).items():
        if hasattr(_method, "__wrapped__") and not _name.startswith("_"):
            _STAND_INS.append((_SCHEDULE, _name, _method.__wrapped__))


@contextlib.contextmanager
def unchecked(names: Set[str] | None) -> Iterator[None]:
    """Build these kernels without their argument checks. With None: all, unless a Relay op is lowered amiss."""
    before, current.unchecked = current.unchecked, names
    try:
        yield
    finally:
        current.unchecked = before


def _watched(lower: Any, call: Any, *others: Any) -> Any:
    lowered = lower(call, *others)
    if current.unchecked is None and not argument_checks.lowered_as_declared(call, lowered.outputs):
        current.unchecked = set()
    return lowered


def _unoptimized(build: Any, mod: Any, target: Any) -> Any:
    target = tvm.target.Target({"opt-level": 0, "cl-opt": _NO_VARIABLE_TRACKING, **target.export()})
    return build(argument_checks.without(mod, current.unchecked), target)


def _callable(build: Any, mod: Any, target: Any, **options: Any) -> Any:
    library = build(mod, target, **options)
    try:
        return linking.linked(library)
    except Exception:
        return library  # It is left to the JIT.


def _remembered(build: Any, mod: Any, target: Any, **options: Any) -> Any:
    unchecked = None if current.unchecked is None else sorted(current.unchecked)
    key = _hash(mod), f"{target} {tvm.transform.PassContext.current()} {unchecked} {options}"
    if key not in _built or not same_structure(_built[key][0], mod):
        if len(_built) >= _MOST_KERNELS:
            _built.clear()
        _built[key] = mod, _callable(build, mod, target, **options)
    return _built[key][1]


_WRAPPERS: dict[str, Callable[..., Any]] = {
    "target.build.llvm": _unoptimized,
    "tirx.build": _remembered,
    "relay.backend.build": _remembered,
    "relay.backend.lower_call": _watched,
}


@contextlib.contextmanager
def _wrapped(name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    if original := tvm.get_global_func(name, allow_missing=True):
        _register(name, functools.partial(wrapper, original), override=True)
    try:
        yield
    finally:
        if original:
            _register(name, original, override=True)


def linked_at_once() -> contextlib.AbstractContextManager[None]:
    """For a path that compiles kernels only to call them."""
    return _wrapped("target.build.llvm", _callable)


@contextlib.contextmanager
def built_once() -> Iterator[None]:
    """For a path that calls `tirx.build` from Python. Many schedules, or variations of a model, have the same kernels."""
    stock = TIR.build
    TIR.build = functools.partial(_remembered, stock)
    try:
        yield
    finally:
        TIR.build = stock


@contextlib.contextmanager
def cheaply() -> Iterator[None]:
    """Everything is put back afterwards, so the next request meets stock TVM."""
    with contextlib.ExitStack() as undo:
        for name, wrapper in _WRAPPERS.items():
            undo.enter_context(_wrapped(name, wrapper))
        for module, name, stand_in in _STAND_INS:
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, stand_in)
        yield

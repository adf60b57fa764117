"""The part of `worker.recording` that watches a script schedule and build kernels.

A step is noted under the name `tir.NAME`, with its arguments in the forms of `ir.traces`.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import tvm
from tvm import relax

from difftest.catalog import paths, primitives
from difftest.ir import traces
from difftest.worker import kernel_modules
from difftest.worker.compat import TIR, kind, name_of, optional, same_structure
from difftest.worker.messages import Attempt, Fed, Unchecked
from difftest.worker.places import Places
from difftest.worker.stages import current

Steps = list[tuple[str, dict[str, Any]]]

(_PATH,) = paths.of_kind("relax", paths.Kind.SCHEDULE)
_SCHEDULE = getattr(optional("tvm.s_tir"), "Schedule", None)
_OPERATORS = {"Add": "+", "Sub": "-", "Mul": "*", "FloorDiv": "//", "FloorMod": "%"}
_BY_DESIGN = (
    "unsafe_set_dtype",
    "unsafe_hide_buffer_access",
    "annotate_buffer_access",
    "fuse_reduction_epilogue",
)
_UNRECORDED = (*_BY_DESIGN, "tensorize", "read_at", "write_at")


class Recorder(Protocol):
    def watch(self, owner: Any, name: str, call: Callable[..., Any]) -> None: ...

    def history(self, mod: Any) -> tuple[int, Steps] | None: ...

    def remember(self, mod: Any, origin: int, steps: Steps) -> None: ...


@dataclass(frozen=True)
class _History:
    """origin: the number of the module that it began in. given: the kernel's parameters that are that module's."""

    origin: int
    steps: Steps
    given: list[int]


def _index(expr: Any, axes: Any) -> str:
    if kind(expr) == "IntImm":
        return str(int(expr))
    if kind(expr) == "Cast":
        return _index(expr.value, axes)
    if kind(expr) in _OPERATORS:
        return f"({_index(expr.a, axes)} {_OPERATORS[kind(expr)]} {_index(expr.b, axes)})"
    return f"i{[axis.same_as(expr) for axis in axes].index(True)}"


def _as_data(sch: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Raises an exception if an argument has none of the forms."""
    places = Places(sch)
    if isinstance(given.get("block"), str):
        given["block"] = sch.get_sblock(given["block"])
    rank = None
    if "buffer" in given:
        access, index, buffer = sch._normalize_buffer_arg(given["block"], given["buffer"])
        given["buffer"], rank = [access, index], len(buffer.shape)

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if kind(value) in ("SBlockRV", "LoopRV"):
            return places.describe(value)
        if inspect.isfunction(value):
            value = TIR.IndexMap.from_func(value, ndim=rank)
        if kind(value) == "IndexMap":
            axes = value.initial_indices
            return {"rank": len(axes), "map": [_index(index, axes) for index in value.final_indices]}
        if kind(value) == "Var":  # A factor that was sampled.
            return int(sch.get(value))
        return getattr(value, "value", value)

    args = json.loads(json.dumps({key: plain(value) for key, value in given.items()}))
    traces.check(args)
    return dict(args)


def _kernels_in(mod: Any) -> dict[str, Any]:
    """Empty unless it is a kernel, or a module of nothing else, in a TVM whose schedules can be followed."""
    if _SCHEDULE is None:
        return {}
    if isinstance(mod, TIR.PrimFunc):
        return {"main": mod}
    functions = (
        {name_of(name): f for name, f in mod.functions_items()} if isinstance(mod, tvm.IRModule) else {}
    )
    return functions if all(isinstance(f, TIR.PrimFunc) for f in functions.values()) else {}


def _bare(kernel: Any) -> Any:
    for attribute in ("global_symbol", "tirx.is_scheduled", "tirx.noalias"):
        kernel = kernel.without_attr(attribute)
    return kernel


def _target_name(target: Any) -> str:
    return target if isinstance(target, str) else str(getattr(getattr(target, "kind", None), "name", ""))


class KernelRecorder:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._seen: list[tuple[Any, _History]] = []
        self._built: list[tuple[Any, dict[str, _History]]] = []

    def _history(self, kernel: Any) -> _History | None:
        """A kernel that no watched step has made is a new start."""
        bare = _bare(kernel)
        for other, history in self._seen:
            if same_structure(other, bare):
                return history
        try:
            mod, given = kernel_modules.around(kernel)
        except Exception as error:
            current.note(Unchecked(f"A kernel is not checked, since {str(error).strip()[:200]}."))
            return None
        found = self._recorder.history(mod)
        assert found
        self._seen.append((bare, _History(found[0], [], given)))
        return self._seen[-1][1]

    def _step(self, mod: Any, kernel: str, name: str, args: dict[str, Any], apply: Callable[[], Any]) -> None:
        """Note the step, and then have `apply` take it and give the new module."""
        kernels, step = _kernels_in(mod), f"{traces.DIALECT}.{name}"
        if not kernels:
            found = self._recorder.history(mod)
            assert found
            steps = [*found[1], (step, args | ({traces.KERNEL: kernel} if kernel else {}))]
            current.note(Attempt(found[0], steps))
            self._recorder.remember(apply(), found[0], steps)
            return
        after = {}
        for own in [kernel] if kernel else kernels:
            if before := self._history(kernels[own]):
                after[own] = _History(before.origin, [*before.steps, (step, args)], before.given)
                current.note(Attempt(before.origin, after[own].steps))
        changed = _kernels_in(apply())
        for own, history in after.items():
            # With a new layout for a parameter it takes other inputs, so it is a new start.
            if own in changed and kernel_modules.signature(changed[own]) == kernel_modules.signature(
                kernels[own]
            ):
                self._seen.insert(0, (_bare(changed[own]), history))

    def _described(self, sch: Any, given: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
        """The kernel that the arguments are of, and the arguments as data."""
        working_on = [name_of(sch.func_working_on)] if sch.func_working_on is not None else []
        others = [name_of(name) for name, f in sch.mod.functions_items() if not isinstance(f, relax.Function)]
        for kernel in dict.fromkeys(working_on + others):
            spare = sch.copy()
            spare.work_on(kernel)
            with contextlib.suppress(Exception):
                return kernel, _as_data(spare, dict(given))
        return None

    def primitive(self, name: str, stock: Any, sch: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(list(inspect.signature(stock).bind(sch, *args, **kwargs).arguments.items())[1:])
        if "ordered_loops" in given:
            given["loops"] = given.pop("ordered_loops")
        record = primitives.PRIMITIVES.get(name)
        is_promised = record and not any(given.get(key) for key in record.unchecked)
        described = self._described(sch, given) if is_promised else None
        if described is None:
            current.note(
                Unchecked(f"Its call of {name} is not checked: the schedule is followed anew after it.")
            )
            return stock(sch, *args, **kwargs)
        results = []

        def apply() -> Any:
            results.append(stock(sch, *args, **kwargs))
            return sch.mod

        self._step(sch.mod, described[0], name, described[1], apply)
        return results[0]

    def transform(self, stock: Any, transform: Any, mod: Any) -> Any:
        """None unless it is dlight or one of the optional passes, which this then applies."""
        name, args = str(transform.info.name).rpartition(".")[2], {}
        if name not in primitives.PRIMITIVES or not isinstance(mod, tvm.IRModule) or _SCHEDULE is None:
            return None
        if name == primitives.DLIGHT:
            rules = [f"{type(rule).__module__.split('.')[-2]}.{kind(rule)}" for rule in transform.rules]
            if not set(rules) <= set(primitives.DLIGHT_RULES):
                return None
            args = {"rules": rules}
        results = []

        def apply() -> Any:
            results.append(stock(transform, mod))
            return results[0]

        self._step(mod, "", name, args, apply)
        return results[0]

    def build(self, stock: Any, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(stock).bind(*args, **kwargs).arguments
        histories = {}
        for name, kernel in _kernels_in(next(iter(given.values()))).items():
            if history := self._history(kernel):
                histories[name] = history
                current.note(
                    Attempt(history.origin, history.steps, _PATH, None, _target_name(given.get("target")))
                )
        built = stock(*args, **kwargs)
        self._built.append((built, histories))
        return built

    def _feed(self, library: Any, name: str, args: Any) -> None:
        for built, histories in self._built:
            history = histories.get(name) or next(iter(histories.values()), None)
            if built is library and history and all(hasattr(arg, "numpy") for arg in args):
                with contextlib.suppress(IndexError):
                    current.note(
                        Fed(history.origin, "main", [args[place].numpy() for place in history.given], {})
                    )

    def call(self, stock: Any, library: Any, *args: Any) -> Any:
        self._feed(library, "main", args)
        return stock(library, *args)

    def get_function(self, stock: Any, library: Any, name: str) -> Any:
        function = stock(library, name)
        if not any(built is library and histories for built, histories in self._built):
            return function

        def feeding(*args: Any) -> Any:
            self._feed(library, name, args)
            return function(*args)

        return feeding

    def watch_tvm(self) -> None:
        watch = self._recorder.watch
        if _SCHEDULE is None:
            return
        for name in (*primitives.PRIMITIVES, *_UNRECORDED):
            watch(_SCHEDULE, name, functools.partial(self.primitive, name))
        for owner in (tvm, TIR):
            watch(owner, "build", self.build)
        for library in (tvm.runtime.Module, tvm.runtime.Executable):
            watch(library, "__call__", self.call)
            watch(library, "__getitem__", self.get_function)

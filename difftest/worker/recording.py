"""Answers a `Record`: runs a user's script with TVM's entry points watched.

The watching changes nothing that TVM does. It is never undone, since the process serves this one request.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import tvm
from tvm import relax

from difftest.ir.stages import Stage
from difftest.worker import failures, handed_models, modules
from difftest.worker.compat import name_of, optional, relay, same_structure
from difftest.worker.messages import Attempt, Fed, Handed, ImporterUsed, ModelHanded, Record, ScriptFailed
from difftest.worker.recording_kernels import KernelRecorder
from difftest.worker.stages import current, stage

Steps = list[tuple[str, dict[str, Any]]]

_USUAL_OPT_LEVEL = 2
# These only fill in what a module leaves out, so a file that applies them still just defines its module.
_COMPLETING = ("InferType", "Normalize")
_FUSING = ("LegalizeOps", "AnnotateTIROpPattern", "FoldConstant", "FuseOps", "FuseTIR")
_EXECUTORS = {"graph": "relay.graph", "vm": "relay.vm", "debug": "relay.interpreter"}


def _dialect(mod: Any) -> str | None:
    """None for a module of kernels only."""
    for _, function in mod.functions_items():
        if isinstance(function, relax.Function):
            return "relax"
        if relay and isinstance(function, relay.Function):
            return "relay"
    return None


def _handed(mod: Any, dialect: str) -> Handed:
    """As text that a person can read, if TVM reads that back unchanged."""
    with contextlib.suppress(Exception):
        if dialect == "relay":
            text = relay.transform.InferType()(mod).astext() + "\n"
            relay.parse(text)
            return Handed(dialect, "relay", text)
        text = mod.script(show_meta=True)
        if same_structure(modules.execute(text)["Module"], mod):
            return Handed(dialect, "script", text)
    return Handed(dialect, "json", tvm.ir.save_json(mod))


def _array(value: Any) -> Any:
    """None unless it is a tensor."""
    if isinstance(value, np.ndarray | np.generic):
        return np.array(value)
    if hasattr(value, "numpy"):
        return np.array(value.detach().numpy() if hasattr(value, "detach") else value.numpy())
    return None


def _parameter_names(mod: Any) -> list[list[str]]:
    return [
        [name_of(param) for param in f.params] for name, f in mod.functions_items() if name_of(name) == "main"
    ]


class _Recorder:
    def __init__(self) -> None:
        self._inside = False  # TVM is at work, so any call is its own and not the script's.
        self._count = 0
        self.kernels = KernelRecorder(self)
        self._built: int | None = None
        # By their hashes, which are their addresses. So each object is kept, and no other can take its place.
        self._made: dict[int, tuple[Any, Steps]] = {}
        self._histories: dict[int, tuple[Any, Any, int, Steps]] = {}

    def watch(self, owner: Any, name: str, call: Callable[..., Any]) -> None:
        """`call` gets TVM's own function and the script's arguments."""
        stock = getattr(owner, name, None)
        if stock is None:
            return

        @functools.wraps(stock)
        def watched(*args: Any, **kwargs: Any) -> Any:
            # An importer applies passes of its own.
            if self._inside or ".frontend." in sys._getframe(1).f_globals.get("__name__", ""):
                return stock(*args, **kwargs)
            self._inside = True
            try:
                return call(stock, *args, **kwargs)
            finally:
                self._inside = False

        setattr(owner, name, watched)

    def history(self, mod: Any) -> tuple[int, Steps] | None:
        """The module that it came from, and the passes since. One that the script has edited is a new start."""
        dialect = _dialect(mod) if isinstance(mod, tvm.IRModule) else None
        if dialect is None:
            return None
        _, copy, origin, steps = self._histories.get(hash(mod), (None, None, 0, []))
        if copy is None or not same_structure(copy, mod):
            current.note(_handed(mod, dialect))
            origin, steps, self._count = self._count, [], self._count + 1
            self.remember(mod, origin, steps)
        return origin, steps

    def remember(self, mod: Any, origin: int, steps: Steps) -> None:
        self._histories[hash(mod)] = mod, mod.clone(), origin, steps

    def import_model(self, dialect: str, form: str, stock: Any, *args: Any, **kwargs: Any) -> Any:
        model, options = handed_models.arguments(stock, args, kwargs)
        try:
            data = handed_models.saved(form, model)
        except Exception:
            # It is no model, which the importer will say, or one that its framework cannot save.
            return _import_model(stock, *args, **kwargs)
        current.note(ModelHanded(dialect, form, data, handed_models.passed_on(options)))
        origin, self._count = self._count, self._count + 1
        current.note(Attempt(origin, []))
        result = stock(*args, **kwargs)
        if not handed_models.moves_weights(options):
            self.remember(result[0] if isinstance(result, tuple) else result, origin, [])
        return result

    def make_pass(self, stock: Any, *args: Any, **kwargs: Any) -> Any:
        made = stock(*args, **kwargs)
        if isinstance(made, tvm.transform.Pass):
            with contextlib.suppress(TypeError):  # Only plain data can stand in a spec.
                given = json.loads(json.dumps(inspect.signature(stock).bind(*args, **kwargs).arguments))
                self._made[hash(made)] = made, [(stock.__name__, given)]
        return made

    def make_pipeline(self, stock: Any, *args: Any, **kwargs: Any) -> Any:
        """`zero`, and the pipeline of a CPU target, both fuse before they go on as a plain build does."""
        made = stock(*args, **kwargs)
        name = inspect.signature(stock).bind(*args, **kwargs).arguments.get("name", "zero")
        if name == "zero":
            self._made[hash(made)] = made, [(step, {}) for step in _FUSING]
        return made

    def _steps(self, transform: Any) -> Steps | None:
        """None if it is not made of TVM's own passes with plain arguments."""
        if hash(transform) in self._made:
            return self._made[hash(transform)][1]
        if not isinstance(transform, tvm.transform.Sequential):
            return None
        steps, context = [], tvm.transform.PassContext.current()
        for member in transform.passes:
            if member.info.opt_level > context.opt_level or member.info.name in context.disabled_pass:
                continue  # A sequence skips it.
            own = self._steps(member)
            if own is None:
                return None
            steps += own
        return steps

    def apply_pass(self, stock: Any, transform: Any, mod: Any) -> Any:
        if (scheduled := self.kernels.transform(stock, transform, mod)) is not None:
            return scheduled
        steps = self._steps(transform)
        if steps is None or all(name in _COMPLETING for name, _ in steps):
            return stock(transform, mod)
        history = self.history(mod)
        if history is None:
            return stock(transform, mod)
        origin, steps = history[0], [*history[1], *steps]
        current.note(Attempt(origin, steps, opt_level=_opt_level()))
        result = stock(transform, mod)
        # With other parameters it takes other inputs, so it is a new start.
        if _parameter_names(result) == _parameter_names(mod):
            self.remember(result, origin, steps)
        return result

    def _note_build(self, mod: Any, path: str, given: dict[str, Any]) -> None:
        if relay and isinstance(mod, relay.Function):
            mod = tvm.IRModule.from_expr(mod)
        history = self.history(mod)
        if history is None:
            return
        target = given.get("target")
        self._built = history[0]
        pipeline = given.get("relax_pipeline", given.get("pipeline"))
        inside = self._steps(pipeline) if isinstance(pipeline, tvm.transform.Pass) else None
        steps = [*history[1], *(inside or ())]
        current.note(
            Attempt(history[0], steps, path, _opt_level(), target if isinstance(target, str) else "")
        )
        if isinstance(given.get("params"), dict):
            self.feed("main", (), given["params"])

    def build(self, path: str, stock: Any, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(stock).bind(*args, **kwargs).arguments
        if given.get("exec_mode") == "compiled":
            path = "relax.vm-compiled"
        self._note_build(next(iter(given.values())), path, given)
        return self.kernels.build(stock, *args, **kwargs)  # `tvm.compile` takes a kernel too.

    def create_executor(self, stock: Any, *args: Any, **kwargs: Any) -> Any:
        executor = stock(*args, **kwargs)
        given = inspect.signature(stock).bind(*args, **kwargs).arguments

        def evaluate(own: Any, expr: Any = None, *more: Any) -> Any:
            path = _EXECUTORS.get(given.get("kind", "debug"), "relay.vm")
            self._note_build(given.get("mod") if expr is None else expr, path, given)
            function = own(expr, *more)
            return self._feeding("main", function) if callable(function) else function

        self.watch(executor, "evaluate", evaluate)
        return executor

    def feed(self, entry: str, args: Any, kwargs: Any) -> None:
        positional = [_array(value) for value in args]
        if any(array is None for array in positional):
            positional = []  # A tuple or a shape among them shifts the places of the rest.
        named = {name: _array(value) for name, value in kwargs.items() if isinstance(name, str)}
        if self._built is not None:
            current.note(
                Fed(self._built, entry, positional, {k: v for k, v in named.items() if v is not None})
            )

    def _feeding(self, entry: str, function: Any) -> Any:
        def call(stock: Any, *args: Any, **kwargs: Any) -> Any:
            self.feed(entry, args, kwargs)
            return stock(*args, **kwargs)

        holder = SimpleNamespace(function=function)
        self.watch(holder, "function", call)
        return holder.function

    def get_function(self, stock: Any, vm: Any, name: str) -> Any:
        return self._feeding(name, stock(vm, name))

    def call_by_name(self, stock: Any, vm: Any, name: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.feed(name if isinstance(name, str) else "main", args, kwargs)
        return stock(vm, name, *args, **kwargs)

    def call_main(self, stock: Any, runner: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.feed("main", args, kwargs)
        return stock(runner, *args, **kwargs)

    def set_graph_input(
        self, stock: Any, graph: Any, key: Any = None, value: Any = None, **params: Any
    ) -> Any:
        self.feed("main", (), {key: value, **params})
        return stock(graph, key, value, **params)


def _opt_level() -> int | None:
    level = int(tvm.transform.PassContext.current().opt_level)
    return None if level == _USUAL_OPT_LEVEL else level


def _import_model(stock: Any, *args: Any, **kwargs: Any) -> Any:
    current.note(ImporterUsed(stock.__name__.removeprefix("from_")))
    return stock(*args, **kwargs)


def _watch_tvm(recorder: _Recorder) -> None:
    watch, build = recorder.watch, lambda path: functools.partial(recorder.build, path)
    for namespace in (relax.transform, relay and relay.transform):
        for name, _ in inspect.getmembers(namespace, inspect.isfunction):
            if name[0].isupper():
                watch(namespace, name, recorder.make_pass)
    watch(tvm.transform.Pass, "__call__", recorder.apply_pass)
    for owner in (relax, relax.pipeline):
        watch(owner, "get_pipeline", recorder.make_pipeline)
        watch(owner, "get_default_pipeline", recorder.make_pipeline)
    watch(tvm, "compile", build("relax.vm"))
    watch(relax, "build", build("relax.vm"))
    watch(relax.VirtualMachine, "__getitem__", recorder.get_function)
    watch(relax.VirtualMachine, "set_input", recorder.call_by_name)
    for owner, name, form in handed_models.relax_importers():
        watch(owner, name, functools.partial(recorder.import_model, "relax", form) if form else _import_model)
    recorder.kernels.watch_tvm()
    if relay is None:
        return
    graph, vm = optional("tvm.contrib.graph_executor").GraphModule, optional("tvm.runtime.vm").VirtualMachine
    for owner in (relay, relay.build_module):
        watch(owner, "build", build("relay.graph"))
        watch(owner, "create_executor", recorder.create_executor)
    for name in dir(relay.frontend):
        if form := {"from_onnx": "onnx", "from_pytorch": "traced"}.get(name, ""):
            watch(relay.frontend, name, functools.partial(recorder.import_model, "relay", form))
        elif name.startswith("from_") and callable(getattr(relay.frontend, name)):
            watch(relay.frontend, name, _import_model)
    watch(relay.vm, "compile", build("relay.vm"))
    watch(graph, "set_input", recorder.set_graph_input)
    watch(graph, "run", recorder.call_main)
    watch(vm, "run", recorder.call_main)
    watch(vm, "set_input", recorder.call_by_name)
    watch(vm, "invoke", recorder.call_by_name)


def _importers() -> set[str]:
    """Relax's other front ends are loaded only when a script asks for them, so they are not there to be watched."""
    names = (name.split(".") for name in sys.modules if name.startswith("tvm.relax.frontend."))
    return {parts[3] for parts in names} - {"nn", "common"}


def record(request: Record) -> Iterator[object]:
    stage(Stage.SCRIPT)
    _watch_tvm(_Recorder())
    os.chdir(request.folder)
    sys.argv = [request.file, *request.args]
    sys.path.insert(0, os.path.dirname(os.path.abspath(request.file)))
    problem, before = "", _importers()
    try:
        modules.run_as_main(request.text, request.file)
    except SystemExit as leaving:
        if leaving.code:
            problem = f"it exits with {leaving.code!r}"
    except Exception as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == request.file]
        problem = f"line {lines[-1]}: {failures.describe(error)}" if lines else failures.describe(error)
    for name in sorted(_importers() - before):
        yield ImporterUsed(name)
    if problem:
        yield ScriptFailed(problem)

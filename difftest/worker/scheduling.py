"""Follows a trace: writes each step as a line of Python, runs that line, and notes it for the repro script."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tvm

from difftest.catalog import primitives
from difftest.ir import traces
from difftest.ir.stages import Stage
from difftest.ir.traces import Call
from difftest.worker.compat import TIR, buffer_of, name_of, same_structure
from difftest.worker.kernel_modules import signature
from difftest.worker.messages import PassRan, Refused
from difftest.worker.places import Misfit, Places
from difftest.worker.stages import current, stage

Step = tuple[str, Mapping[str, Any]]

# Wording a refusal in detail prints the whole module, which would take longer than the primitive.
_OPENING = "sch = tvm.s_tir.Schedule(mod, error_render_level='none')"


def offered() -> list[str]:
    """The steps that this TVM has."""
    spaces = (tvm.s_tir.Schedule, tvm.s_tir.transform, TIR.transform)
    found = [name for name in primitives.PRIMITIVES if any(hasattr(space, name) for space in spaces)]
    return [*found, primitives.DLIGHT]


def _size(extent: Any) -> int | None:
    return getattr(extent, "value", None)


class _Arguments:
    """Spells the arguments of one primitive. `pinned` holds them again, with the names of what they meant."""

    def __init__(self, sch: Any, args: Mapping[str, Any]) -> None:
        self.places, self.args = Places(sch), args
        self.pinned: dict[str, Any] = {}

    def _buffer(self) -> Any:
        node = self.places.block(self.args["block"]).node
        access, index = self.args["buffer"]
        return buffer_of((node.reads if access == "read" else node.writes)[index])

    def _sizes(self) -> list[int | None]:
        """Of the buffer that is named, or else of the block's axes."""
        if "buffer" in self.args:
            return [_size(extent) for extent in self._buffer().shape]
        return [_size(axis.dom.extent) for axis in self.places.block(self.args["block"]).node.iter_vars]

    def _index_map(self, value: Mapping[str, Any]) -> str:
        if "map" in value:
            rank, indices = value["rank"], value["map"]
        else:
            sizes = self._sizes()
            rank, indices = len(sizes), traces.layout_map(value, sizes)
        if indices is None:
            raise Misfit
        return f"lambda {', '.join(f'i{axis}' for axis in range(rank))}: [{', '.join(indices)}]"

    def _value(self, value: Any) -> tuple[str, Any]:
        if isinstance(value, list):
            pairs = [self._value(item) for item in value]
            return f"[{', '.join(code for code, _ in pairs)}]", [pinned for _, pinned in pairs]
        if not isinstance(value, dict):
            return repr(value), value
        if "block" in value:
            return self.places.resolve(value)
        if "vscale" in value:
            return f"{value['vscale']:d} * tvm.tirx.vscale()", value
        return self._index_map(value), value

    def _spelled(self, key: str, value: Any) -> str:
        code, self.pinned[key] = self._value(value)
        if key == "loops":  # The methods take these one by one.
            loops = list(dict.fromkeys(self._value(place)[0] for place in value))
            if len(loops) < 2:
                raise Misfit
            return ", ".join(loops)
        if key == "buffer" and isinstance(value, list):
            code = repr(tuple(value))
        elif key == "pad_value" and isinstance(value, int | float):
            code = f"tvm.tirx.const({value!r}, {str(self._buffer().dtype).removeprefix('T.')!r})"
        elif key == "padding" and isinstance(value, int):  # One multiple for each of the block's axes.
            code = repr([value] * len(self._sizes()))
        return f"{key}={code}"

    def spelled(self) -> str:
        keys = sorted(self.args, key=lambda key: key != "loops")
        return ", ".join(self._spelled(key, self.args[key]) for key in keys if key != traces.KERNEL)


def _count_blocks(kernel: Any) -> int:
    body = getattr(getattr(kernel.body, "block", None), "body", None)
    return 0 if body is None else len(getattr(body, "seq", [body]))


def _kernel_names(mod: Any) -> list[str]:
    """Those with the most blocks come first, since they leave a schedule the most to do."""
    kernels = {name_of(name): f for name, f in mod.functions_items() if isinstance(f, TIR.PrimFunc)}
    with_blocks = [name for name in sorted(kernels) if _count_blocks(kernels[name])]
    return sorted(with_blocks, key=lambda name: -_count_blocks(kernels[name]))


class _Follower:
    def __init__(self, mod: Any, target: Any) -> None:
        self.names: dict[str, Any] = {"tvm": tvm, "mod": mod, "target": target}
        self._kernels = _kernel_names(mod)
        self._kernel: str | None = None  # The one that `sch` works on, while there is a schedule.
        self._scheduled: dict[str, None] = {}  # The kernels that a primitive has changed.
        self._is_lowered = False

    def _run(self, code: str, name: str = "", args: Mapping[str, Any] | None = None) -> None:
        current.note(Call(code, name, args))  # First, since it may crash.
        exec(code, self.names)

    def _work_on(self, wanted: int | str) -> str:
        if not self._kernels:
            raise Misfit
        if wanted in self._kernels:
            kernel = str(wanted)
        else:
            kernel = self._kernels[wanted % len(self._kernels) if isinstance(wanted, int) else 0]
        if self._kernel is None:
            self._run(_OPENING)
        if kernel != self._kernel:
            self._run(f"sch.work_on({kernel!r})")
            self._kernel = kernel
        return kernel

    def close(self) -> None:
        if self._kernel is not None:
            self._run("mod = sch.mod")
            self._kernel = None

    def primitive(self, name: str, args: Mapping[str, Any]) -> bool:
        """Whether TVM accepts it. It refuses with errors of many classes, so any exception is a refusal."""
        kernel = self._work_on(args.get(traces.KERNEL, 0))
        sch = self.names["sch"]
        arguments = _Arguments(sch, args)
        try:
            code = f"sch.{name}({arguments.spelled()})"
        except Exception:
            return False
        spare = sch.copy()  # A primitive may have changed the schedule by the time that it refuses.
        try:
            self._run(code, name, {**args, **arguments.pinned})
            # A new layout for a parameter is a new contract with the caller.
            if "index_map" not in args or signature(sch.mod[kernel]) == signature(spare.mod[kernel]):
                self._scheduled[kernel] = None
                return True
        except Exception:
            pass
        current.note(Refused())
        self.names["sch"] = spare
        return False

    def transform(self, name: str, args: Mapping[str, Any]) -> bool:
        """Whether the pass changed the module."""
        self.close()
        if primitives.PRIMITIVES[name].lowered and not self._is_lowered:
            # In a dataflow block, the build would look for a reshape among the blocks of each kernel.
            self._run("mod = tvm.relax.transform.ToNonDataflow()(mod)")
            listed = ", ".join(f"tvm.s_tir.transform.{step}()" for step in primitives.TO_LOOPS)
            self._run(f"mod = tvm.transform.Sequential([{listed}])(mod)")
            self._is_lowered, self._kernels = True, []
        scope, before = "target", self.names["mod"].clone()
        if name == primitives.DLIGHT:
            self._run("from tvm.s_tir import dlight")
            made = f"dlight.{name}({', '.join(f'dlight.{rule}()' for rule in args.get('rules', ()))})"
        else:
            space = "tirx" if hasattr(TIR.transform, name) else "s_tir"
            made = f"tvm.{space}.transform.{name}()"
            if args:
                scope += f", tvm.transform.PassContext(config={ ({f'{space}.{name}': dict(args)})!r})"
        self._run(f"with {scope}: mod = {made}(mod)", name, args)
        return not same_structure(before, self.names["mod"])

    def _bind_to_one_thread(self, kernel: str) -> None:
        """That is right for any loops, where TVM's own schedules take only those that nothing has changed."""
        self._work_on(kernel)
        sch = self.names["sch"]
        for place, block in enumerate(sch.get_child_blocks(sch.get_sblock("root"))):
            loops = sch.get_loops(block)
            if not any(sch.get(loop).thread_binding is not None for loop in loops):
                code = f"sch.get_child_blocks(sch.get_sblock('root'))[{place}]"
                outermost = f"sch.get_loops({code})[0]" if loops else code
                self._run(f"sch.bind(sch.add_unit_loop({outermost}), 'blockIdx.x')")
        self.close()
        self._run(f"mod[{kernel!r}] = mod[{kernel!r}].with_attr('tirx.is_scheduled', True)")

    def bind_the_rest(self) -> None:
        """On a GPU every block must run in threads, also those that the trace has not bound."""
        try:
            for kernel in self._scheduled:
                self._bind_to_one_thread(kernel)
        except tvm.s_tir.ScheduleError:
            raise RuntimeError("TVM refuses to bind a block that the trace has left") from None
        self._run("from tvm.s_tir import dlight")
        self._run("with target: mod = dlight.ApplyDefaultSchedule(dlight.gpu.Fallback())(mod)")


def follow(mod: Any, trace: Sequence[Step], target: Any) -> Any:
    """The module once each step that TVM accepts has been applied to it."""
    if not trace:
        return mod
    follower, changed = _Follower(mod.clone(), target), False
    for name, args in trace:
        stage(name)
        try:
            apply = follower.primitive if traces.is_primitive(name) else follower.transform
            accepted = apply(name, args)
        except Misfit:
            accepted = False
        changed |= accepted
        current.note(PassRan(name, accepted, traces.DIALECT))
    stage(Stage.BUILD)
    follower.close()
    if not changed:
        return mod.clone()
    if "gpu" in target.keys:
        follower.bind_the_rest()
    return follower.names["mod"]

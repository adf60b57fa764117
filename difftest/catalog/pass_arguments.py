"""Draws the arguments of the passes that take some. A pass's record in `catalog.passes` names its function here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from difftest.catalog.common_ops import COMMON
from difftest.ir.program import Binding, Program

T = TypeVar("T")
Args = dict[str, Any]


class Draws(Protocol):
    """The part of a generator that is needed here."""

    def integer(self, low: int, high: int) -> int: ...

    def pick(self, choices: Sequence[T]) -> T: ...

    def flag(self, percent: int = 50) -> bool: ...

    def shuffled(self, items: Sequence[T]) -> list[T]: ...


DrawArgs = Callable[[Draws, Program], Args]


def always(**args: Any) -> DrawArgs:
    return lambda g, program: dict(args)


def sometimes(**args: Any) -> DrawArgs:
    return lambda g, program: _maybe(g, **args)


def _maybe(g: Draws, **args: Any) -> Args:
    return args if g.flag(30) else {}


def _other_data_layout(g: Draws, program: Program, op: str, letters: str) -> str | None:
    """Mostly the layout that the op's first call does not have. Only conv2d is named when the program lacks it."""
    present = [b.attrs["data_layout"] for b in program.walk() if b.op == op]
    if not present and op != "nn.conv2d":
        return None
    channels_last = not present or present[0][1] == "C"
    if g.flag(5):
        channels_last = not channels_last
    return f"N{letters}C" if channels_last else f"NC{letters}"


def relax_layouts(g: Draws, program: Program) -> Args:
    layouts = {}
    for op, letters in (("nn.conv2d", "HW"), ("nn.conv3d", "DHW"), ("nn.conv1d", "W")):
        if data := _other_data_layout(g, program, op, letters):
            kernel = g.pick([f"O{letters}I", f"{letters}IO"]) if data.endswith("C") else f"OI{letters}"
            layouts[f"relax.{op}"] = [data, kernel]
    return {"desired_layouts": layouts}


def relay_layouts(g: Draws, program: Program) -> Args:
    layouts = {}
    for op, letters in (("nn.conv2d", "HW"), ("nn.conv3d", "DHW")):
        if not (data := _other_data_layout(g, program, op, letters)):
            continue
        layouts[op] = [data, "default"]
        if op == "nn.conv2d":
            for follower in ("nn.max_pool2d", "nn.avg_pool2d", "image.resize2d"):
                if g.flag(15):
                    layouts[follower] = [data]
    return {"desired_layouts": layouts}


def call_patterns(g: Draws, program: Program) -> Args:
    """Patterns that fit the program's last calls, and now and then those that feed them."""
    producers = {b.name: b for b in program.walk()}

    def pattern(call: Binding, depth: int) -> list[Any]:
        deeper = depth < 2 and g.flag(85 if call.op == "concat" else 50)
        operands = [operand(producers.get(name), deeper, depth) for name in call.args]
        if call.op == "concat":
            return [call.op, ["tuple", *operands]]
        return [call.op, *operands]

    def operand(producer: Binding | None, deeper: bool, depth: int) -> Any:
        if producer and producer.op == "const" and g.flag(70):
            return "const"
        if deeper and producer and producer.op in COMMON:
            return pattern(producer, depth + 1)
        return "*"

    latest_first = [b for b in producers.values() if b.op in COMMON][::-1]
    roots, others = latest_first[:1], g.shuffled(latest_first[1:])
    if g.flag(40):
        roots += others[:1]
    patterns = [pattern(call, 0) for call in roots] or [["add", "*", "*"]]
    return {"patterns": patterns, **_maybe(g, bind_constants=False)}


def sort_order(g: Draws, program: Program) -> Args:
    order, start = g.pick(["depth-first", "breadth-first"]), g.pick(["inputs", "outputs"])
    return {"order": order, "direction": f"from-{start}"}


def least_block_size(g: Draws, program: Program) -> Args:
    return _maybe(g, min_size=g.pick([1, 3]))


def main_only(g: Draws, program: Program) -> Args:
    """Naming main would leave the ops of other functions as they are, and some cannot be built so."""
    return {} if program.functions else _maybe(g, func_name="main")


def expansions(g: Draws, program: Program) -> Args:
    return {"expand_global_var": True, **_maybe(g, expand_constructor=True)}


def most_arguments(g: Draws, program: Program) -> Args:
    return {"max_function_args": g.integer(3, 5)}


def dense_branches(g: Draws, program: Program) -> Args:
    return {"min_num_branches": 2, "to_batch": not g.flag()}

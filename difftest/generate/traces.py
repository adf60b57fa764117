"""Draws the steps of a schedule. No kernel is at hand, so each names its blocks and loops by number: see `ir.traces`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from difftest.catalog.primitives import DLIGHT, DLIGHT_RULES
from difftest.catalog.targets import Target
from difftest.generate.choices import Choices
from difftest.ir.spec import Pass
from difftest.ir.traces import DIALECT, KERNEL, LAYOUTS

Place = dict[str, Any]
Move = Callable[[Choices], list[Pass]]  # One primitive, or a few that are of little use apart.

# A choice that is listed twice is drawn twice as often.
_FACTORS = (2, 3, 4, 4, 2, 3, 5, 8)
_LAYOUTS = (*LAYOUTS, "flatten", "flatten", "interleave", "interleave")


def _step(name: str, **args: Any) -> Pass:
    return Pass(DIALECT, name, args)


def _block(g: Choices, among: str | None = None) -> Place:
    number = g.integer(0, 3)
    return {"block": number, "among": among} if among else {"block": number}


def _loop(g: Choices, block: Place | None = None) -> Place:
    return (block or _block(g)) | {"loop": g.pick([0, 1, -1, 0, 1, 2, -2])}


def _layout(g: Choices) -> dict[str, Any]:
    return {"layout": g.pick(_LAYOUTS), "axis": g.integer(0, 2), "factor": g.pick(_FACTORS)}


def _sometimes(g: Choices, **args: Any) -> dict[str, Any]:
    return args if g.flag(20) else {}


def _scope(g: Choices) -> str:
    return g.pick(["global", "local"])


def _split_of(g: Choices, loop: Place) -> Pass:
    factors = g.pick([[None, g.pick(_FACTORS)], [None, g.pick(_FACTORS)], [g.pick(_FACTORS), None]])
    if g.flag(10):
        factors.append(2)
    return _step("split", loop=loop, factors=factors, **_sometimes(g, preserve_unit_iters=False))


def _split(g: Choices) -> list[Pass]:
    return [_split_of(g, _loop(g))]


def _fuse(g: Choices) -> list[Pass]:
    block, first = _block(g), g.pick([0, 0, 1, -2])
    loops = [block | {"loop": first}, block | {"loop": first + 1}]
    return [_step("fuse", loops=loops, **_sometimes(g, preserve_unit_iters=False))]


def _reorder(g: Choices) -> list[Pass]:
    block = _block(g)
    order = g.pick([[1, 0], [-1, 0], [-1, -2], [2, 1], [2, 0, 1]])
    return [_step("reorder", loops=[block | {"loop": depth} for depth in order])]


def _compute_at_of(g: Choices, producer: Place) -> Pass:
    loop = _loop(g, producer | {"via": "consumer"})
    return _step("compute_at", block=producer, loop=loop, **_sometimes(g, preserve_unit_loops=True))


def _compute_at(g: Choices) -> list[Pass]:
    return [_compute_at_of(g, _block(g, "producers"))]


def _reverse_compute_at_of(g: Choices, producer: Place) -> Pass:
    consumer, loop = producer | {"via": "consumer"}, _loop(g, producer)
    return _step("reverse_compute_at", block=consumer, loop=loop, **_sometimes(g, preserve_unit_loops=True))


def _reverse_compute_at(g: Choices) -> list[Pass]:
    return [_reverse_compute_at_of(g, _block(g, "producers"))]


def _inline(g: Choices) -> list[Pass]:
    if g.flag():
        return [_step("reverse_compute_inline", block=_block(g, "consumers"))]
    return [_step("compute_inline", block=_block(g, "producers"))]


def _cache(g: Choices) -> list[Pass]:
    if g.flag():
        return [_step("cache_write", block=_block(g), write_buffer_index=0, storage_scope=_scope(g))]
    index = g.pick([0, 0, 0, 1])
    return [_step("cache_read", block=_block(g), read_buffer_index=index, storage_scope=_scope(g))]


def _rfactor(g: Choices) -> list[Pass]:
    # A legalized kernel has its reduction's loops innermost.
    block = _block(g, "reductions")
    before = [_split_of(g, _loop(g, block))] if g.flag() else []
    return [
        *before,
        _step("rfactor", loop=block | {"loop": g.pick([-1, -1, -2])}, factor_axis=g.pick([0, -1, 1])),
    ]


def _decompose_reduction(g: Choices) -> list[Pass]:
    block = _block(g, "reductions")
    return [_step("decompose_reduction", block=block, loop=_loop(g, block))]


def _transform_layout_of(g: Choices, producer: Place) -> Pass:
    padding = {"pad_value": 0} if g.flag(60) else {}
    return _step("transform_layout", block=producer, buffer=["write", 0], index_map=_layout(g), **padding)


def _transform_layout(g: Choices) -> list[Pass]:
    return [_transform_layout_of(g, _block(g, "producers"))]


def _transform_block_layout(g: Choices) -> list[Pass]:
    return [_step("transform_block_layout", block=_block(g), index_map=_layout(g))]


def change_and_move(g: Choices) -> list[Pass]:
    """Moving a block takes an analysis of what it touches, which is hardest once its loops or buffer have changed."""
    producer = _block(g, "producers")
    change = _transform_layout_of(g, producer) if g.flag(70) else _split_of(g, _loop(g, producer))
    return [change, g.pick([_compute_at_of, _reverse_compute_at_of])(g, producer)]


def _storage(g: Choices) -> list[Pass]:
    block = _block(g, "producers")
    if g.flag(30):
        return [_step("set_scope", block=block, buffer_index=0, storage_scope="local")]
    alignment = {"axis": g.pick([0, 0, 1]), "factor": g.pick([4, 8, 3]), "offset": g.integer(0, 2)}
    return [_step("storage_align", block=block, buffer_index=0, **alignment)]


def _rare(g: Choices) -> list[Pass]:
    block, producer = _block(g), _block(g, "producers")
    choices = (
        _step("loop_partition", loop=_loop(g, block), factors=[g.pick(_FACTORS), None]),
        _step("add_unit_loop", block_or_loop=_loop(g, block)),
        _step(
            "merge", loops=[{"block": number, "loop": 0} for number in (block["block"], block["block"] + 1)]
        ),
        _step("blockize", target=_loop(g, block)),
        _step("reindex", block=block, buffer=[g.pick(["read", "write"]), 0]),
        _step("decompose_padding", block=producer, loop=producer | {"loop": 0}),
        _step("pad_einsum", block=_block(g, "reductions"), padding=g.pick(_FACTORS)),
        _step("rolling_buffer", block=producer, write_buffer_index=0),
    )
    return [g.pick(choices)]


def _vectorize(g: Choices, scalable: bool = False) -> list[Pass]:
    innermost = _block(g) | {"loop": -1}
    if scalable:
        lanes: Any = {"vscale": 4}
    elif g.flag(30):
        return [_step("vectorize", loop=innermost)]
    else:
        lanes = g.pick([4, 2, 8, 3, 16])
    return [_step("split", loop=innermost, factors=[None, lanes]), _step("vectorize", loop=innermost)]


def _unroll(g: Choices) -> list[Pass]:
    if g.flag():
        return [_step("unroll", loop=_block(g) | {"loop": -1})]
    key, value = g.pick([("pragma_auto_unroll_max_step", 16), ("pragma_loop_partition_hint", 1)])
    return [_step("annotate", block_or_loop=_loop(g), ann_key=key, ann_val=value)]


def _parallel(g: Choices) -> list[Pass]:
    return [_step("parallel", loop=_block(g) | {"loop": g.pick([0, 0, 1])})]


def _bind(g: Choices) -> list[Pass]:
    """A block's outer loop goes over the grid. Then either the rest of it, or a reduction, goes over the threads."""
    across = g.flag(40)
    block = _block(g, "reductions" if across else None)
    outer, threads = block | {"loop": 0}, block | {"loop": -1 if across else 1}
    return [
        _step("split", loop=threads if across else outer, factors=[None, g.pick([4, 8, 3, 32])]),
        _step("bind", loop=outer, thread_axis="blockIdx.x"),
        _step("bind", loop=threads, thread_axis="threadIdx.x"),
    ]


def _dlight(g: Choices, device: str) -> Pass:
    rules = [rule for rule in DLIGHT_RULES if rule.startswith(device)]
    return _step(DLIGHT, rules=list(dict.fromkeys([g.pick(rules), g.pick(rules), rules[-1]])))


def automatic(g: Choices, target: Target) -> list[Pass]:
    """dlight's rules for a product, of which the first that fits a kernel takes it."""
    if not target.threads:
        return [_step(DLIGHT, rules=["cpu.GEMV", "cpu.Reduction"])]
    rules = [
        rule for rule in ("gpu.LowBatchGEMV", "gpu.Matmul", "gpu.GEMV", "gpu.Reduction") if not g.flag(25)
    ]
    return [_step(DLIGHT, rules=[*rules, "gpu.Fallback"])]


def _optional_pass(g: Choices) -> Pass:
    simplifications = (
        "transitively_prove_inequalities",
        "convert_boolean_to_and_of_ors",
        "apply_constraints_to_boolean_branches",
    )
    choices = (
        _step("StmtSimplify", **{name: True for name in simplifications if g.flag()}),
        _step("HoistExpression"),
        _step("LoopPartition", partition_const_loop=True),
        _step("UnrollLoop", auto_max_step=64, explicit_unroll=True),
        _step("HoistIfThenElse"),
        _step("RemoveNoOp"),
        _step("RenormalizeSplitPattern"),
        _step("RewriteUnsafeSelect"),
        _step("ForceNarrowIndexToInt32"),
    )
    return g.pick([*choices, *choices[:3]])


_OF_LOOPS: Sequence[Move] = (_split, _split, _fuse, _reorder)
_ON_A_GPU: Sequence[Move] = (*_OF_LOOPS, _inline, _inline, _transform_layout)
_ON_A_CPU: Sequence[Move] = (
    *_OF_LOOPS, *_OF_LOOPS, _compute_at, _compute_at, _reverse_compute_at, _reverse_compute_at, _inline, _cache,
    _cache, _transform_layout, _transform_block_layout, change_and_move, _storage, _rare,
)  # fmt: skip
_OF_REDUCTIONS: Sequence[Move] = (_rfactor, _rfactor, _rfactor, _decompose_reduction, _decompose_reduction)


def _finish(g: Choices, target: Target) -> list[Pass]:
    """What says how loops run comes last, since most primitives refuse a loop that is not serial."""
    steps = []
    if target.threads and g.flag(70):
        steps += _bind(g)
    if target.scalable and g.flag(50):
        return _vectorize(g, scalable=True)
    for move, percent in ((_vectorize, 30), (_unroll, 15), (_parallel, 0 if target.threads else 15)):
        if g.flag(percent):
            steps += move(g)
    if not target.threads and g.flag(20):
        steps.append(_optional_pass(g))
    return steps


def _with_narrow_indices_if_needed(steps: list[Pass]) -> list[Pass]:
    """`vscale` is an int32, and a legalized kernel counts in int64."""
    is_scalable = any(isinstance(factor, dict) for step in steps for factor in step.args.get("factors", ()))
    return [_step("ForceNarrowIndexToInt32"), *steps] if is_scalable else steps


def draw_trace(g: Choices, target: Target, reduces: bool) -> list[Pass]:
    """A trace, mostly for the kernel with the most blocks. `reduces`: the program may well have a reduction."""
    if target.threads and g.flag(30):
        return [_dlight(g, "gpu")]
    if reduces and not target.threads and g.flag(6):
        return [_dlight(g, "cpu")]
    if not target.threads and g.flag(10):
        return change_and_move(g)  # Alone, since TVM refuses it more often once other steps have come first.
    moves = _ON_A_GPU if target.threads else [*_ON_A_CPU, *(_OF_REDUCTIONS if reduces else ())]
    steps = []
    for _ in range(g.integer(1, 4)):
        steps += g.pick(moves)(g)
    if g.flag(15):
        steps = [Pass(DIALECT, step.name, {**step.args, KERNEL: 1}) for step in steps]
    return _with_narrow_indices_if_needed(steps + _finish(g, target))


def draw_trace_of_loops(g: Choices, target: Target) -> list[Pass]:
    """A trace for a kernel of one block. It brings in conditions and vector lanes, and may be empty."""
    steps = []
    for _ in range(g.pick([0, 0, 1, 2])):
        steps += g.pick(_OF_LOOPS)(g)
    steps += _finish(g, target)
    if not target.threads and g.flag(25):
        steps.append(_optional_pass(g))
    return _with_narrow_indices_if_needed(steps)

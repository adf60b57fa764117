"""What convolution, pooling and resizing share: layouts and sliding windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from difftest.ir.dims import Dim
from difftest.ir.program import Attrs
from difftest.ir.types import TensorType
from difftest.ops.op import Named, Operand, Sampler
from difftest.ops.shapes import order, permuted, static, whole
from difftest.ops.values import Value


def letters(rank: int) -> str:
    return "DHW"[-rank:]


def first(rank: int) -> str:
    """The layout with channels first, in which every rule here is written."""
    return "NC" + letters(rank)


def split(x: TensorType | Operand, layout: str) -> tuple[Dim, Dim, list[int]]:
    batch, channels, *sizes = permuted(x.shape, layout, first(len(layout) - 2))
    return batch, channels, [static(size) for size in sizes]


def join(batch: Dim, channels: Dim, sizes: Sequence[int], layout: str, dtype: str) -> TensorType:
    return TensorType(permuted((batch, channels, *sizes), first(len(sizes)), layout), dtype)


def axes(attrs: Attrs) -> list[int]:
    """The spatial axes of a call's image."""
    return [i for i, letter in enumerate(attrs.get("layout") or attrs["data_layout"]) if letter not in "NC"]


def relaid(x: Value, source: str, target: str) -> Value:
    return x.map(lambda v: v.transpose(order(source, target)))


def windows(a: Named, kernel: Sequence[int]) -> list[tuple[int, int, int, int, int]]:
    """For each spatial axis: the stride, the dilation, the window's span, and the two paddings."""
    n = len(kernel)
    strides, dilation, padding = whole(a.strides, 1, n), whole(a.dilation, 1, n), whole(a.padding, 0, 2 * n)
    spans = [(k - 1) * d + 1 for k, d in zip(whole(kernel, 1), dilation)]
    return list(zip(strides, dilation, spans, padding[:n], padding[n:]))


def window_defaults(rank: int) -> dict[str, Any]:
    return {"strides": (1,) * rank, "padding": (0,) * 2 * rank, "dilation": (1,) * rank, "out_layout": None}


def draw_image(g: Sampler, rank: int) -> tuple[Operand, str]:
    x = g.tensor(rank + 2, rank + 2, filled=True, static=g.flag(80))
    return x, g.pick([first(rank), first(rank), f"N{letters(rank)}C"])


def draw_out_layout(g: Sampler, rank: int) -> str | None:
    return g.pick([first(rank), f"N{letters(rank)}C"]) if g.flag(10) else None


def draw_window(g: Sampler, sizes: Sequence[int]) -> tuple[tuple[int, ...], dict[str, Any]]:
    """A kernel that fits, and its strides, dilation and padding. Each is plain half of the time."""
    strided, dilated, padded, lopsided = g.flag(), g.flag(45), g.flag(60), g.flag(40)
    rows = []
    for size in sizes:
        kernel, dilation = g.integer(1, 3), g.integer(1, 2) if dilated else 1
        before = g.integer(0, kernel - 1) if padded else 0
        after = (before + g.integer(1, kernel - 1)) % kernel if padded and lopsided else before
        if (kernel - 1) * dilation >= size + before + after:
            kernel, dilation = min(kernel, size + before + after), 1
        rows.append((kernel, g.integer(1, 3) if strided else 1, dilation, before, after))
    kernels, strides, dilations, befores, afters = zip(*rows)
    return kernels, {"strides": strides, "dilation": dilations, "padding": befores + afters}

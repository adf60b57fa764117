"""What convolution, pooling and resizing share: layouts and sliding windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from difftest.base.errors import require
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


def last(rank: int) -> str:
    """The layout with channels last."""
    return f"N{letters(rank)}C"


def require_plain(a: Named, key: str, plain: str) -> None:
    """The reference only transposes, so it cannot model a layout that splits an axis, such as NCHW4c."""
    layout = getattr(a, key)
    if key == "out_layout" and layout is None:  # The result has the operand's layout.
        return
    require(
        isinstance(layout, str) and sorted(layout) == sorted(plain),
        f"{key} must be a permutation of {plain}, not {layout!r}",
    )


def split(x: TensorType | Operand, layout: str) -> tuple[Dim, Dim, list[int]]:
    batch, channels, *sizes = permuted(x.shape, layout, first(len(layout) - 2))
    return batch, channels, [static(size) for size in sizes]


def join(batch: Dim, channels: Dim, sizes: Sequence[int], layout: str, dtype: str) -> TensorType:
    return TensorType(permuted((batch, channels, *sizes), first(len(sizes)), layout), dtype)


def axes(attrs: Attrs) -> list[int]:
    """The spatial axes of a call's image."""
    layout = attrs.get("layout") or attrs["data_layout"]
    return [i for i, letter in enumerate(layout) if letter not in "NC"]


def relaid(x: Value, source: str, target: str) -> Value:
    return x.map(lambda v: v.transpose(order(source, target)))


class Window(NamedTuple):
    """A sliding window along one axis. `span` includes the gaps of dilation. `before` and `after` are padding."""

    stride: int
    dilation: int
    span: int
    before: int
    after: int


def windows(a: Named, kernel: Sequence[int]) -> list[Window]:
    """One for each spatial axis. The attribute `padding` lists all the starts, and then all the ends."""
    n = len(kernel)
    strides, dilation, padding = whole(a.strides, 1, n), whole(a.dilation, 1, n), whole(a.padding, 0, 2 * n)
    spans = [(k - 1) * d + 1 for k, d in zip(whole(kernel, 1), dilation)]
    return list(map(Window, strides, dilation, spans, padding[:n], padding[n:]))


def window_defaults(rank: int) -> dict[str, Any]:
    return {"strides": (1,) * rank, "padding": (0,) * 2 * rank, "dilation": (1,) * rank, "out_layout": None}


def draw_image(g: Sampler, rank: int) -> tuple[Operand, str]:
    x = g.tensor(rank + 2, rank + 2, filled=True, static=g.flag(80))
    return x, g.pick([first(rank), first(rank), last(rank)])


def draw_out_layout(g: Sampler, rank: int) -> str | None:
    return g.pick([first(rank), last(rank)]) if g.flag(10) else None


def draw_window(g: Sampler, sizes: Sequence[int]) -> tuple[tuple[int, ...], dict[str, Any]]:
    """A kernel that fits, and its strides, dilation and padding. Each is plain half of the time."""
    strided, dilated, padded, lopsided = g.flag(), g.flag(45), g.flag(60), g.flag(40)
    rows = []
    for size in sizes:
        kernel = g.integer(1, 3)
        dilation = g.integer(1, 2) if dilated else 1
        before = after = 0
        if padded:
            before = after = g.integer(0, kernel - 1)
            if lopsided:  # Any other width below the kernel's.
                after = (before + g.integer(1, kernel - 1)) % kernel
        if (kernel - 1) * dilation >= size + before + after:
            kernel, dilation = min(kernel, size + before + after), 1
        stride = g.integer(1, 3) if strided else 1
        rows.append((kernel, stride, dilation, before, after))
    kernels, strides, dilations, befores, afters = zip(*rows)
    return kernels, {"strides": strides, "dilation": dilations, "padding": befores + afters}

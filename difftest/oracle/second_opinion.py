"""Torch's answer for a program: an independent check on the reference. Importing this imports torch.

Floats are computed in float64 and integers in int64, so the answer is the mathematical one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from difftest.ir import dtypes
from difftest.ir.dtypes import Array
from difftest.ir.program import Binding
from difftest.ops.op import Named
from difftest.ops.shapes import order
from difftest.ops.values import Value
from difftest.oracle.reference import resolve


class NoOpinion(Exception):
    """Torch has no op with this meaning."""


def _only(condition: object) -> None:
    if not condition:
        raise NoOpinion


def _wide(dtype: str) -> Any:
    if dtype in dtypes.FLOATS:
        return torch.float64
    if dtype == "bool":
        return torch.bool
    return torch.int64


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *tensors: function(*tensors)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, x: function(x, a.axis or tuple(range(x.ndim)))


def _prod(a: Named, x: Any) -> Any:
    """Torch takes a product over one axis at a time."""
    for axis in range(x.ndim):
        if a.axis is None or axis in a.axis or axis - x.ndim in a.axis:
            x = x.prod(axis, keepdim=True)
    return x


def _scan(function: Callable[..., Any], start: int) -> Callable[..., Any]:
    def scan(a: Named, x: Any) -> Any:
        if a.axis is None:
            x = x.flatten()
        if a.dtype:
            x = x.to(_wide(a.dtype))
        axis = a.axis or 0
        total = function(x, axis)
        if a.exclusive and x.numel():
            total = total.roll(1, axis)
            total.select(axis, 0).fill_(start)
        return total

    return scan


def _spatial(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(a: Named, x: Any, *rest: Any) -> Any:
        layout = getattr(a, "layout", None) or a.data_layout
        first = "NC" + "DHW"[5 - x.ndim :]
        result = function(a, x.permute(order(layout, first)).double(), *rest)
        return result.permute(order(first, getattr(a, "out_layout", None) or layout))

    return run


def _padded(x: Any, padding: Sequence[int], value: float = 0, sign: int = 1) -> Any:
    """With a `sign` of -1, it crops."""
    half = len(padding) // 2
    widths = []
    for i in reversed(range(half)):  # Torch lists the last axis first.
        widths += [sign * padding[i], sign * padding[half + i]]
    return F.pad(x, widths, value=value)


def _convolve(a: Named, x: Any, w: Any) -> Any:
    n, transposed = x.ndim - 2, hasattr(a, "output_padding")
    w = w.permute(order(a.kernel_layout, ("IO" if transposed else "OI") + "DHW"[-n:])).double()
    if not transposed:
        return getattr(F, f"conv{n}d")(_padded(x, a.padding), w, None, a.strides, 0, a.dilation, a.groups)
    full = getattr(F, f"conv_transpose{n}d")(x, w, None, a.strides, 0, a.output_padding, a.groups, a.dilation)
    return _padded(full, a.padding, sign=-1)


def _pool(a: Named, x: Any) -> Any:
    n = x.ndim - 2
    _only(a.padding[:n] == a.padding[n:])
    for padding, window, size in zip(a.padding, a.pool_size, x.shape[2:]):
        _only(2 * padding <= window <= size)
    if not hasattr(a, "count_include_pad"):
        return getattr(F, f"max_pool{n}d")(x, a.pool_size, a.strides, a.padding[:n], a.dilation, a.ceil_mode)
    _only(set(a.dilation) == {1})
    return getattr(F, f"avg_pool{n}d")(
        x, a.pool_size, a.strides, a.padding[:n], a.ceil_mode, a.count_include_pad
    )


def _resize(a: Named, x: Any) -> Any:
    mode = a.coordinate_transformation_mode
    _only(not a.cubic_exclude)
    if a.method == "nearest_neighbor":
        _only((mode, a.rounding_method) == ("asymmetric", "floor"))
        return F.interpolate(x, a.size)
    _only(
        mode in ("half_pixel", "align_corners")
        and a.cubic_alpha == -0.75
        and (a.method, x.ndim) != ("cubic", 5)
    )
    return F.interpolate(
        x, a.size, mode=("bi" if x.ndim == 4 else "tri") + a.method, align_corners=mode != "half_pixel"
    )


def _weights(a: Named, gamma: Any, beta: Any) -> tuple[Any, Any]:
    if not a.scale:
        gamma = torch.ones_like(gamma)
    if not a.center:
        beta = torch.zeros_like(beta)
    return gamma, beta


def _layer_norm(a: Named, x: Any, *weights: Any) -> Any:
    last = tuple(range(-len(a.axes), 0))
    x = x.movedim(a.axes, last)
    if len(weights) == 1:
        return F.rms_norm(x, weights[0].shape, *weights, a.epsilon).movedim(last, a.axes)
    return F.layer_norm(x, weights[0].shape, *_weights(a, *weights), a.epsilon).movedim(last, a.axes)


def _group_norm(a: Named, x: Any, *weights: Any) -> Any:
    _only(len(a.axes) == x.ndim - 2)
    groups = getattr(a, "num_groups", len(weights[0]))
    result = torch.group_norm(x.movedim(a.channel_axis, 1), groups, *_weights(a, *weights), a.epsilon)
    return result.movedim(1, a.channel_axis)


def _batch_norm(a: Named, x: Any, gamma: Any, beta: Any, mean: Any, variance: Any) -> Any:
    # In training, torch keeps the unbiased variance, and TVM the biased one.
    _only(not a.training)
    # Torch wants the channels on axis 1, which a vector has only with a batch in front.
    batch = x.movedim(a.axis, 0).unsqueeze(0)
    result = F.batch_norm(batch, mean, variance, *_weights(a, gamma, beta), eps=a.epsilon)
    return result.squeeze(0).movedim(0, a.axis), mean, variance


def _attention(a: Named, q: Any, k: Any, v: Any, bias: Any = 0) -> Any:
    rows, columns = q.shape[1], k.shape[1]
    reach = {None: columns, "TopLeft": 0, "BottomRight": columns - rows}[a.causal_mask]
    # The mask is added to the scores: its log is 0 for a key in reach, and -inf for any other.
    mask = torch.ones(rows, columns, dtype=q.dtype).tril(reach).log() + bias
    q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    return F.scaled_dot_product_attention(q, k, v, mask, scale=a.scale).transpose(1, 2)


def _pad(a: Named, x: Any) -> Any:
    for axis in range(x.ndim):
        moved, widths = x.movedim(axis, -1), a.pad_width[2 * axis : 2 * axis + 2]
        if a.pad_mode == "constant":
            x = F.pad(moved, widths, value=a.pad_value).movedim(-1, axis)
        else:
            rows = F.pad(moved.reshape(1, -1, moved.shape[-1]), widths, a.pad_mode)
            x = rows.reshape(*moved.shape[:-1], -1).movedim(-1, axis)
    return x


def _slice(x: Any, axes: Any, begin: Any, end: Any, strides: Any) -> Any:
    for axis, *limits in zip(axes, begin, end, strides or [1] * len(axes)):
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[slice(*limits)], dtype=torch.int64))
    return x


def _take(a: Named, x: Any, index: Any) -> Any:
    axis = a.axis or 0
    size = x.shape[axis]
    index = index % size if a.mode == "wrap" else index.clamp(0, size - 1)
    return x.index_select(axis, index.flatten())


def _scatter(x: Any, axis: int, index: Any, updates: Any, reduction: str) -> Any:
    names = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}
    if reduction in names:
        return x.scatter_reduce(axis, index, updates, names[reduction])
    return x.scatter(axis, index, updates)


def _scatter_nd(a: Named, x: Any, index: Any, updates: Any) -> Any:
    places = torch.arange(x.numel()).reshape(x.shape)[index.unbind(-1)]
    return _scatter(x.flatten(), 0, places.flatten(), updates.flatten(), a.reduction)


def _gather_nd(x: Any, index: Any, batch: int) -> Any:
    if batch == 0:
        return x[index.unbind(-1)]
    return torch.stack([_gather_nd(part, own, batch - 1) for part, own in zip(x, index)])


def _split(a: Named, x: Any) -> Any:
    if isinstance(a.indices_or_sections, int):
        return x.chunk(a.indices_or_sections, a.axis)
    return x.tensor_split(a.indices_or_sections, a.axis)


def _arange(a: Named) -> Any:
    # Torch refuses an end that lies behind the start.
    end = a.end if (a.end - a.start) * a.step > 0 else a.start
    return torch.arange(a.start, end, a.step)


def _reverse(a: Named, x: Any, lengths: Any) -> Any:
    axes = (a.batch_axis, a.seq_axis)
    rows = [torch.cat([row[:n].flip(0), row[n:]]) for row, n in zip(x.movedim(axes, (0, 1)), lengths)]
    return torch.stack(rows).movedim((0, 1), axes)


def _topk(a: Named, x: Any) -> Any:
    both = x.topk(a.k, a.axis, a.largest)
    return tuple(both) if a.ret_type == "both" else getattr(both, a.ret_type)


def _unique(a: Named, x: Any) -> Any:
    _only(a.sorted and not a.return_index)
    return torch.unique(x, True, a.return_inverse, a.return_counts, a.axis)


def _quantized(a: Named, x: Any, scale: Any, zero: Any) -> Any:
    x = torch.atleast_1d(x).movedim(a.axis, -1)
    if a.out_dtype in dtypes.FLOATS:
        return ((x - zero) * scale).movedim(-1, a.axis)
    return ((x / scale).round() + zero).clamp(*dtypes.int_range(a.out_dtype)).movedim(-1, a.axis)


def _kernel(a: Named, x: Any, y: Any) -> Any:
    result = x
    for i, step in enumerate(a.steps):
        other = y if i % 2 == 0 else x
        result = getattr(torch, step)(result, other)
    return result


_ALIKE = """
    abs negative square sign floor ceil trunc round bitwise_not logical_not isnan isinf isfinite exp log sqrt
    rsqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf sigmoid add subtract multiply
    floor_divide maximum minimum atan2 bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor
    not_equal less less_equal greater greater_equal where matmul outer zeros_like ones_like
"""
_RESHAPES = "reshape flatten nn.batch_flatten expand_dims squeeze match_cast tensor_to_shape astype"


# Each result is then given the binding's own shape, so `keepdims` and reshapes need no spelling.
def _backward(forward: str, **more: Any) -> Callable[..., Any]:
    """Torch differentiates its own form of the forward op."""

    def backward(a: Named, gradient: Any, x: Any, *others: Any) -> Any:
        result = _OPS[forward](Named(**vars(a), **more), x.requires_grad_(), *others)
        return torch.autograd.grad(result, x, gradient.reshape(result.shape))[0]

    return backward


def _roi_align(a: Named, x: Any, regions: Any) -> Any:
    """Torch has no such op outside torchvision, so each region is sampled on a grid."""
    x, results = x.permute(order(a.layout, "NCHW")), []
    for image, *corners in regions.tolist():
        left, top, right, bottom = (corner * a.spatial_scale for corner in corners)
        axes, insides, counts = [], [], []
        for start, end, bins, size in zip((top, left), (bottom, right), a.pooled_size, x.shape[2:]):
            length = end - start if a.aligned else max(end - start, 1)
            counts.append(a.sample_ratio if a.sample_ratio > 0 else math.ceil(length / bins))
            places = start + (torch.arange(bins * counts[-1], dtype=x.dtype) + 0.5) * length / (
                bins * counts[-1]
            )
            axes.append((2 * places + 1) / size - 1)
            insides.append((places >= -1) & (places <= size))
        grid = torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], -1)[None]
        samples = F.grid_sample(x[int(image)][None], grid, "bilinear", "border", False) * torch.outer(
            *insides
        )
        results.append((F.avg_pool2d if a.mode == "avg" else F.max_pool2d)(samples, counts))
    return torch.cat(results).permute(order("NCHW", a.layout))


def _roi_pool(a: Named, x: Any, regions: Any) -> Any:
    """The bins are those of adaptive pooling. What lies outside the image never wins."""
    results = []
    for image, *corners in regions.tolist():
        left, top, right, bottom = (math.floor(corner * a.spatial_scale + 0.5) for corner in corners)
        margin = max(map(abs, (left, top, right, bottom))) + 1
        padded = F.pad(x[int(image)], [margin] * 4, value=-math.inf).roll(
            (-margin - top, -margin - left), (1, 2)
        )
        region = padded[:, : max(bottom - top + 1, 1), : max(right - left + 1, 1)]
        results.append(F.adaptive_max_pool2d(region, a.pooled_size).nan_to_num(math.nan, math.inf, 0))
    return torch.stack(results)


def _valid_counts(a: Named, boxes: Any) -> Any:
    passes = boxes[..., a.score_index] > a.score_threshold
    if a.id_index >= 0:
        passes &= boxes[..., a.id_index] >= 0
    kept, indices = torch.full_like(boxes, -1), torch.full(passes.shape, -1)
    for i, row in enumerate(passes):
        kept[i, : row.sum()], indices[i, : row.sum()] = boxes[i, row], row.nonzero()[:, 0]
    return passes.sum(1), kept, indices


def _decoded_boxes(a: Named, classes: Any, offsets: Any, anchors: Any) -> Any:
    offsets = offsets.reshape(len(classes), -1, 4) * torch.tensor(a.variances, dtype=offsets.dtype)
    size = anchors[..., 2:] - anchors[..., :2]
    middle, half = anchors[..., :2] + size * (0.5 + offsets[..., :2]), size * offsets[..., 2:].exp() / 2
    boxes = torch.cat([(middle - half).flip(-1), (middle + half).flip(-1)], -1)
    scores = classes.softmax(1) if a.apply_softmax else classes
    scores = scores * (scores >= a.threshold)
    if not a.keep_background:
        scores[:, 0] = 0
    return boxes.clamp(0, 1) if a.clip else boxes, scores


def _inspected(a: Named, x: Any) -> Any:
    """The operand has been widened, so its dtype is lost."""
    _only(not a.field.startswith("dtype"))
    if a.field.endswith("_i"):
        return torch.tensor(x.size(a.axis) if a.field == "shape_i" else x.contiguous().stride(a.axis))
    return torch.tensor(x.ndim if a.field == "ndim" else x.storage_offset())


_OPS: dict[str, Callable[..., Any]] = {
    **{name: _plain(getattr(torch, name)) for name in _ALIKE.split()},
    **{f"nn.{name}": _plain(getattr(F, name)) for name in ("relu", "gelu", "selu", "silu")},
    **dict.fromkeys(_RESHAPES.split(), lambda a, x, *_: x),
    **{f"nn.conv{n}d": _spatial(_convolve) for n in (1, 2, 3)},
    **{f"nn.conv{n}d_transpose": _spatial(_convolve) for n in (1, 2, 3)},
    **{f"nn.max_pool{n}d": _spatial(_pool) for n in (1, 2, 3)},
    **{f"nn.avg_pool{n}d": _spatial(_pool) for n in (1, 2, 3)},
    **dict.fromkeys(
        (f"nn.adaptive_avg_pool{n}d" for n in (1, 2, 3)),
        _spatial(lambda a, x: getattr(F, f"adaptive_avg_pool{x.ndim - 2}d")(x, a.output_size)),
    ),
    **dict.fromkeys(("image.resize2d", "image.resize3d"), _spatial(_resize)),
    **dict.fromkeys(("nn.layer_norm", "nn.rms_norm"), _layer_norm),
    **dict.fromkeys(("nn.group_norm", "nn.instance_norm"), _group_norm),
    **dict.fromkeys(("nn.attention", "nn.attention_bias"), _attention),
    **dict.fromkeys(("quantize", "dequantize"), _quantized),
    **dict.fromkeys(("call_tir", "call_dps_packed"), _kernel),
    **dict.fromkeys(
        ("permute_dims", "layout_transform"), lambda a, x: x.permute(a.axes or tuple(range(x.ndim))[::-1])
    ),
    "equal": _plain(torch.eq),
    "power": _plain(torch.pow),
    "mod": _plain(torch.fmod),
    "floor_mod": _plain(torch.remainder),
    "log_add_exp": _plain(torch.logaddexp),
    "left_shift": _plain(torch.bitwise_left_shift),
    "right_shift": _plain(torch.bitwise_right_shift),
    "divide": lambda _, x, y: torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc"),
    "clip": lambda a, x: x.clamp(a.min, a.max),
    "nn.gelu_tanh": lambda _, x: F.gelu(x, approximate="tanh"),
    "nn.leakyrelu": lambda a, x: F.leaky_relu(x, a.alpha),
    "nn.softplus": lambda a, x: F.softplus(x, a.beta, a.threshold),
    "nn.prelu": lambda a, x, alpha: F.prelu(x.movedim(a.axis, 0)[None], alpha)[0].movedim(0, a.axis),
    "sum": _reduction(torch.sum),
    "prod": _prod,
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "mean": _reduction(torch.mean),
    "variance": _reduction(lambda x, axes: x.var(axes, correction=0)),
    "std": _reduction(lambda x, axes: x.std(axes, correction=0)),
    "argmax": lambda a, x: x.argmax(a.axis),
    "argmin": lambda a, x: x.argmin(a.axis),
    "cumsum": _scan(torch.cumsum, 0),
    "cumprod": _scan(torch.cumprod, 1),
    "collapse_sum_to": lambda a, x: x.sum_to_size(a.shape),
    "collapse_sum_like": lambda _, x, like: x.sum_to_size(like.shape),
    "broadcast_to": lambda a, x: x.broadcast_to(a.shape),
    "tile": lambda a, x: x.tile(a.repeats),
    "repeat": lambda a, x: x.repeat_interleave(a.repeats, a.axis),
    "flip": lambda a, x: x.flip(a.axis),
    "nn.pixel_shuffle": lambda a, x: F.pixel_shuffle(x, a.upscale_factor),
    "concat": lambda a, *parts: torch.cat(parts, a.axis),
    "stack": lambda a, *parts: torch.stack(parts, a.axis),
    "split": _split,
    "nn.dropout": lambda a, x: (F.dropout(x, a.rate), torch.ones_like(x)),
    "meshgrid": lambda a, *parts: torch.meshgrid(*parts, indexing=a.indexing),
    "tril": lambda a, x: x.tril(a.k),
    "triu": lambda a, x: x.triu(a.k),
    "nn.pad": _pad,
    "take": _take,
    "strided_slice": lambda a, x: _slice(x, a.axes, a.begin, a.end, a.strides),
    "dynamic_strided_slice": lambda _, x, *limits: _slice(x, range(x.ndim), *(t.tolist() for t in limits)),
    "slice_scatter": lambda a, x, source: x.slice_scatter(source, a.axis, a.start, a.end, a.step),
    "gather_elements": lambda a, x, index: x.gather(a.axis, index),
    "gather_nd": lambda a, x, index: _gather_nd(x, index, a.batch_dims),
    "scatter_elements": lambda a, x, index, updates: _scatter(x, a.axis, index, updates, a.reduction),
    "scatter_nd": _scatter_nd,
    "index_tensor": lambda _, x, *indices: x[indices],
    "index_put": lambda a, x, updates, *indices: x.index_put(indices, updates, a.accumulate),
    "one_hot": lambda a, x: torch.where(F.one_hot(x, a.depth) > 0, a.on_value, a.off_value).movedim(
        -1, a.axis
    ),
    "reverse_sequence": _reverse,
    "zeros": lambda a: torch.zeros(a.shape),
    "ones": lambda a: torch.ones(a.shape),
    "full": lambda a, fill: fill.expand(a.shape),
    "full_like": lambda _, x, fill: fill.expand_as(x),
    "eye": lambda a: torch.ones(a.n, a.m).triu(a.k).tril(a.k),
    "eye_like": lambda a, x: torch.ones(x.shape).triu(a.k).tril(a.k),
    "arange": _arange,
    "hamming_window": lambda a: torch.hamming_window(
        a.window_size, a.periodic, a.alpha, a.beta, dtype=torch.float64
    ),
    "einsum": lambda a, *operands: torch.einsum(a.subscripts, *operands),
    "sort": lambda a, x: x.sort(a.axis, a.descending).values,
    "argsort": lambda a, x: x.argsort(a.axis, a.descending),
    "topk": _topk,
    "unique": _unique,
    "median": lambda a, x: x.median() if a.axis is None else tuple(x.median(a.axis[0])),
    "bucketize": lambda a, x, edges: torch.bucketize(x.contiguous(), edges, right=a.right),
    "nonzero": lambda _, x: x.nonzero().T,
    "nn.softmax": lambda a, x: x.softmax(a.axis),
    "nn.log_softmax": lambda a, x: x.log_softmax(a.axis),
    "nn.cross_entropy_with_logits": lambda _, x, labels: -(x * labels).sum(-1).mean(),
    "nn.nll_loss": lambda a, x, targets, w=None: F.nll_loss(
        x, targets, w, ignore_index=a.ignore_index, reduction=a.reduction
    ),
    "nn.batch_norm": _batch_norm,
    "shape_of": lambda _, x: torch.tensor(x.shape),
    "size": lambda _, x: torch.tensor(x.numel()),
    **dict.fromkeys(
        ("grad.no_grad", "grad.start_checkpoint", "grad.end_checkpoint", "erased"), lambda _, x: x
    ),
    "grad.max_pool2d_backward": _backward("nn.max_pool2d"),
    "grad.avg_pool2d_backward": _backward("nn.avg_pool2d"),
    "grad.take_backward": _backward("take", mode="fast"),
    "grad.nll_loss_backward": _backward("nn.nll_loss"),
    "image.grid_sample": lambda a, x, grid: F.grid_sample(
        x, grid.movedim(1, -1), a.method, a.padding_mode, a.align_corners
    ),
    "image.affine_grid": lambda a, theta: F.affine_grid(
        theta, [len(theta), 1, *a.shape], a.align_corners
    ).movedim(-1, 1),
    "vision.roi_align": _roi_align,
    "vision.roi_pool": _roi_pool,
    "vision.get_valid_counts": _valid_counts,
    "vision.multibox_transform_loc": _decoded_boxes,
    "memory.view": lambda a, x: x.flatten()[: math.prod(a.shape)],
    "call_inspect": _inspected,
}


def ask_torch(
    binding: Binding, args: Sequence[Value], results: Sequence[Value], sizes: Any, *, rounded: bool = False
) -> list[Array]:
    """Torch's result for one op. Of `results`, the reference's, only shapes and dtypes are used.

    With `rounded`, floats are computed in their own dtypes.
    """
    _only(binding.op in _OPS)
    for value in (*args, *results):
        if not value.is_float and value.dtype != "bool":
            _only(value.data.max(initial=0) < 2**63)  # A uint64 may not fit in int64.
    attrs = Named(**{key: resolve(value, sizes) for key, value in binding.attrs.items()})
    tensors = []
    for value in args:
        array = value.array() if rounded else value.data
        is_integer = array.dtype.kind in "iu"
        tensors.append(torch.tensor(np.array(array, np.int64 if is_integer else None)))
    try:
        answer = _OPS[binding.op](attrs, *tensors)
    except (IndexError, ValueError, ZeroDivisionError) as error:
        # Torch refuses many ranks and empty tensors that TVM takes, and not always with a RuntimeError.
        raise NoOpinion from error
    parts = answer if isinstance(answer, tuple) else (answer,)
    arrays = []
    for part, value in zip(parts, results, strict=True):
        array = part.to(_wide(value.dtype)).numpy().reshape(value.shape)
        arrays.append(array if value.is_float else array.astype(value.data.dtype))
    return arrays

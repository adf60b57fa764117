"""How Relay spells each op. An op that is not listed has no match in Relay."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from difftest.ir import dtypes
from difftest.ir.types import TensorType
from difftest.languages.source import Unsupported, call, literal, quoted


@dataclass(frozen=True)
class Call:
    op: str
    args: Sequence[str]
    types: Sequence[TensorType]
    attrs: Mapping[str, Any]
    result: TensorType  # Of a tuple, the first field.

    def __getitem__(self, key: str) -> Any:
        return self.attrs[key]

    def without(self, *keys: str) -> dict[str, Any]:
        return {key: value for key, value in self.attrs.items() if key not in keys}

    def axis(self, key: str = "axis") -> int:
        """An axis counted from the front, for the ops of Relay that take no other."""
        return int(self[key] % self.types[0].rank)


Spelling = Callable[[Call], str]


def need(condition: object, what: str) -> None:
    if not condition:
        raise Unsupported(f"Relay has no {what}")


def relay(function: str, /, *args: str, **attrs: Any) -> str:
    return call(f"relay.{function}", *args, **attrs)


def renamed(name: str | None = None, /, **keys: str) -> Spelling:
    """The same operands and attributes, under Relay's name for the op and for the attributes in `keys`."""

    def spell(c: Call) -> str:
        attrs = {keys.get(key, key): value for key, value in c.attrs.items()}
        return relay(name or c.op, *c.args, **attrs)

    return spell


def _scalar(value: Any, dtype: str) -> str:
    return f"relay.const({literal(value)}, {quoted(dtype)})"


def _all(args: Sequence[str]) -> str:
    return f"[{', '.join(args)}]"


def _static(c: Call) -> Any:
    need(c.result.is_static, f"{c.op} to a symbolic shape")
    return c.result.shape


def _as_result(c: Call, expression: str, dtype: str) -> str:
    return expression if dtype == c.result.dtype else relay("cast", expression, quoted(c.result.dtype))


def _reshape(c: Call) -> str:
    shape = [dim if isinstance(dim, int) else -1 for dim in c.result.shape]
    # Relay works out a -1 from the number of elements, which it cannot do beside a 0.
    most_symbolic = 0 if 0 in shape else 1
    need(shape.count(-1) <= most_symbolic, "reshape to several symbolic dimensions")
    # Without `allowzero`, a 0 stands for the operand's own dimension.
    return relay("reshape", *c.args, literal(shape), allowzero=True if 0 in shape else None)


def _expand_dims(c: Call) -> str:
    expression = c.args[0]
    # Relay adds one axis at a time. In rising order, none moves one that was added before.
    axes = c["axis"] if len(c["axis"]) == 1 else sorted(axis % c.result.rank for axis in c["axis"])
    for axis in axes:
        expression = relay("expand_dims", expression, axis=axis)
    return expression


def _flat(c: Call) -> str:
    return relay("reshape", c.args[0], "[-1]")


def _arg_reduction(c: Call) -> str:
    return _as_result(c, renamed()(c), "int32")


def _matmul(c: Call) -> str:
    ranks = [t.rank for t in c.types]
    need(ranks in ([2, 2], [3, 3]), "matmul of these ranks")
    if c["out_dtype"] == c.types[0].dtype:
        if ranks == [3, 3]:
            return relay("nn.batch_matmul", *c.args, transpose_b=False, **c.attrs)
        return relay("nn.matmul", *c.args, **c.attrs)
    # Transposed weights are what importers write, and what Relay's passes look for.
    if ranks == [3, 3]:
        return relay("nn.batch_matmul", c.args[0], relay("transpose", c.args[1], axes=(0, 2, 1)), **c.attrs)
    return relay("nn.dense", c.args[0], relay("transpose", c.args[1]), **c.attrs)


def _add(c: Call) -> str:
    x, y = c.types
    is_bias = x.rank > 1 and x.dtype in dtypes.FLOATS and y.is_static and y.shape == x.shape[-1:]
    return relay("nn.bias_add", *c.args, axis=-1) if is_bias else relay("add", *c.args)


def _convolution(c: Call) -> str:
    data, weights = c["data_layout"], c["kernel_layout"]
    if "transpose" in c.op:
        has_kernel = data[:2] == "NC" and weights[:2] == "IO"
    else:
        channels_first = data[:2] == "NC" and weights[:2] == "OI"
        channels_last = data[-1] == "C" and weights[-2:] == "IO"
        has_kernel = channels_first or channels_last
    need(has_kernel and c["out_layout"] in (None, data), "CPU kernel for these layouts")
    sizes = dict(zip(c["kernel_layout"], c.types[1].shape))
    channels = c.result.shape[(c["out_layout"] or c["data_layout"]).index("C")]
    kernel = tuple(sizes[letter] for letter in "DHW" if letter in sizes)
    return relay(c.op, *c.args, channels=channels, kernel_size=kernel, **c.attrs)


def _pool(c: Call) -> str:
    need(c["out_layout"] in (None, c["layout"]), "pooling into another layout")
    return relay(c.op, *c.args, **c.without("out_layout"))


def _searchsorted(c: Call) -> str:
    need(c.result.rank, "searchsorted of a scalar")
    return relay("searchsorted", c.args[1], c.args[0], right=c["right"], dtype=c.result.dtype)


def _slice(c: Call) -> str:
    # With `axes`, Relay needs a stride for each. Its default has only one.
    limits = map(literal, (c["begin"], c["end"], c["strides"] or (1,) * len(c["axes"])))
    return relay(c.op, *c.args, *limits, axes=tuple(axis % c.result.rank for axis in c["axes"]))


def _pad(c: Call) -> str:
    mode = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}.get(c["pad_mode"])
    need(mode, "circular padding")
    pairs = list(zip(c["pad_width"][::2], c["pad_width"][1::2]))
    value = c["pad_value"] if c.result.dtype in dtypes.FLOATS else int(c["pad_value"])
    return relay("nn.pad", *c.args, literal(pairs), _scalar(value, c.result.dtype), pad_mode=mode)


def _coordinates_first(c: Call) -> str:
    rank = c.types[1].rank
    return relay("transpose", c.args[1], axes=(rank - 1, *range(rank - 1)))


def _norm(c: Call) -> str:
    if c.op == "nn.layer_norm":
        need(len(c["axes"]) == 1, "layer_norm over several axes")
        return relay(c.op, *c.args, axis=c["axes"][0], **c.without("axes"))
    rank, channel = c.types[0].rank, c.axis("channel_axis")
    need({axis % rank for axis in c["axes"]} == set(range(1, rank)) - {channel}, "such axes")
    need(channel == 1 or (channel != 0 and c.op == "nn.instance_norm"), "such channels")
    return relay(c.op, *c.args, axis=channel, **c.without("axes", "channel_axis"))


def _leaky_relu(c: Call) -> str:
    need(c["alpha"] >= 0, "negative slope")
    return renamed("nn.leaky_relu")(c)


def _arange(c: Call) -> str:
    need(c.result.shape != (0,), "empty range")
    return relay(
        "arange", *(_scalar(c[key], c["dtype"]) for key in ("start", "end", "step")), dtype=c["dtype"]
    )


def _batch_norm(c: Call) -> str:
    need(not c["training"], "batch_norm in training mode")
    normalized = relay(c.op, *c.args, axis=c.axis(), **c.without("axis", "training", "momentum"))
    return f"relay.Tuple([{normalized}[0], {c.args[3]}, {c.args[4]}])"


def _split(c: Call) -> str:
    cuts, size = c["indices_or_sections"], c.types[0].shape[c.axis()]
    if not isinstance(size, int):
        fits = False
    elif isinstance(cuts, int):
        fits = size % cuts == 0
    else:
        fits = max(cuts) < size
    need(fits, "uneven or empty sections")
    return renamed()(c) + ".astuple()"


def _topk(c: Call) -> str:
    expression = relay("topk", *c.args, is_ascend=not c["largest"], **c.without("largest"))
    return f"{expression}.astuple()" if c["ret_type"] == "both" else expression


def _unique(c: Call) -> str:
    need(
        c["axis"] is None and not any(c[key] for key in c.attrs if key.startswith("return_")), "such a unique"
    )
    parts = relay("unique", _flat(c), is_sorted=c["sorted"])
    # Relay pads the values to the operand's length, and gives their number as the fourth field.
    return f'(lambda u: relay.strided_slice(u[0], [0], u[3], slice_mode="size"))({parts})'


def _layout_transform(c: Call) -> str:
    letters = "ABCDEFGH"[: c.result.rank]
    return relay(c.op, *c.args, quoted(letters), quoted("".join(letters[i] for i in c["axes"])))


def _one_hot(c: Call) -> str:
    values = (_scalar(c[key], c.result.dtype) for key in ("on_value", "off_value"))
    return relay(c.op, *c.args, *values, depth=c["depth"], axis=c["axis"], dtype=c.result.dtype)


def _pixel_shuffle(c: Call) -> str:
    need(c.result.rank == 4, "depth_to_space of this rank")
    return relay("nn.depth_to_space", *c.args, block_size=c["upscale_factor"], mode="CRD")


def _quantize(c: Call) -> str:
    need(c.types[0].dtype != "float16", "quantize of this dtype")
    zero = c.args[2] if c.types[2].dtype == "int32" else relay("cast", c.args[2], '"int32"')
    return relay(f"qnn.{c.op}", *c.args[:2], zero, **c.attrs)


def _repeat(c: Call) -> str:
    if c["axis"] is None:
        return relay("repeat", _flat(c), repeats=c["repeats"], axis=0)
    return renamed()(c)


def _nll_loss(c: Call) -> str:
    need(len(c.args) == 3, "nll_loss without weights")
    return renamed()(c)


def _entropy(c: Call) -> str:
    need(c.types[0].rank == 2, "cross entropy of this rank")
    return renamed()(c)


ALIKE = """
    abs negative sign floor ceil trunc round bitwise_not logical_not isnan isinf isfinite exp log sqrt rsqrt
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf sigmoid nn.relu add subtract
    multiply divide floor_divide mod floor_mod maximum minimum power left_shift right_shift bitwise_and
    bitwise_or bitwise_xor logical_and logical_or logical_xor equal not_equal less less_equal greater
    greater_equal where sum prod max min mean variance std cumsum collapse_sum_like squeeze
    nn.batch_flatten take scatter_elements reverse_sequence nn.softmax nn.log_softmax
    image.resize2d image.resize3d
""".split()  # noqa: SIM905

SPELLINGS: dict[str, Spelling] = {
    **dict.fromkeys(ALIKE, renamed()),
    **{f"nn.max_pool{n}d": _pool for n in (1, 2, 3)},
    **{f"nn.avg_pool{n}d": _pool for n in (1, 2, 3)},
    **{f"nn.adaptive_avg_pool{n}d": _pool for n in (1, 2, 3)},
    **{f"nn.conv{n}d": _convolution for n in (1, 2, 3)},
    **{f"nn.conv{n}d_transpose": _convolution for n in (1, 2, 3)},
    **dict.fromkeys(("reshape", "flatten"), _reshape),
    **dict.fromkeys(("argmax", "argmin"), _arg_reduction),
    **dict.fromkeys(("nn.layer_norm", "nn.group_norm", "nn.instance_norm"), _norm),
    **dict.fromkeys(("zeros", "ones"), lambda c: relay(c.op, shape=_static(c), dtype=c["dtype"])),
    **dict.fromkeys(
        ("zeros_like", "ones_like"), lambda c: _as_result(c, relay(c.op, *c.args), c.types[0].dtype)
    ),
    **dict.fromkeys(("broadcast_to", "collapse_sum_to"), lambda c: relay(c.op, *c.args, shape=_static(c))),
    **dict.fromkeys(
        ("sort", "argsort"),
        lambda c: relay(c.op, *c.args, is_ascend=not c["descending"], **c.without("descending")),
    ),
    **dict.fromkeys(("tril", "triu"), lambda c: relay("trilu", *c.args, k=c["k"], upper=c.op == "triu")),
    "add": _add,
    "astype": renamed("cast"),
    "clip": renamed(min="a_min", max="a_max"),
    "nn.leakyrelu": _leaky_relu,
    "nn.prelu": lambda c: relay(c.op, *c.args, axis=c.axis()),
    "permute_dims": renamed("transpose"),
    "flip": renamed("reverse"),
    "tile": renamed(repeats="reps"),
    "expand_dims": _expand_dims,
    "layout_transform": _layout_transform,
    "nn.pixel_shuffle": _pixel_shuffle,
    "repeat": _repeat,
    "concat": lambda c: relay("concatenate", _all(c.args), **c.attrs),
    "stack": lambda c: relay("stack", _all(c.args), **c.attrs),
    "split": _split,
    "nn.dropout": lambda c: f"relay.Tuple([{renamed()(c)}, {relay('ones_like', *c.args)}])",
    "meshgrid": lambda c: relay("meshgrid", _all(c.args), **c.attrs) + ".astuple()",
    "nn.pad": _pad,
    "dynamic_strided_slice": lambda c: relay("strided_slice", *c.args),
    "gather_elements": lambda c: relay("gather", c.args[0], literal(c["axis"]), c.args[1]),
    "gather_nd": lambda c: relay(
        c.op, c.args[0], _coordinates_first(c), index_rank=c.types[1].shape[-1], **c.attrs
    ),
    "scatter_nd": lambda c: relay(c.op, c.args[0], _coordinates_first(c), c.args[2], mode=c["reduction"]),
    "index_tensor": lambda c: relay("adv_index", _all(c.args)),
    "one_hot": _one_hot,
    "full": lambda c: relay("full", *c.args, shape=_static(c), dtype=c.result.dtype),
    "full_like": lambda c: relay("full_like", _as_result(c, c.args[0], c.types[0].dtype), c.args[1]),
    "arange": _arange,
    "matmul": _matmul,
    "einsum": lambda c: relay("einsum", _all(c.args), quoted(c["subscripts"])),
    "topk": _topk,
    "bucketize": _searchsorted,
    "strided_slice": _slice,
    # Its default for `exclusive`, None, is refused by its own constructor.
    "cumprod": lambda c: relay(c.op, *c.args, f"exclusive={c['exclusive']}", **c.without("exclusive")),
    "unique": _unique,
    "nonzero": lambda c: _as_result(c, relay("transpose", relay("argwhere", *c.args)), "int32"),
    "nn.batch_norm": _batch_norm,
    "nn.cross_entropy_with_logits": _entropy,
    "nn.nll_loss": _nll_loss,
    "quantize": _quantize,
    "dequantize": _quantize,
    "match_cast": lambda c: relay("copy", *c.args),
    "shape_of": lambda c: relay("shape_of", *c.args, dtype="int64"),
    "size": lambda c: relay("ndarray_size", *c.args, dtype="int64"),
    "tensor_to_shape": lambda c: relay("reshape", *c.args),
}

"""Lifts a module, as `worker.graphs` describes it, into our IR.

An attribute is passed over only at a value known to be harmless. Anything else stops the lifting, since
a reference for the wrong program would raise false alarms.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from difftest.base.errors import BadInput, require
from difftest.ir.dims import parse_dim
from difftest.ir.program import STRUCTURAL, Binding, Block, Function, Param, Program
from difftest.ir.types import TensorType, Type, parse_type
from difftest.languages.relay_ops import ALIKE
from difftest.ops.registry import OPS
from difftest.ops.typecheck import typed

_HARMLESS: dict[str, tuple[Any, ...]] = {
    "exclude": (False,),
    "select_last_index": (False,),
    "unbiased": (False,),
    "batch_dims": (0,),
    "count_include_pad": (False, True),  # Of a maximum.
    "slice_mode": ("end",),
    "num_newaxis": (1,),
    "transpose_a": (False,),
    "transpose_b": (False,),
    "allowzero": (False, True),
    "window_size": (None,),
}
_RESTATED = ("channels", "kernel_size", "units")  # Relay's copies of what the operands' shapes say.
_RELAY_NAMES = {
    "cast": "astype", "nn.leaky_relu": "nn.leakyrelu", "transpose": "permute_dims", "reverse": "flip",
    "concatenate": "concat", "nn.matmul": "matmul", "nn.batch_matmul": "matmul", "gather": "gather_elements",
}  # fmt: skip
_RELAY_ATTRS = {"a_min": "min", "a_max": "max", "reps": "repeats"}
_RELAY_TOO = (
    "nn.nll_loss",
    "nn.prelu",
    "clip",
    "tile",
    "repeat",
    "stack",
    "split",
    "strided_slice",
    "broadcast_to",
    "zeros",
    "ones",
    "cumprod",
)
# The attributes that Relax passes as operands, in order.
_OPERAND_ATTRS = {
    "clip": ("min", "max"),
    "strided_slice": ("axes", "begin", "end", "strides"),
    "slice_scatter": ("start", "end", "step"),
    "one_hot": ("on_value", "off_value"),
    "tril": ("k",),
    "triu": ("k",),
    "eye": ("n", "m", "k"),
    "eye_like": ("k",),
    "arange": ("start", "end", "step"),
    "hamming_window": ("window_size", "periodic", "alpha", "beta"),
    "image.resize2d": ("size",),
    "image.resize3d": ("size",),
}


def _constant(operand: Any) -> Any:
    """The value of an operand that is no tensor, or None."""
    if isinstance(operand, str):
        return None
    if "shape" in operand:
        return tuple(parse_dim(str(dim)) for dim in operand["shape"])
    if "number" in operand:
        return operand["number"]
    fields = tuple(map(_constant, operand.get("tuple", [""])))
    return None if None in fields else fields


def _tensors(operand: Any) -> list[str]:
    require(isinstance(operand, str) or "tuple" in operand, "an operand is not a tensor")
    return (
        [operand]
        if isinstance(operand, str)
        else [name for field in operand["tuple"] for name in _tensors(field)]
    )


def _call(name: str, op: str, args: Sequence[str], given: Mapping[str, Any]) -> Binding:
    require(
        op in OPS and OPS[op].calls is None and not op.startswith("call_"), f"we have no reference for {op}"
    )
    declared, attrs = OPS[op].attrs, dict[str, Any]()
    for key, value in given.items():
        value = None if value in ("", "void") else value
        if key in declared:
            if value is not None or declared[key] is None:
                attrs[key] = bool(value) if type(declared[key]) is bool else value
        elif value is not None and key not in _RESTATED:
            require(value in _HARMLESS.get(key, ()), f"we have no reference for {op} with {key}={value}")
    if attrs.get("out_layout") == attrs.get("layout", attrs.get("data_layout", "")):
        attrs["out_layout"] = None
    if attrs.get("coordinate_transformation_mode", "tf_crop_and_resize") != "tf_crop_and_resize":
        attrs["roi"] = None
    if "padding" in attrs:
        rank = len(declared["strides"])
        attrs["padding"] = attrs["padding"] * (2 * rank // len(attrs["padding"]))
        attrs |= {
            key: attrs[key] * rank
            for key in ("strides", "dilation", "pool_size")
            if len(attrs.get(key, ())) == 1
        }
    return Binding(name, op, tuple(args), attrs)


def _from_relax(name: str, op: str, operands: Sequence[Any], attrs: dict[str, Any]) -> list[Binding]:
    constants = [value for value in map(_constant, operands) if value is not None]
    args = [name for operand in operands if _constant(operand) is None for name in _tensors(operand)]
    keys = _OPERAND_ATTRS.get(op, ("shape",))
    require(len(constants) <= len(keys), f"we have no reference for this form of {op}")
    if op == "index_put":
        args = [args[0], args[-1], *args[1:-1]]
    if op == "nn.batch_norm":
        attrs.setdefault("training", True)  # Before there was a choice, the op always trained.
    return [_call(name, op, args, attrs | dict(zip(keys, constants)))]


def _from_relay(
    name: str, op: str, operands: Sequence[Any], attrs: dict[str, Any], before: Any
) -> list[Binding]:
    """`before` gives the type of an operand, for the ops whose meaning depends on it."""
    args = [name for operand in operands for name in _tensors(operand)]
    attrs, helper = {_RELAY_ATTRS.get(key, key): value for key, value in attrs.items()}, f"{name}_"
    if op == "nn.dense" or attrs.get("transpose_b"):
        swap = Binding(helper, "permute_dims", (args[1],), {"axes": (0, 2, 1) if "batch" in op else (1, 0)})
        return [swap, _call(name, "matmul", (args[0], helper), attrs | {"transpose_b": False})]
    match op:
        case "nn.bias_add":
            after = before(args[0]).rank - 1 - attrs["axis"] % before(args[0]).rank
            spread = Binding(helper, "reshape", (args[1],), {"shape": before(args[1]).shape + (1,) * after})
            return [spread, Binding(name, "add", (args[0], helper))]
        case "reshape":
            old, new = before(args[0]).shape, attrs["newshape"]
            require(min(new, default=0) >= -1, "we have no reference for reshape's special values below -1")
            new = [old[i] if d == 0 and not attrs.get("allowzero") else d for i, d in enumerate(new)]
            rest = math.prod(old) // (-math.prod(new) or 1)
            return [
                Binding(name, "reshape", (args[0],), {"shape": tuple(rest if d == -1 else d for d in new)})
            ]
        case "expand_dims":
            attrs["axis"] = (attrs["axis"],)
        case "clip" if "float" not in before(args[0]).dtype:
            attrs = {key: int(value) if value == int(value) else value for key, value in attrs.items()}
        case "strided_slice":
            count = len(attrs["begin"])
            attrs["axes"] = attrs["axes"] or tuple(range(count))
            attrs["strides"] = (*attrs["strides"], *(1,) * count)[:count]
        case "variance" | "std" | "round":
            raise BadInput(f"we have no reference for Relay's {op}")
        case _:
            spatial = op.startswith(("nn.conv", "nn.max_pool", "nn.avg_pool", "nn.adaptive_avg"))
            require(spatial or op in (*ALIKE, *_RELAY_TOO, *_RELAY_NAMES), f"we have no reference for {op}")
    if attrs.get("axis") == () or attrs.get("axes") == ():
        attrs |= {key: None for key in ("axis", "axes") if key in attrs}
    return [_call(name, _RELAY_NAMES.get(op, op), args, attrs)]


class _Lifter:
    def __init__(self, dialect: str) -> None:
        self.dialect = dialect
        self.types: dict[str, Any] = {}

    def block(self, data: Mapping[str, Any], param_types: Sequence[Type] = ()) -> Block:
        stated = [parse_type(p["type"]) for p in data.get("params", ())]
        params = tuple(Param(p["name"], t) for p, t in zip(data.get("params", ()), param_types or stated))
        self.types |= {p.name: p.type for p in params}
        bindings = [b for raw in data["bindings"] for b in self.binding(raw)]
        return Block(params, tuple(bindings), data["result"], data["dataflow"])

    def binding(self, raw: Mapping[str, Any]) -> list[Binding]:
        name, op, args = raw["name"], raw["op"], raw["args"]
        attrs = {
            key: tuple(value) if isinstance(value, list) else value for key, value in raw["attrs"].items()
        }
        if "type" in raw:
            self.types[name] = parse_type(raw["type"])
        if op in STRUCTURAL:
            return [Binding(name, op, tuple(args), attrs, tuple(map(self.block, raw["blocks"])))]
        if op == "match_cast":
            cast = parse_type(raw["attrs"]["type"])
            require(isinstance(cast, TensorType), "we have no reference for a cast of a tuple")
            return [Binding(name, op, tuple(args), {"shape": getattr(cast, "shape", ())})]
        if self.dialect == "relax":
            return _from_relax(name, op.removeprefix("relax."), args, attrs)
        return _from_relay(name, op, args, attrs, self.static_type)

    def static_type(self, name: str) -> TensorType:
        type_ = self.types.get(name)
        if not (isinstance(type_, TensorType) and type_.is_static):
            raise BadInput("an operand's shape is not static")
        return type_


def lift(functions: Mapping[str, Any], dialect: str, main_types: Sequence[Type] = ()) -> Program:
    """Raises BadInput with the reason if the module cannot be lifted. `main_types` overrides main's own."""
    lifter = _Lifter(dialect)
    try:
        order = list(
            TopologicalSorter({n: set(f["callees"]) - {n} for n, f in functions.items()}).static_order()
        )
    except CycleError:
        raise BadInput("its functions are mutually recursive") from None
    lifted = [
        Function(n, lifter.block(functions[n]), parse_type(functions[n]["returns"]))
        for n in order
        if n != "main"
    ]
    return typed(Program(lifter.block(functions["main"], main_types), tuple(lifted)))

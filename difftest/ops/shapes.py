"""The pieces that type rules are made of."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, TypeVar

from difftest.base.errors import IllTyped, require
from difftest.ir import dtypes
from difftest.ir.dims import Dim, Shape, Symbolic
from difftest.ir.types import TensorType

T = TypeVar("T")


def same(_: object, x: TensorType) -> TensorType:
    return x


def reshaped(x: TensorType, shape: Sequence[Dim]) -> TensorType:
    return TensorType(tuple(shape), x.dtype)


def static(dim: Dim) -> int:
    if not isinstance(dim, int):
        raise IllTyped(f"the dimension {dim} must be static here")
    return dim


def dims(shape: Any) -> Shape:
    """A shape from an attribute."""
    require(all(isinstance(d, Symbolic) or (type(d) is int and d >= 0) for d in shape), "bad shape")
    return tuple(shape)


def whole(numbers: Any, least: int | None = None, count: int | None = None) -> tuple[int, ...]:
    """Integers from an attribute."""
    require(count in (None, len(numbers)), f"expected {count} numbers, not {numbers}")
    require(
        all(type(n) is int and (least is None or n >= least) for n in numbers), f"bad number in {numbers}"
    )
    return tuple(numbers)


def real(*numbers: Any) -> None:
    require(all(type(n) in (int, float) for n in numbers), f"expected numbers, not {numbers}")


def one_of(value: T, choices: Sequence[Any]) -> T:
    require(value in choices, f"{value!r} is not one of {', '.join(map(str, choices))}")
    return value


def axis_of(axis: Any, rank: int) -> int:
    require(type(axis) is int and -rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return int(axis % rank)


def axes_of(axes: Any, rank: int) -> tuple[int, ...]:
    """Non-negative axes, in the order given. None stands for all."""
    if axes is None:
        return tuple(range(rank))
    found = tuple(axis_of(axis, rank) for axis in axes)
    require(len(set(found)) == len(found), f"an axis is repeated in {axes}")
    return found


def with_dim(shape: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    """The shape with one dimension replaced by any number of others."""
    axis = axis_of(axis, len(shape))
    return (*shape[:axis], *new, *shape[axis + 1 :])


def broadcast(*shapes: Shape) -> Shape:
    result: list[Dim] = []
    for column in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        sizes = set(column) - {1}
        if len(sizes) > 1:
            raise IllTyped(f"the dimensions {' and '.join(sorted(map(str, sizes)))} do not broadcast")
        result.append(sizes.pop() if sizes else 1)
    return tuple(result[::-1])


def common_dtype(*types: TensorType) -> str:
    require(len({t.dtype for t in types}) == 1, "the operands' dtypes differ")
    return types[0].dtype


def expect(x: TensorType, shape: Sequence[Dim], dtype: str) -> None:
    wanted = TensorType(tuple(shape), dtype)
    require(x == wanted, f"expected an operand of type {wanted}, not {x}")


def index_type(x: TensorType) -> Shape:
    one_of(x.dtype, dtypes.INTS)
    return x.shape


def widened(x: TensorType, out_dtype: str | None) -> str:
    """The dtype in which a product is accumulated."""
    return one_of(out_dtype or x.dtype, (x.dtype, *wider(x.dtype)))


def wider(dtype: str) -> tuple[str, ...]:
    width = dtypes.numpy_dtype(dtype).itemsize
    family = ("float32", "float64") if dtype in dtypes.FLOATS else ("int32", "int64", "int16")
    return tuple(d for d in family if dtypes.numpy_dtype(d).itemsize > width)


def permuted(items: Sequence[T], source: str, target: str) -> tuple[T, ...]:
    """Items in the layout `source`, such as NHWC, put in the layout `target`."""
    require(
        sorted(source) == sorted(target) and len(items) == len(source), f"bad layout or rank for {source}"
    )
    return tuple(items[source.index(letter)] for letter in target)


def order(source: str, target: str) -> tuple[int, ...]:
    return permuted(range(len(source)), source, target)

"""The types of values, and their text form: `float32[2,n]`, `(a, b)`, `list<a>`, `fn(a, b) -> c`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from difftest.base.errors import BadInput, unknown
from difftest.base.limits import MAX_NESTING, MAX_RANK
from difftest.ir import dtypes
from difftest.ir.dims import Shape, Symbolic, parse_dim, substitute, symbols_bound_by, symbols_in


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return Symbolic not in map(type, self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class TupleType:
    fields: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.fields))})"


@dataclass(frozen=True)
class ListType:
    element: Type

    def __str__(self) -> str:
        return f"list<{self.element}>"


@dataclass(frozen=True)
class FunctionType:
    params: tuple[Type, ...]
    result: Type

    def __str__(self) -> str:
        return f"fn{TupleType(self.params)} -> {self.result}"


Type = TensorType | TupleType | ListType | FunctionType


def tensors_in(type_: Type) -> Iterator[TensorType]:
    match type_:
        case TensorType():
            yield type_
        case TupleType(fields):
            for field in fields:
                yield from tensors_in(field)
        case ListType(element):
            yield from tensors_in(element)
        case FunctionType(params, result):
            yield from tensors_in(TupleType((*params, result)))


def is_data(type_: Type) -> bool:
    """Whether a value of this type can be a result of `main`: tensors, in tuples or not."""
    if isinstance(type_, TupleType):
        return all(map(is_data, type_.fields))
    return isinstance(type_, TensorType)


def symbols_of(type_: Type) -> set[str]:
    if isinstance(type_, TensorType):
        return symbols_in(type_.shape)
    return {name for tensor in tensors_in(type_) for name in symbols_in(tensor.shape)}


def symbols_given_by(type_: Type) -> set[str]:
    """The symbols whose sizes a value of this type tells: those that are a whole dimension of it."""
    return {name for tensor in tensors_in(type_) for name in symbols_bound_by(tensor.shape)}


def with_sizes(type_: Type, sizes: Mapping[str, int]) -> Type:
    if not sizes:
        return type_
    match type_:
        case TensorType() if type_.is_static:
            return type_
        case TensorType(shape, dtype):
            return TensorType(tuple(substitute(dim, sizes) for dim in shape), dtype)
        case TupleType(fields):
            return TupleType(tuple(with_sizes(field, sizes) for field in fields))
        case ListType(element):
            return ListType(with_sizes(element, sizes))
        case FunctionType(params, result):
            return FunctionType(tuple(with_sizes(p, sizes) for p in params), with_sizes(result, sizes))


@lru_cache(maxsize=4096)
def parse_type(text: str) -> Type:
    tokens = re.findall(r"\w+\[[^\]]*\]|list<|fn|->|\S", text)[::-1]

    def take(expected: str | None = None) -> str:
        if not tokens or expected not in (None, tokens[-1]):
            raise BadInput(f"{text[:60]!r} is not a type")
        return tokens.pop()

    def fields(depth: int) -> tuple[Type, ...]:
        found: list[Type] = []
        while tokens[-1:] != [")"]:
            if found:
                take(",")
            found.append(parse(depth + 1))
        take()
        return tuple(found)

    def parse(depth: int) -> Type:
        if depth > MAX_NESTING:
            raise BadInput(f"a type is nested deeper than the limit of {MAX_NESTING}")
        token = take()
        if token == "(":
            return TupleType(fields(depth))
        if token == "list<":
            element = parse(depth + 1)
            take(">")
            return ListType(element)
        if token == "fn":
            take("(")
            params = fields(depth)
            take("->")
            return FunctionType(params, parse(depth + 1))
        dtype, bracket, dims = token[:-1].partition("[")
        if not bracket:
            raise BadInput(f"{text[:60]!r} is not a type")
        if dtype not in dtypes.ALL:
            raise unknown("dtype", dtype, dtypes.ALL)
        if dims.count(",") >= MAX_RANK:
            raise BadInput(f"a tensor's rank is above the limit of {MAX_RANK}")
        return TensorType(tuple(map(parse_dim, dims.split(","))) if dims.strip() else (), dtype)

    parsed = parse(0)
    if tokens:
        raise BadInput(f"{text[:60]!r} is not a type")
    return parsed

"""The record that declares an op, and what its `sample` function may ask of a generator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, Protocol, TypeVar

from difftest.ir import dtypes
from difftest.ir.dims import Shape, Symbolic
from difftest.ir.dtypes import Array
from difftest.ir.program import Attrs

T = TypeVar("T")

Named = SimpleNamespace  # An op's attributes, as its `infer` and `evaluate` see them.
REQUIRED: Any = object()


@dataclass(frozen=True)
class Domain:
    """The values that an operand must have for the result to be defined."""

    low: float = float("-inf")
    high: float = float("inf")
    nonzero: bool = False


ANY = Domain()
POSITIVE = Domain(0, nonzero=True)
NONZERO = Domain(nonzero=True)
MODERATE = Domain(-8, 8)


@dataclass(frozen=True)
class Operand:
    name: str
    shape: Shape
    dtype: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def sizes(self) -> Any:
        """The shape, where the sampler asked for static dimensions."""
        return self.shape


Sample = tuple[Sequence[Operand], Attrs]


class Sampler(Protocol):
    """Of every choice, the first or least is the simplest."""

    symbolic: bool  # Whether this program is one with symbolic sizes.

    def integer(self, low: int, high: int) -> int: ...

    def pick(self, choices: Sequence[T]) -> T: ...

    def flag(self, percent: int = 50) -> bool: ...

    def shuffled(self, items: Sequence[T]) -> list[T]: ...

    def either_end(self, axis: int, rank: int, percent: int) -> int:
        """The axis, counted from the end in this share of draws."""

    def axis(self, rank: int) -> int:
        """An axis, now and then counted from the end."""

    def axes(self, rank: int) -> tuple[int, ...]:
        """Distinct axes in any order: at least one, if there is one."""

    def dtype(self, choices: Sequence[str] | None = None) -> str:
        """By default, one that the op takes."""

    def shape(self, low: int = 0, high: int = 5, *, static: bool = False) -> Shape: ...

    def new_symbol(self) -> Symbolic:
        """A dimension that the op's result will define."""

    def tensor(
        self,
        low: int = 0,
        high: int = 5,
        *,
        domain: Domain = ANY,
        static: bool = False,
        filled: bool = False,
        among: Sequence[str] | None = None,
    ) -> Operand:
        """A tensor with a rank from `low` to `high`: for choice, one that the program has computed.

        `filled` rules out empty tensors. `among` stands in for the op's dtypes.
        """

    def of_type(self, shape: Shape, dtype: str, domain: Domain = ANY) -> Operand: ...

    def beside(self, other: Operand, domain: Domain = ANY, dtype: str | None = None) -> Operand:
        """A tensor that broadcasts with `other`."""

    def given(self, array: Array, *, constant: bool = False) -> Operand:
        """An input or a constant with just these elements."""


@dataclass(frozen=True)
class Op:
    """name: Relax's, without the prefix.
    infer: (attrs, *tensor types) -> type; raises IllTyped.
    evaluate: (attrs, *values) -> a value or a tuple of them; raises Undefined if the op may trap.
    sample: draws operands and attributes. A draw that `infer` refuses is drawn again.
    dtypes: those allowed for the first operand.
    attrs: the default of each attribute, or REQUIRED.
    calls: the Relax calls that it stands for, if not the one of its name.
    chosen_by: it stands for only one of them, that whose name ends with this attribute's value.
    """

    name: str
    infer: Callable[..., Any]
    evaluate: Callable[..., Any]
    sample: Callable[[Sampler], Sample]
    dtypes: tuple[str, ...] = dtypes.ALL
    attrs: Mapping[str, Any] = field(default_factory=dict)
    calls: tuple[str, ...] | None = None
    chosen_by: str = ""

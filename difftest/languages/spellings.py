"""Writes a program in one of the spellings of `catalog.spellings`."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from difftest.catalog.spellings import LOOSE, NUMBERS, OPS
from difftest.ir.dims import Shape
from difftest.ir.program import Binding, Program
from difftest.ir.spec import Spelling
from difftest.ir.types import Type, tensors_in
from difftest.languages import relax
from difftest.languages.source import Abilities, Source, quoted


class _Loose(relax.Writer):
    spelling: Spelling

    def parameter(self, type_: Type, kind: str) -> str:
        (tensor,) = tensors_in(type_)
        if self.spelling == "unknown-dtype":
            return f"R.Tensor({tensor.shape})"
        rank = f", ndim={tensor.rank}" if self.spelling == "unknown-sizes" else ""
        return f"R.Tensor(dtype={quoted(tensor.dtype)}{rank})"


class _Named(relax.Writer):
    def binding(self, b: Binding) -> Iterator[str]:
        self._binding, self._lines_before = b, list[str]()
        lines = list(super().binding(b))
        yield from (*self._lines_before, *lines)

    def _named(self, text: str) -> str:
        if self._binding.op not in OPS["named-operands"]:
            return text
        name = f"{self.names[self._binding.name]}_operand"
        self._lines_before.append(f"{name} = {text}")
        return name

    def shape(self, shape: Shape) -> str:
        return self._named(super().shape(shape))

    def operand_tuple(self, args: list[str]) -> str:
        return self._named(super().operand_tuple(args))


@dataclass(frozen=True)
class _Symbol:
    """It stands among a call's attributes, and is written as this text."""

    text: str

    def __repr__(self) -> str:
        return self.text


class _Symbolic(relax.Writer):
    def dim(self, dim: Any) -> str:
        return dim.text if isinstance(dim, _Symbol) else super().dim(dim)

    def binding(self, b: Binding) -> Iterator[str]:
        if b.op not in NUMBERS:
            yield from super().binding(b)
            return
        symbols: dict[int, str] = {}

        def symbolic(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(symbolic, value))
            if abs(value) not in symbols:
                symbols[abs(value)] = next(self.spare_symbols)
            return _Symbol(("-" if value < 0 else "") + symbols[abs(value)])

        attrs = {key: symbolic(b.attrs[key]) for key in NUMBERS[b.op]}
        name, args = self.names[b.name], [self.names[arg] for arg in b.args]
        yield f"{name}_ = R.match_cast(R.shape({list(symbols)}), R.Shape([{', '.join(symbols.values())}]))"
        yield f"{name}__ = {self.expression(replace(b, attrs={**b.attrs, **attrs}), args)}"
        yield f"{name} = R.match_cast({name}__, {self.type(b.type)})"


class _Tupled(relax.Writer):
    kernels_have_a_spare_result = True

    def binding(self, b: Binding) -> Iterator[str]:
        if b.op not in OPS["tupled-results"]:
            yield from super().binding(b)
            return
        name, args = self.names[b.name], [self.names[arg] for arg in b.args]
        yield f"{name}_ = {self.kernel(b, args)}"
        yield f"{name} = {name}_[1]"


_WRITERS = {"named-operands": _Named, "symbolic-operands": _Symbolic, "tupled-results": _Tupled}


def lower(program: Program, spelling: Spelling, abilities: Abilities, apart: Collection[str]) -> Source:
    if spelling not in LOOSE:
        return relax.written_by(_WRITERS[spelling](program, abilities, apart), program)
    writer = _Loose(program, abilities, apart)
    writer.spelling = spelling
    types = {}
    for param in program.main.params:
        (tensor,) = tensors_in(param.type)
        types[writer.names[param.name]] = tensor.shape, tensor.dtype
    return replace(relax.written_by(writer, program), retyping=f"with_parameter_types({types})")

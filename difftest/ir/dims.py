"""Dimensions: integers, or polynomials in named symbols such as `2*n + 1`."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from difftest.base.errors import BadInput

Monomial = tuple[str, ...]


@dataclass(frozen=True)
class Symbolic:
    """A sum of monomials with integer coefficients, in normal form: equal sizes compare equal."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Dim) -> Dim:
        return _normal([*self.terms, *_terms(other)])

    def __mul__(self, other: Dim) -> Dim:
        products = []
        for monomial, coefficient in self.terms:
            for other_monomial, other_coefficient in _terms(other):
                products.append((tuple(sorted(monomial + other_monomial)), coefficient * other_coefficient))
        return _normal(products)

    __radd__ = __add__
    __rmul__ = __mul__

    def __str__(self) -> str:
        terms = []
        for monomial, coefficient in self.terms:
            factors = monomial if monomial and coefficient == 1 else (str(coefficient), *monomial)
            terms.append("*".join(factors))
        return " + ".join(terms)

    @property
    def name(self) -> str | None:
        """The symbol, if this is one symbol and nothing else. Only such a dimension can bind it."""
        (monomial, coefficient), *rest = self.terms
        return monomial[0] if not rest and coefficient == 1 and len(monomial) == 1 else None


Dim = int | Symbolic
Shape = tuple[Dim, ...]


def _terms(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, Symbolic) else (((), dim),)


def _normal(terms: list[tuple[Monomial, int]]) -> Dim:
    total: Counter[Monomial] = Counter()
    for monomial, coefficient in terms:
        total[monomial] += coefficient
    kept = [(monomial, coefficient) for monomial, coefficient in total.items() if coefficient]
    if not any(monomial for monomial, _ in kept):
        return total[()]  # The empty monomial is the constant term, and no symbol is left.
    kept.sort(key=lambda term: (-len(term[0]), term[0]))
    return Symbolic(tuple(kept))


def symbol(name: str) -> Symbolic:
    return Symbolic((((name,), 1),))


def symbols_in(shape: Shape) -> set[str]:
    return {
        name for dim in shape if isinstance(dim, Symbolic) for monomial, _ in dim.terms for name in monomial
    }


def symbols_bound_by(shape: Shape) -> set[str]:
    return {dim.name for dim in shape if isinstance(dim, Symbolic) and dim.name}


def substitute(dim: Dim, sizes: Mapping[str, int]) -> Dim:
    """Put in the sizes given. Other symbols stay."""
    if not isinstance(dim, Symbolic):
        return dim
    terms = []
    for monomial, coefficient in dim.terms:
        left = tuple(name for name in monomial if name not in sizes)
        known = math.prod(sizes.get(name, 1) for name in monomial)
        terms.append((left, coefficient * known))
    return _normal(terms)


def volume(shape: Shape) -> Dim:
    total: Dim = 1
    for dim in shape:
        total = total * dim
    return total


def parse_dim(text: str) -> Dim:
    terms = []
    for term in text.split("+"):
        factors = [factor.strip() for factor in term.split("*")]
        if len(factors) > 16 or not all(re.fullmatch(r"\d{1,18}|[A-Za-z]\w*", f, re.ASCII) for f in factors):
            raise BadInput(f"{text[:40]!r} is not a dimension")
        names = tuple(sorted(f for f in factors if not f.isdigit()))
        terms.append((names, math.prod(int(f) for f in factors if f.isdigit())))
    return _normal(terms)

"""A unit of source: a function, a class, a registration, or an entry of a table."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple


class Name(NamedTuple):
    """A word in a scope: a Python module or class by its dotted name, or one of the two below."""

    scope: str
    word: str


# C++ is read without its namespaces. The FFI's global names, such as `topi.flip`, join the two languages.
IN_CPP, IN_FFI = "<c++>", "<ffi>"


@dataclass(eq=False)
class Unit:
    """place: its file, as `Tree.place_of` names it. name: what a reader would call it.

    defines, mentions: how other units refer to it, and how it refers to them.
    labels: the strings under which it is registered with TVM, such as `relax.add` or `relax.transform.FuseOps`.
    key: the string that it stands under, if it is an entry of an importer's table.
    within: the unit that holds it. is_method: it is reached through that class only if nothing calls it by name.
    bases: of a Python class, the names of those that it derives from.
    """

    place: str
    name: str
    lines: range
    defines: set[Name] = field(default_factory=set)
    mentions: set[Name] = field(default_factory=set)
    labels: set[str] = field(default_factory=set)
    key: str = ""
    within: Unit | None = None
    is_method: bool = False
    bases: set[str] = field(default_factory=set)


def innermost(units: Iterable[Unit], line: int) -> Unit | None:
    """Of two with the same lines, the later is the inner."""
    found = None
    for unit in units:
        if line in unit.lines and (found is None or len(unit.lines) <= len(found.lines)):
            found = unit
    return found

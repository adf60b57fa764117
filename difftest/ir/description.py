"""A TVM module as a worker describes it, with TVM's own op names. `languages.lifting` makes a program of it.

An operand is a name, or one of {"tuple": [...]}, {"shape": [...]}, {"number": n} and {"function": name}.
Types are in our text form. This needs only the standard library, since workers write it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from difftest.ir.dtypes import Array

Operand = Any


@dataclass(frozen=True)
class Node:
    name: str
    op: str
    args: Sequence[Operand]
    attrs: Mapping[str, Any]
    blocks: Sequence[Body] = ()
    type: str | None = None  # Only of a `let` inside a block, where an op's meaning may depend on it.


@dataclass(frozen=True)
class Body:
    """`params` gives each parameter's type. `returns` is that of a global function."""

    nodes: Sequence[Node]
    result: str
    dataflow: bool
    params: Mapping[str, str] = field(default_factory=dict)
    returns: str = ""


@dataclass(frozen=True)
class Statement:
    """One binding at the top level of main, both as nodes and as text.

    type: None if we have no type for it, as for a shape or a tensor of unknown shape.
    outline: its type with `any` for each unknown size, if that much is known.
    nodes, value: what computes it, and the operand that it comes to. `value` is None if it has no description.
    text: Python that assigns it, with a placeholder for each name and symbol. It is empty if there is none.
    constants: the arrays that the text reads, by their placeholders.
    stateful: its value is an object of the runtime, which a reader may change.
    """

    name: str
    type: str | None
    outline: str | None
    nodes: Sequence[Node]
    value: Operand | None
    calls: Sequence[str]
    text: str = ""
    constants: Mapping[str, Array] = field(default_factory=dict)
    dataflow: bool = False
    pure: bool = True
    stateful: bool = False


@dataclass(frozen=True)
class Description:
    """params: the names of main's parameters here. The last of the `statements` is its result.
    functions: the other global functions that have a description.
    members: the text of each member of the module but main. Under the empty name are the module's own attributes.
    preamble: what TVM prints before the module, by the name that it defines.
    has_more: the module has a function that main cannot reach.
    """

    params: Sequence[str]
    statements: Sequence[Statement]
    dataflow: bool
    functions: Mapping[str, Body]
    members: Mapping[str, str] = field(default_factory=dict)
    preamble: Mapping[str, str] = field(default_factory=dict)
    has_more: bool = False

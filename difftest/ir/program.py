"""Programs: functions made of blocks of bindings, each naming the result of one op.

Every construct has the same form, so that one traversal serves them all. Besides the tensor ops:

    const                   attrs: value
    tuple a b ...
    item t                  attrs: index
    if c                    blocks: then, else
    call a ...              attrs: function (a global one), and perhaps inline (true), a hint for Relay
    lambda                  blocks: body, which has parameters and may use outer values
    apply f a ...
    list a ...              a list of one or more elements
    list.map f l
    list.foldl f start l
    match l                 blocks: empty, and one with the parameters head and tail
    opaque a ...            attrs: code, sizes (see `ir.opaque`); only at the top level of main

Names are unique within a program. A symbol has one size throughout a run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

from difftest.ir.opaque import OPAQUE, Opaque
from difftest.ir.types import TupleType, Type

CONTROL_FLOW = ("if", "call", "lambda", "apply", "list", "list.map", "list.foldl", "match")
STRUCTURAL = ("const", "tuple", "item", *CONTROL_FLOW)
UNTYPED = TupleType(())  # Stands in a new binding until `ops.typecheck.typed` has seen it.

Attrs = Mapping[str, Any]


@dataclass(frozen=True)
class Param:
    name: str
    type: Type


@dataclass(frozen=True, eq=False)
class Binding:
    name: str
    op: str
    args: tuple[str, ...] = ()
    attrs: Attrs = field(default_factory=dict)
    blocks: tuple[Block, ...] = ()
    type: Type = UNTYPED

    @property
    def opaque(self) -> Opaque | None:
        return self.attrs["code"] if self.op == OPAQUE else None

    @property
    def op_names(self) -> tuple[str, ...]:
        """The op, or the ops that an opaque binding calls. Ids and triggers go by these."""
        return self.attrs["code"].calls if self.op == OPAQUE else (self.op,)

    def captures(self) -> bool:
        """Whether its blocks read a value from outside."""
        own = set(self.args)
        for inner in self.walk():
            own.add(inner.name)
            for block in inner.blocks:
                own.update(param.name for param in block.params)
        return not own.issuperset(self.uses())

    def uses(self) -> Iterator[str]:
        """Every name read here or in the blocks inside."""
        yield from self.args
        for block in self.blocks:
            for inner in block.bindings:
                yield from inner.uses()
            yield block.result

    def walk(self) -> Iterator[Binding]:
        """The bindings inside this one, then itself."""
        for block in self.blocks:
            yield from block.walk()
        yield self


@dataclass(frozen=True, eq=False)
class Block:
    """`dataflow` picks Relax's dataflow blocks and Relay's graph form over plain blocks and `let`."""

    params: tuple[Param, ...]
    bindings: tuple[Binding, ...]
    result: str
    dataflow: bool = True

    @cached_property
    def _walked(self) -> tuple[Binding, ...]:
        return tuple(inner for binding in self.bindings for inner in binding.walk())

    def walk(self) -> Iterator[Binding]:
        return iter(self._walked)

    def map(self, edit: Callable[[Binding], Binding]) -> Block:
        """Apply `edit` to every binding at any depth, innermost first."""
        edited = []
        for binding in self.bindings:
            if binding.blocks:
                binding = replace(binding, blocks=tuple(block.map(edit) for block in binding.blocks))
            edited.append(edit(binding))
        return replace(self, bindings=tuple(edited))


@dataclass(frozen=True, eq=False)
class Function:
    """A global function other than `main`. It declares its result, since it may call itself."""

    name: str
    body: Block
    result_type: Type


@dataclass(frozen=True, eq=False)
class Program:
    """A function may call itself and those before it."""

    main: Block
    functions: tuple[Function, ...] = ()

    def blocks(self) -> Iterator[Block]:
        for body in (*(function.body for function in self.functions), self.main):
            yield body
            for binding in body.walk():
                yield from binding.blocks

    def walk(self) -> Iterator[Binding]:
        return chain(*(function.body.walk() for function in self.functions), self.main.walk())

    def tensor_ops(self) -> list[Binding]:
        """The bindings that are not structural, in the order by which a spec's fusion range counts them."""
        return [binding for binding in self.walk() if binding.op not in STRUCTURAL]

    def opaques(self) -> list[Opaque]:
        return [binding.attrs["code"] for binding in self.main.bindings if binding.op == OPAQUE]

    def count_unreferenced(self) -> int:
        """How many op calls have no independent reference."""
        return sum(len(opaque.calls) for opaque in self.opaques() if not opaque.independent)

    def map_bodies(self, edit: Callable[[Block], Block]) -> Program:
        return Program(edit(self.main), tuple(replace(f, body=edit(f.body)) for f in self.functions))

    def map(self, edit: Callable[[Binding], Binding]) -> Program:
        return self.map_bodies(lambda body: body.map(edit))

    def types(self) -> dict[str, Type]:
        params = {param.name: param.type for block in self.blocks() for param in block.params}
        return params | {binding.name: binding.type for binding in self.walk()}

"""Finds the blocks and loops that a trace's places mean (see `ir.traces`), and spells each as Python."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from difftest.worker.compat import name_of

_REDUCTION = 2  # TVM's IterVar.CommReduce.


class Misfit(Exception):
    """The kernel has nothing that the step could be applied to."""


@dataclass(frozen=True)
class Block:
    """handle: what the schedule's methods take. code: an expression for that handle."""

    handle: Any
    node: Any
    code: str


class Places:
    """The blocks of the kernel that a schedule is working on, as they are now. Any primitive makes this stale."""

    def __init__(self, sch: Any) -> None:
        self.sch = sch

    def _below(self, parent: Any, code: str) -> Iterator[Block]:
        for place, handle in enumerate(self.sch.get_child_blocks(parent)):
            own = f"sch.get_child_blocks({code})[{place}]"
            yield Block(handle, self.sch.get(handle), own)
            yield from self._below(handle, own)

    @cached_property
    def blocks(self) -> list[Block]:
        found = list(self._below(self.sch.get_sblock("root"), "sch.get_sblock('root')"))
        names = [name_of(block.node) for block in found]
        for place, (block, name) in enumerate(zip(found, names)):
            if names.count(name) == 1:
                found[place] = Block(block.handle, block.node, f"sch.get_sblock({name!r})")
        return found

    def _position(self, handle: Any) -> int:
        node = self.sch.get(handle)
        for position, block in enumerate(self.blocks):
            if block.node.same_as(node):
                return position
        raise Misfit

    def _is_among(self, block: Block, among: str | None) -> bool:
        match among:
            case "producers":
                return bool(self.sch.get_consumers(block.handle))
            case "consumers":
                return bool(self.sch.get_producers(block.handle))
            case "reductions":
                return any(axis.iter_type == _REDUCTION for axis in block.node.iter_vars)
        return True

    def block(self, place: Mapping[str, Any]) -> Block:
        """By its name if just one has that, and otherwise by its number."""
        named = [block for block in self.blocks if name_of(block.node) == place.get("name")]
        if len(named) == 1:
            return named[0]
        fitting = [block for block in self.blocks if self._is_among(block, place.get("among"))]
        if not fitting:
            raise Misfit
        block = fitting[place["block"] % len(fitting)]
        if "via" not in place:
            return block
        neighbours = self.sch.get_consumers if place["via"] == "consumer" else self.sch.get_producers
        # TVM gives them in no fixed order. The nearest is the first consumer, or the last producer.
        positions = sorted(map(self._position, neighbours(block.handle)))
        if not positions:
            raise Misfit
        return self.blocks[positions[0] if place["via"] == "consumer" else positions[-1]]

    def resolve(self, place: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """The code for the block or loop, and the place again with its names."""
        block = self.block(place)
        pinned = {"block": self._position(block.handle), "name": name_of(block.node)}
        if "loop" not in place:
            return block.code, pinned
        names = [name_of(self.sch.get(loop).loop_var) for loop in self.sch.get_loops(block.handle)]
        if not names:
            raise Misfit
        is_named = names.count(place.get("var", "")) == 1
        depth = names.index(place["var"]) if is_named else place["loop"] % len(names)
        owner = repr(pinned["name"]) if block.code.startswith("sch.get_sblock") else block.code
        return f"sch.get_loops({owner})[{depth}]", pinned | {"loop": depth, "var": names[depth]}

    def describe(self, handle: Any) -> dict[str, Any]:
        """The place of a handle that a user's script holds."""
        node = self.sch.get(handle)
        for position, block in enumerate(self.blocks):
            place = {"block": position, "name": name_of(block.node)}
            if block.node.same_as(node):
                return place
            for depth, loop in enumerate(self.sch.get_loops(block.handle)):
                if self.sch.get(loop).same_as(node):
                    return place | {"loop": depth, "var": name_of(node.loop_var)}
        raise Misfit

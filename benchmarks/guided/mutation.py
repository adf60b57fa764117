"""Makes a neighbour of a case, by building it again with a few changes on the way."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from difftest.edit import edits
from difftest.generate import structure
from difftest.generate.builder import Rejected
from difftest.generate.operands import Generator
from difftest.generate.specs import draw_spec
from difftest.ir import dtypes
from difftest.ir.case import Case
from difftest.ir.program import Binding
from difftest.ir.spec import Spec
from difftest.ir.types import TensorType
from difftest.ops.registry import OPS
from difftest.oracle import reference


class _Rebuilder(Generator):
    """`names` maps the parent's values to those that stand for them here."""

    def __init__(self, parent: Case, seed: str, ops: Sequence[str]) -> None:
        super().__init__(random.Random(seed).randrange, ops, ops, dtypes.ALL)
        self.parent, self.names = parent, dict[str, str]()
        self.types, self.symbolic = parent.program.types(), False
        runs = reference.runs(parent)
        self.sources = [runs[i % len(runs)] for i in range(len(self.builder.runs))]
        for run, source in zip(self.builder.runs, self.sources):
            run.sizes = dict(source.sizes)

    def value(self, name: str) -> str:
        """A value that was not rebuilt comes in as an input."""
        if name not in self.names:
            type_ = self.types[name]
            if not isinstance(type_, TensorType):
                raise Rejected("only a tensor can be an input")
            return self.builder.input(type_, [source.values[name].array() for source in self.sources])
        return self.names[name]

    def same(self, b: Binding) -> str:
        if b.blocks or b.op == "call" or b.op not in (*self.ops, "const", "tuple", "item"):
            raise Rejected("control flow is left out")
        return self.builder.emit(b.op, [*map(self.value, b.args)], **b.attrs)

    def redrawn(self, b: Binding) -> str:
        """The same op on the same first operand, with all else drawn again."""
        return self.call(b.op, self.operand(self.value(b.args[0])) if b.args else None).name

    def replaced(self, b: Binding) -> str:
        return self.call(self.pick(self.ops), self.operand(self.value(b.args[0])) if b.args else None).name

    def followed(self, b: Binding) -> str:
        return self.call(self.pick(self.ops), self.operand(self.same(b))).name

    def recast(self, b: Binding) -> str:
        """The same attributes and shapes, on new operands of another dtype."""
        operands, dtype = [self.operand(self.value(name)) for name in b.args], self.pick(OPS[b.op].dtypes)
        args = [self.fresh(x.shape, dtype) if x.dtype == operands[0].dtype else x for x in operands]
        return self.emit(b.op, *args, **b.attrs).name


def _rebuild(g: _Rebuilder, b: Binding, change: bool) -> None:
    """Where no change fits, the binding stays as it was. Where that fails too, it is left out."""
    steps = []
    if change:
        steps = [g.pick([g.redrawn, g.replaced, g.followed, g.recast]) for _ in range(4)]
    for step in (*steps, g.same):
        name = g.builder.attempt(partial(step, b))
        if name:
            g.names[b.name] = name
            return


def mutant(parent: Case, seed: str, ops: Sequence[str] = tuple(OPS)) -> Case | None:
    """It depends on the arguments alone, and like any generated case it is well typed and defined."""
    g = _Rebuilder(parent, seed, ops)
    main = parent.program.main
    calls = [b.name for b in main.bindings if b.op in OPS]
    changed = set(g.shuffled(calls)[: g.integer(1, 3)])
    for param in main.params:
        name = g.builder.attempt(partial(g.value, param.name))
        if name:
            g.names[param.name] = name
    gathering = edits.result_tuples(main)
    for b in main.bindings:
        if b.name not in gathering:
            _rebuild(g, b, change=b.name in changed)
    if not any(b.op in OPS for b in g.builder.frames[0].bindings):
        return None
    result = g.builder.attempt(lambda: structure.finish(g))
    if not result:
        return None
    case = edits.pruned(g.builder.case(result, Spec(), main.dataflow), dead_code=False)
    return replace(case, spec=draw_spec(g, case.program, ()))

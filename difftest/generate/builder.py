"""Builds a program one binding at a time, running the reference on every input set as it goes.

Knowing every value is what keeps programs free of undefined behaviour: a divisor is chosen among
the tensors that hold no zero, and a step that would trap or could not be judged is taken back.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from difftest.base.errors import BadInput
from difftest.ir import arrays
from difftest.ir.case import Case
from difftest.ir.dims import Symbolic, symbol, symbols_bound_by
from difftest.ir.dtypes import Array
from difftest.ir.program import STRUCTURAL, Binding, Block, Function, Param, Program
from difftest.ir.spec import Spec
from difftest.ir.types import FunctionType, TensorType, Type, symbols_of
from difftest.ops.typecheck import type_call, type_structure
from difftest.ops.values import Value
from difftest.oracle import recall
from difftest.oracle.reference import Run, Scope, leaves

MAX_ELEMENTS = 150_000


class Rejected(BadInput):
    """This step does not fit the program so far."""


@dataclass
class Frame:
    """A block under construction. A closed one is a global function, which sees no outer values."""

    scopes: list[Scope]
    closed: bool = False
    params: list[Param] = field(default_factory=list)
    bindings: list[Binding] = field(default_factory=list)

    def named(self) -> list[Param | Binding]:
        return [*self.params, *self.bindings]


class Builder:
    """`least_judged` is the share of each result's elements that the reference must be able to judge."""

    def __init__(self, input_sets: int, least_judged: float) -> None:
        self.runs = [Run() for _ in range(input_sets)]
        self.frames = [Frame([run.values for run in self.runs])]
        self.functions: list[Function] = []
        self.signatures: dict[str, FunctionType] = {}
        self.types: dict[str, Type] = {}
        self.least_judged = least_judged
        self._arrays: dict[str, Sequence[Array]] = {}
        self._fresh_symbols: set[str] = set()
        self._count = 0

    def new_name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def new_symbol(self) -> Symbolic:
        if len(self.frames) > 1:
            raise Rejected("only main may define a symbol")
        name = self.new_name("k")
        self._fresh_symbols.add(name)
        return symbol(name)

    def open_frames(self) -> list[Frame]:
        """The frames whose values can be used here, outermost first."""
        for i in reversed(range(len(self.frames))):
            if self.frames[i].closed:
                return self.frames[i:]
        return self.frames[:]

    @property
    def in_function(self) -> bool:
        return self.open_frames()[0].closed

    def visible(self) -> Iterator[str]:
        """The names in scope, newest first."""
        for frame in reversed(self.open_frames()):
            yield from (binding.name for binding in reversed(frame.bindings))
            yield from (param.name for param in reversed(frame.params))

    def values(self, name: str) -> list[Any]:
        return [scope[name] for scope in self.frames[-1].scopes]

    def _known_symbols(self, params_only: bool = False) -> set[str]:
        frame = self.open_frames()[0]
        items = frame.params if params_only else frame.named()
        known: set[str] = set()
        for item in items:
            if isinstance(item.type, TensorType):
                known.update(symbols_bound_by(item.type.shape))
        return known

    def input(self, type_: TensorType, values: Sequence[Array]) -> str:
        """A new parameter of main, with one value for each input set."""
        unbound = symbols_of(type_) - symbols_bound_by(type_.shape)
        if self.in_function or (unbound and not unbound <= self._known_symbols(params_only=True)):
            raise Rejected("no such parameter can be added here")
        name = self.new_name("x")
        self.frames[0].params.append(Param(name, type_))
        self.types[name], self._arrays[name] = type_, values
        for run, array in zip(self.runs, values):
            run.values[name] = recall.exact(array)
        return name

    def emit(self, op: str, args: Sequence[str] = (), blocks: Sequence[Block] = (), /, **attrs: Any) -> str:
        binding = Binding(self.new_name("v"), op, tuple(args), attrs, tuple(blocks))
        types = [self.types[name] for name in args]
        if op in STRUCTURAL:
            signatures = [self._signature(block) for block in blocks]
            binding = replace(binding, type=type_structure(binding, types, signatures, self.signatures))
        else:
            type_, attrs = type_call(op, types, attrs)
            binding = replace(binding, type=type_, attrs=attrs)
            symbols = symbols_of(type_) - self._fresh_symbols
            if symbols and not symbols <= self._known_symbols():
                raise Rejected("a symbol is not bound")
            self._fresh_symbols.clear()
        for run, scope in zip(self.runs, self.frames[-1].scopes):
            scope[binding.name] = run.evaluate(binding, scope)
            if op in ("const", "tuple", "item"):  # These compute nothing.
                continue
            if not all(map(self._useful, leaves(scope[binding.name]))):
                raise Rejected("too large, or too little can be judged")
        self.record(binding)
        return binding.name

    def _signature(self, block: Block) -> FunctionType:
        return FunctionType(tuple(p.type for p in block.params), self.types[block.result])

    def _useful(self, value: Value) -> bool:
        if value.data.size > MAX_ELEMENTS or value.data.ndim > 6:
            return False
        return bool(np.count_nonzero(value.bounded()) >= self.least_judged * value.data.size)

    def record(self, binding: Binding) -> None:
        """Add a binding without running it."""
        self.types[binding.name] = binding.type
        self.frames[-1].bindings.append(binding)

    def constant(self, array: Array) -> str:
        arrays.check_size(arrays.type_of(array))
        return self.emit("const", value=array)

    @contextmanager
    def _frame(self, like: Sequence[str], closed: bool) -> Iterator[Frame]:
        outer = self.frames[-1].scopes
        frame = Frame([ChainMap({}, scope) for scope in outer], closed)
        for model in like:
            param = Param(self.new_name("p"), self.types[model])
            frame.params.append(param)
            self.types[param.name] = param.type
            for scope in frame.scopes:
                scope[param.name] = scope[model]
        self.frames.append(frame)
        try:
            if closed and not all(symbols_of(p.type) <= self._known_symbols() for p in frame.params):
                raise Rejected("a symbol is not bound")
            yield frame
        finally:
            self.frames.pop()

    def block(
        self, body: Callable[..., str], *like: str, closed: bool = False, dataflow: bool = True
    ) -> Block:
        """A block whose parameters have the types, and while it is built the values, of `like`."""
        with self._frame(like, closed) as frame:
            result = body(*(param.name for param in frame.params))
        return Block(tuple(frame.params), tuple(frame.bindings), result, dataflow)

    def define(self, name: str, body: Block) -> None:
        function = Function(name, body, self.types[body.result])
        self.functions.append(function)
        self.signatures[name] = self._signature(body)
        for run in self.runs:
            run.functions[name] = function

    def attempt(self, step: Callable[[], Any], tries: int = 1) -> Any:
        """Take the step, or leave the program as it was and return None. Each try makes new draws."""
        # A step only appends to these lists, so cutting them back undoes it.
        lists: list[list[Any]] = [self.functions]
        for frame in self.frames:
            lists += [frame.params, frame.bindings]
        lengths = [len(part) for part in lists]
        for _ in range(tries):
            try:
                return step()
            except BadInput:
                for part, length in zip(lists, lengths):
                    del part[length:]
        return None

    def case(self, result: str, spec: Spec, dataflow: bool) -> Case:
        main = self.frames[0]
        program = Program(
            Block(tuple(main.params), tuple(main.bindings), result, dataflow), tuple(self.functions)
        )
        inputs = []
        for i in range(len(self.runs)):
            inputs.append({p.name: self._arrays[p.name][i] for p in main.params})
        return Case(program, tuple(inputs), spec)

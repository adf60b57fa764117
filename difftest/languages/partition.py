"""Cuts a program with no control flow into subgraphs, and writes them as functions of an external compiler.

Where to cut is decided by each binding alone, so the cuts stay put while a program is reduced.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from difftest.ir.program import STRUCTURAL, Binding, Block, Function, Param, Program
from difftest.ir.types import TupleType
from difftest.languages import relay
from difftest.languages.source import Abilities, Source, Unsupported

_MARKING = """
for name in {names!r}:
    mod[name] = mod[name].with_attr("Compiler", "external")
mod = relay.transform.InferType()(mod)"""


@dataclass(frozen=True)
class Partition:
    """`recorded` names the values that TVM should collect: the inputs and then the outputs of each call."""

    source: Source
    recorded: tuple[str, ...]
    repeats_a_call: bool


def _one_in(chances: int, binding: Binding, question: str) -> bool:
    """A choice that looks random, but depends only on the question and on the binding's op and type."""
    return zlib.crc32(f"{question} {binding.op} {binding.type}".encode()) % chances == 0


def _live(main: Block) -> list[Binding]:
    """Relay's graph form cannot hold a value that nothing reads."""
    needed, kept = {main.result}, []
    for binding in reversed(main.bindings):
        if binding.name in needed:
            kept.append(binding)
            needed.update(binding.args)
    return kept[::-1]


def _groups(bindings: list[Binding]) -> Iterator[list[Binding]]:
    """A call of the program's own function is a subgraph by itself, and so is an op that gives a tuple."""
    group: list[Binding] = []
    for binding in bindings:
        alone = binding.op == "call" or (binding.op not in STRUCTURAL and isinstance(binding.type, TupleType))
        if alone and group:
            yield group
            group = []
        group.append(binding)
        if alone or _one_in(3, binding, "cut"):
            yield group
            group = []
    if group:
        yield group


def _names_read(bindings: list[Binding]) -> list[str]:
    """Each once, in the order of first use."""
    names: list[str] = []
    for binding in bindings:
        names += binding.args
    return list(dict.fromkeys(names))


class _Partitioner:
    """A value keeps its name inside a subgraph, so the program made here is only fit to be lowered."""

    def __init__(self, program: Program, share: bool) -> None:
        self.share, self.types = share, program.types()
        self.own = {function.name: function for function in program.functions}
        self.constants = {b.name: b for b in program.main.bindings if b.op == "const"}
        self.main: list[Binding] = list(self.constants.values())
        self.functions: dict[str, Function] = {}
        self.calls: list[str] = []
        self.recorded: list[str] = []
        self.count = 0

    def bind(self, into: list[Binding], binding: Binding) -> str:
        """Add the binding, under a new name if it has none."""
        self.count += 1
        binding = replace(binding, name=binding.name or f"#{self.count}")
        into.append(binding)
        self.types[binding.name] = binding.type
        return binding.name

    def pack(self, into: list[Binding], names: list[str], name: str = "") -> str:
        type_ = TupleType(tuple(self.types[part] for part in names))
        return self.bind(into, Binding(name, "tuple", tuple(names), type=type_))

    def item(self, into: list[Binding], whole: str, index: int, name: str = "") -> str:
        type_ = self.types[whole]
        assert isinstance(type_, TupleType)
        return self.bind(into, Binding(name, "item", (whole,), {"index": index}, type=type_.fields[index]))

    def passed(self, name: str, inside: list[Binding]) -> list[str]:
        """The tensors of a value, since TVM takes no tuple as an argument. The subgraph packs them again."""
        type_ = self.types[name]
        if not isinstance(type_, TupleType):
            return [name]
        parts = [self.item(self.main, name, index) for index in range(len(type_.fields))]
        tensors = []
        for part in parts:
            tensors += self.passed(part, inside)
        self.pack(inside, parts, name)
        return tensors

    def call(self, function: Function, args: list[str], name: str, recorded: list[str]) -> str:
        if not self.share:
            function = replace(function, name=f"{function.name} {len(self.calls)}")
        self.functions.setdefault(function.name, function)
        binding = Binding(name, "call", tuple(args), {"function": function.name}, type=function.result_type)
        self.calls.append(self.bind(self.main, binding))
        self.recorded += recorded
        return self.calls[-1]

    def own_call(self, binding: Binding) -> None:
        function = self.own[binding.attrs["function"]]
        if any(isinstance(param.type, TupleType) for param in function.body.params):
            raise Unsupported("calibration takes no tuple as an argument of a subgraph")
        if any(inner.op == "call" for inner in function.body.walk()):
            raise Unsupported("calibration handles only the functions that main calls")
        function = replace(function, body=replace(function.body, dataflow=True))
        self.call(function, list(binding.args), binding.name, [*binding.args, binding.name])

    def subgraph(self, group: list[Binding], read_outside: set[str]) -> None:
        own = [binding.name for binding in group]
        read = [name for name in _names_read(group) if name not in own]
        inputs = [name for name in read if name not in self.constants]
        outputs = [name for name in own if name in read_outside]
        inside = [self.constants[name] for name in read if name in self.constants]
        args = []
        for name in inputs:
            args += self.passed(name, inside)
        inside += group
        # Only an op's own tuple is returned without being spelled out.
        bare = len(outputs) == 1 and not (group[-1].op == "item" and isinstance(group[-1].type, TupleType))
        nested = len(outputs) > 1 and _one_in(2, group[-1], "nest")
        if bare:
            result = outputs[0]
        elif nested:
            result = self.pack(inside, [self.pack(inside, outputs[:-1]), outputs[-1]])
        else:
            result = self.pack(inside, outputs)
        body = Block(tuple(Param(name, self.types[name]) for name in args), tuple(inside), result)
        function = Function(f"#{own[0]}", body, self.types[result])
        whole = self.call(function, args, result if bare else "", inputs + outputs)
        if _one_in(8, group[0], "twice"):
            self.call(function, args, "", inputs + outputs)
        if nested:
            self.item(self.main, whole, 1, outputs.pop())
            whole = self.item(self.main, whole, 0)
        if not bare:
            for index, name in enumerate(outputs):
                self.item(self.main, whole, index, name)


def partition(program: Program, abilities: Abilities, share: bool = True) -> Partition:
    """Without `share`, each call of a subgraph gets a copy of its function."""
    state = _Partitioner(program, share)
    bindings = [b for b in _live(program.main) if b.op != "const"]
    for group in _groups(bindings):
        first, own = group[0], {binding.name for binding in group}
        has_input = any(name not in own and name not in state.constants for name in _names_read(group))
        if first.op == "call":
            state.own_call(first)
        elif not has_input or (state.calls and _one_in(6, first, "host")):
            state.main += group
        else:
            others = [binding for binding in bindings if binding not in group]
            state.subgraph(group, {*_names_read(others), program.main.result})
    if not state.calls:
        raise Unsupported("no op on the way to the result has an input, so there is no subgraph")
    # A second call has no other reader.
    result = state.pack(state.main, [*state.calls, program.main.result])
    main = Block(program.main.params, tuple(state.main), result)
    source = relay.lower(Program(main, tuple(state.functions.values())), abilities)
    marking = _MARKING.format(names=[f"f{i}" for i in range(len(state.functions))])
    repeats = len(state.calls) > len(state.functions)
    return Partition(replace(source, code=source.code + marking), tuple(state.recorded), repeats)

"""Lifts a module, as a worker describes it, into our IR.

Each binding of main becomes bindings of ours if it can, and otherwise an opaque binding. One whose value we have
no type for, such as a shape or a tensor of unknown shape, cannot stand alone: its text goes into that of each reader.
"""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from difftest.base.errors import BadInput, Inseparable
from difftest.ir.description import Description, Statement
from difftest.ir.dims import symbol
from difftest.ir.opaque import OPAQUE, Evaluation, Opaque, holds_user_code, placeholders_in
from difftest.ir.program import STRUCTURAL, Binding, Block, Param, Program
from difftest.ir.types import Type, is_data, parse_type, symbols_given_by, symbols_of, tensors_in
from difftest.languages.lifted_nodes import NodeLifter
from difftest.oracle import reference

# These have side effects, and none that a later binding can see.
_ONLY_OBSERVE = ("print", "assert_op")
_SMALL_CONSTANT = 1024  # Elements.


@dataclass(frozen=True)
class Lifting:
    """How to lift one module.

    param_types: those of main's parameters. measure: the `evaluate` of each opaque binding.
    setup: code that registers the packed functions which the module calls.
    verbatim: ops that we know keep their text too, with our reference, for a failure that our spelling loses.
    """

    description: Description
    dialect: str
    param_types: Sequence[Type]
    measure: Callable[[Binding, Sequence[Any], Mapping[str, int]], Evaluation]
    setup: str = ""
    verbatim: bool = False


def lift(lifting: Lifting) -> Program:
    """Raises Inseparable if the module can be judged only as a whole."""
    return _Lifter(lifting).program()


class _Lifter:
    def __init__(self, lifting: Lifting) -> None:
        self.lifting, self.description = lifting, lifting.description
        self.params = tuple(map(Param, self.description.params, lifting.param_types))
        self.nodes = NodeLifter(lifting.dialect, self.params, self.description.functions)
        self.bindings: list[Binding] = []
        self.statements = {statement.name: statement for statement in self.description.statements}
        self.readers = Counter(name for s in self.statements.values() for name in self._reads(s))
        self._numbers = count()

    def program(self) -> Program:
        *statements, result = self.description.statements
        for statement in statements:
            self._add(statement, statement.type)
        self._add(result, result.type or result.outline)
        if not self._is_data(result.name):
            raise Inseparable("we have no type for main's result")
        main = Block(
            self.params, tuple(self.bindings), self.nodes.resolved(result.name), self.description.dataflow
        )
        return Program(_without_spare_tuples(main), tuple(self.nodes.functions))

    def _add(self, statement: Statement, type_text: str | None) -> None:
        if statement.stateful and self.readers[statement.name] > 1:
            raise Inseparable("several bindings share an object of the runtime")
        if self._add_known(statement):
            return
        if (type_ := self._own_type(type_text)) is not None:
            self._add_opaque(statement, type_, self.lifting.measure)
        elif not statement.pure and not set(statement.calls).issubset(_ONLY_OBSERVE):
            raise Inseparable("a binding is there for its side effect")

    def _add_known(self, statement: Statement) -> bool:
        # Only a cast may bring in a symbol. In any other binding, a new one comes from a statement that waits.
        if statement.value is None or (self._unbound([statement]) and "match_cast" not in statement.calls):
            return False
        try:
            bindings = self.nodes.top_level(statement.nodes)
        except BadInput:
            return False
        value = self.nodes.resolved(statement.value)
        if isinstance(value, str) and value not in self.nodes.types:
            return False
        is_call = bool(bindings) and bindings[-1].op not in STRUCTURAL
        if self.lifting.verbatim and is_call and statement.text:
            evaluate = partial(_by_reference, bindings, dict(self.nodes.aliases), self.nodes.tuples)
            self._add_opaque(statement, bindings[-1].type, evaluate, meaning=bindings[-1])
        else:
            self.bindings += bindings
            self.nodes.aliases[statement.name] = value
        return isinstance(value, str) or statement is not self.description.statements[-1]

    def _own_type(self, text: str | None) -> Type | None:
        """The type as an opaque binding can have it: tensors, with sizes that are known or that it tells."""
        if text is None:
            return None
        with contextlib.suppress(
            BadInput
        ):  # A negative size, a name that is no identifier, or too high a rank.
            type_ = parse_type(re.sub(r"\bany\b", lambda _: f"any{next(self._numbers)}", text))
            if any(tensors_in(type_)) and symbols_of(type_) <= self.nodes.symbols | symbols_given_by(type_):
                return type_
        return None

    def _is_data(self, name: str) -> bool:
        """Whether the name stands for a value that an opaque binding can take as an operand."""
        value = self.nodes.resolved(name)
        return isinstance(value, str) and value in self.nodes.types and is_data(self.nodes.types[value])

    def _reads(self, statement: Statement) -> list[str]:
        values = (name for name in placeholders_in(statement.text) if name != statement.name)
        return [name for name in values if name in self.statements or name in self.description.params]

    def _symbols(self, statements: Sequence[Statement]) -> list[str]:
        found: dict[str, None] = {}
        for statement in statements:
            values = {statement.name, *self._reads(statement), *statement.constants}
            found |= dict.fromkeys(name for name in placeholders_in(statement.text) if name not in values)
        return list(found)

    def _unbound(self, statements: Sequence[Statement]) -> list[str]:
        return [name for name in self._symbols(statements) if name not in self.nodes.symbols]

    def _group(self, last: Statement) -> list[Statement]:
        """The statement, and those before it that cannot stand alone and that it needs, in order."""
        chosen, waiting = {last.name}, [last]
        while waiting:
            statement = waiting.pop()
            needed = [name for name in self._reads(statement) if not self._is_data(name)]
            needed += [self._cast_defining(name) or statement.name for name in self._unbound([statement])]
            waiting += [self.statements[name] for name in set(needed) - chosen]
            chosen.update(needed)
        return [statement for name, statement in self.statements.items() if name in chosen]

    def _cast_defining(self, symbol_name: str) -> str | None:
        for statement in self.statements.values():
            if "match_cast" in statement.calls and symbol_name in placeholders_in(statement.text):
                return statement.name
        return None

    def _add_opaque(
        self, last: Statement, type_: Type, evaluate: Any, meaning: Binding | None = None
    ) -> None:
        group = self._group(last)
        if not all(statement.text for statement in group):
            raise Inseparable("a binding that we do not know holds control flow")
        read = {name: None for statement in group for name in self._reads(statement) if self._is_data(name)}
        for statement in group:
            for name, array in statement.constants.items():
                if name not in self.nodes.types:
                    self.bindings.append(self.nodes.typed(Binding(name, "const", attrs={"value": array})))
                read[name] = None
        args = {name: self.nodes.resolved(name) for name in read}
        operands = {name: self.nodes.types[arg] for name, arg in args.items()}
        in_text = self._symbols(group)
        outer = set(in_text) & self.nodes.symbols
        symbols = sorted(outer.union(*map(symbols_of, (type_, *operands.values()))))
        text = "\n".join(statement.text for statement in group)
        functions = self._members_for(text)
        calls = tuple(name for statement in group for name in statement.calls) or ("tuple",)
        small = {
            b.name for b in self.bindings if b.op == "const" and b.attrs["value"].size <= _SMALL_CONSTANT
        }
        opaque = Opaque(
            self.lifting.dialect,
            calls,
            operands,
            (last.name, type_),
            evaluate,
            independent=meaning is not None,
            meaning=(meaning.op, meaning.attrs) if meaning else None,
            text=text,
            symbols=tuple(symbols),
            inner_symbols=tuple(name for name in in_text if name not in symbols),
            constants=frozenset(name for name, arg in args.items() if arg in small),
            owned=frozenset(name for name in args if self.readers[name] == 1),
            functions=functions,
            preamble=self._preamble_for(calls, "\n".join([text, *functions.values()])),
            dataflow=all(statement.dataflow for statement in group),
            pure=all(statement.pure for statement in group),
        )
        attrs = {"code": opaque, "sizes": tuple(map(symbol, symbols))}
        self.bindings.append(self.nodes.typed(Binding(last.name, OPAQUE, tuple(args.values()), attrs)))
        self.nodes.aliases.pop(last.name, None)

    def _members_for(self, text: str) -> dict[str, str]:
        """The global functions that the text reaches, and the module's own attributes."""
        members, found, waiting = self.description.members, {}, [text]
        if members.get(""):
            found[""] = members[""]
        while waiting:
            for name in re.findall(r"\b(?:Module|cls)\.(\w+)", waiting.pop()):
                if name not in members:
                    raise Inseparable("a function that we do not know calls main")
                if name not in found:
                    found[name] = members[name]
                    waiting.append(members[name])
        return found

    def _preamble_for(self, calls: Sequence[str], text: str) -> tuple[str, ...]:
        words = set(re.findall(r"\w+", text))
        lines = [line for name, line in self.description.preamble.items() if name in words]
        if "Axis" in words:
            lines.append("from tvm.tirx.layout import Axis")
        if self.lifting.setup and holds_user_code(calls):
            lines.insert(0, self.lifting.setup)
        return tuple(lines)


def _by_reference(
    bindings: Sequence[Binding],
    aliases: Mapping[str, Any],
    tuples: Mapping[str, Sequence[str]],
    binding: Binding,
    operands: Sequence[Any],
    sizes: Mapping[str, int],
) -> Evaluation:
    """Evaluates an opaque binding as the bindings of ours that it stands for."""
    opaque, run, scope = binding.attrs["code"], reference.Run(), {}

    def define(name: str, value: Any) -> None:
        scope[name] = value
        for field, part in zip(tuples.get(name, ()), value if name in tuples else ()):
            define(field, part)

    for name, value in zip(opaque.operands, operands):
        define(aliases.get(name, name), value)
    for name, size in zip(opaque.symbols, reference.resolve(binding.attrs["sizes"], sizes)):
        if isinstance(size, int):
            run.sizes[name] = size
    return Evaluation(run.block(Block((), tuple(bindings), bindings[-1].name), scope))


def _without_spare_tuples(main: Block) -> Block:
    """A tuple that was only there to be the operand of an op such as concat."""
    read, kept = {main.result}, []
    for binding in reversed(main.bindings):
        if binding.op != "tuple" or binding.name in read:
            kept.append(binding)
            read.update(binding.uses())
    return replace(main, bindings=tuple(reversed(kept)))

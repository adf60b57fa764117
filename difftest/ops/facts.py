"""Short words that describe a binding. Triggers of known bugs and coverage counts are written in them.

docs/formats.md lists them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise

from difftest.base.memo import memo
from difftest.catalog import pipelines, spellings
from difftest.ir import dtypes, frameworks
from difftest.ir.case import Case
from difftest.ir.dims import substitute
from difftest.ir.program import Binding, Block
from difftest.ir.types import TensorType, TupleType, Type, symbols_of, tensors_in
from difftest.ops import contents
from difftest.ops.registry import unusual_attrs
from difftest.ops.values import Value, exact

LARGE = 128
_LAST_OPSET = 40
_OF_OPERANDS = frozenset(("negative", "limit", "beyond-exp"))


def _of_attrs(binding: Binding) -> Iterator[str]:
    yield from (f"attr:{key}" for key in unusual_attrs(binding))
    for key, value in frameworks.optional_attrs(binding).items():
        items = value if isinstance(value, tuple) else (value,)
        if isinstance(value, str | bool) or value is None:
            yield f"{key}={value}"
        elif any(isinstance(item, int | float) and item < 0 for item in items):
            yield f"negative:{key}"
        if isinstance(value, tuple) and len(value) > 1:
            yield f"several:{key}"


def _of_framework_call(b: Binding, operands: Sequence[TensorType]) -> Iterator[str]:
    for key, value in frameworks.optional_attrs(b).items():
        if type(value) is int and value in (0, 1):
            yield f"{key}={value}"  # ONNX has no booleans.
        if isinstance(value, tuple) and not value:
            yield f"empty:{key}"
        if isinstance(value, float) and frameworks.of_op(b.op) == frameworks.TORCH:
            yield f"float:{key}"
    for later in range(b.attrs.get(frameworks.OPSET, _LAST_OPSET) + 1, _LAST_OPSET):
        yield f"before={later}"
    yield f"operands={len(b.args)}"
    if len({tensor.dtype for tensor in operands}) > 1:
        yield "mixed"


def _of_tensor(tensor: TensorType, sizes: list[Mapping[str, int]], halved: bool) -> Iterator[str]:
    yield f"dtype={tensor.dtype}"
    yield f"kind={dtypes.kind(tensor.dtype)}"
    if halved and tensor.dtype == "float32":
        yield "dtype=float16"
    dims = set(tensor.shape)
    if not tensor.is_static:
        yield "symbolic"
        dims = {substitute(dim, known) for dim in dims for known in sizes}
    if tensor.rank == 0:
        yield "scalar"
    if 0 in dims:
        yield "empty"
    if any(isinstance(dim, int) and dim >= LARGE for dim in dims):
        yield "large"


def _of_call(
    b: Binding, given: Sequence[Type], sizes: list[Mapping[str, int]], halved: bool
) -> Iterator[str]:
    """The facts that depend on no other binding and on no value."""
    operands = [tensor for type_ in given for tensor in tensors_in(type_)]
    results = list(tensors_in(b.type))
    first = (operands + results)[0]
    for name in b.op_names:
        yield f"op={name}"
    yield from (f"from={first.dtype}", f"to={results[0].dtype}", f"rank={first.rank}")
    if b.opaque and b.opaque.meaning:
        b = replace(b, op=b.opaque.meaning[0], attrs=b.opaque.meaning[1])
        yield f"op={b.op}"
    if not b.opaque:
        yield from _of_attrs(b)
    if frameworks.of_op(b.op):
        yield from _of_framework_call(b, operands)
    axes = b.attrs.get("axes")
    if (
        isinstance(axes, tuple)
        and first.rank
        and any(x % first.rank > y % first.rank for x, y in pairwise(axes))
    ):
        yield "unordered:axes"
    for tensor in operands + results:
        yield from _of_tensor(tensor, sizes, halved)
    flags = {
        "single": set(results[0].shape) <= {1},
        "by-single": bool(operands) and set(operands[-1].shape) <= {1},
        "one-column": first.shape[-1:] == (1,),
        "vector": any(t.rank == 1 for t in operands),
        "broadcast": len({t.shape for t in operands}) > 1,
        "repeated": len(set(b.args)) < len(b.args),
        "tuple": isinstance(b.type, TupleType),
        "captures": bool(b.blocks) and b.captures(),
    }
    yield from (flag for flag, holds in flags.items() if holds)


def _after_a_symbol(case: Case) -> set[str]:
    """The calls of a model that a symbolic input leads to. Their own types are those of one run, and have no symbol."""
    if not frameworks.of_program(case.program):
        return set()
    main = case.program.main
    reached = {param.name for param in main.params if symbols_of(param.type)}
    for binding in main.bindings:
        if not reached.isdisjoint(binding.args):
            reached.add(binding.name)
    return reached


def _surroundings(block: Block, places: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each binding's name, and the facts of the blocks that it is in."""
    form = () if block.dataflow else ("plain",)
    for b in block.bindings:
        yield b.name, (*places, *form)
        for inner in b.blocks:
            yield from _surroundings(inner, (*places, f"in={b.op}"))


class Facts(Mapping[str, frozenset[str]]):
    """The facts of every binding. For each input set, `sizes` and `values` come from the reference.

    They are worked out on demand: steering makes many versions of a program, and asks little of most.
    """

    def __init__(
        self, case: Case, sizes: list[Mapping[str, int]], values: list[Callable[[str], list[Value]]]
    ) -> None:
        program = case.program
        self._sizes, self._values, self._types = sizes, values, program.types()
        self._spelling, self._halved = case.spec.spelling, pipelines.halves(case.spec)
        self._after_a_symbol = _after_a_symbol(case)
        self._producers = {b.name: b for b in program.walk()}
        self._readers = Counter(name for b in self._producers.values() for name in b.args)
        self._readers.update(block.result for block in program.blocks())
        self._surroundings = dict(_surroundings(program.main, ()))
        for function in program.functions:
            self._surroundings.update(_surroundings(function.body, ("in=function",)))
        self._described: dict[str, frozenset[str]] = {}
        self._contents: dict[str, frozenset[str]] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._surroundings)

    def __len__(self) -> int:
        return len(self._surroundings)

    def __getitem__(self, name: str) -> frozenset[str]:
        if name not in self._described:
            b = self._producers[name]
            self._described[name] = self._own(b).union(self._in_context(b), self._surroundings[name])
        return self._described[name]

    def _held(self, name: str) -> frozenset[str]:
        """Of a block that never runs, only the constants are known."""
        if name not in self._contents:
            tensors = [value for named in self._values for value in named(name)]
            if not tensors and name in self._producers and self._producers[name].op == "const":
                tensors = [exact(self._producers[name].attrs["value"])]
            words = (contents.words(value, self._halved) for value in tensors)
            self._contents[name] = frozenset().union(*words)
        return self._contents[name]

    def _own(self, b: Binding) -> frozenset[str]:
        """A cut leaves most bindings as they are, so these are kept with the binding."""
        given, kept = ([self._types[name] for name in b.args], self._sizes, self._halved), memo(b, "facts")
        if kept.get("given") != given:
            kept.update(given=given, facts=frozenset(_of_call(b, *given)))
        return frozenset(kept["facts"])

    def _in_context(self, b: Binding) -> Iterator[str]:
        for place, name in enumerate(b.args):
            if name in self._producers:
                yield f"producer={self._producers[name].op_names[-1]}"
            for word in self._held(name) & _OF_OPERANDS:
                yield f"operand{place}={word}"
        spelling = self._spelling
        is_respelled = spelling is not None and b.op in spellings.OPS.get(spelling, ())
        flags = {
            "symbolic": b.name in self._after_a_symbol or (spelling == "symbolic-operands" and is_respelled),
            f"spelling={spelling}": is_respelled,
            "shared": self._readers[b.name] > 1,
            "unused": b.name not in self._readers,
            "extreme": any("extreme" in self._held(name) for name in (b.name, *b.args)),
            "infinite": "infinite" in self._held(b.name),
        }
        yield from (flag for flag, holds in flags.items() if holds)


@cache
def _words(trigger: str) -> list[tuple[frozenset[str], bool]]:
    """For each word, the facts that satisfy it, and whether it is negated."""
    words = []
    for word in trigger.split():
        stem = word.removeprefix("!")
        cut = max(stem.find("="), stem.find(":")) + 1
        words.append((frozenset(stem[:cut] + choice for choice in stem[cut:].split("|")), stem != word))
    return words


def matches(trigger: str, described: frozenset[str]) -> bool:
    """Every word of the trigger must hold. `key=a|b` is either value, and `!word` is its absence."""
    for choices, negated in _words(trigger):  # noqa: SIM110  (This is the harness's innermost loop.)
        if choices.isdisjoint(described) != negated:
            return False
    return True

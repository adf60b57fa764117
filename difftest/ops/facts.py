"""Short words that describe a binding. Triggers of known bugs and coverage counts are written in them.

docs/formats.md lists them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import pairwise

from difftest.ir import dtypes
from difftest.ir.case import Case
from difftest.ir.dims import substitute
from difftest.ir.program import Binding, Block
from difftest.ir.types import TupleType, Type, tensors_in
from difftest.ops import contents
from difftest.ops.registry import unusual_attrs
from difftest.ops.values import Value, exact

LARGE = 128
_OF_OPERANDS = frozenset(("negative", "limit", "beyond-exp"))


def _of_attrs(binding: Binding) -> Iterator[str]:
    yield from (f"attr:{key}" for key in unusual_attrs(binding))
    for key, value in binding.attrs.items():
        items = value if isinstance(value, tuple) else (value,)
        if isinstance(value, str | bool) or value is None:
            yield f"{key}={value}"
        elif any(isinstance(item, int | float) and item < 0 for item in items):
            yield f"negative:{key}"
        if isinstance(value, tuple) and len(value) > 1:
            yield f"several:{key}"


def _of_call(b: Binding, given: list[Type], sizes: list[Mapping[str, int]], converted: bool) -> Iterator[str]:
    """The facts that depend on no other binding and on no value."""
    operands = [t for type_ in given for t in tensors_in(type_)]
    results = list(tensors_in(b.type))
    everything = operands + results
    yield from (
        f"op={b.op}",
        f"from={everything[0].dtype}",
        f"to={results[0].dtype}",
        f"rank={everything[0].rank}",
    )
    yield from _of_attrs(b)
    if isinstance(axes := b.attrs.get("axes"), tuple) and (rank := everything[0].rank):
        yield from ("unordered:axes",) * any(x % rank > y % rank for x, y in pairwise(axes))
    for t in everything:
        yield from (f"dtype={t.dtype}", f"kind={dtypes.kind(t.dtype)}")
        yield from ("dtype=float16",) * (converted and t.dtype == "float32")
        static = t.is_static
        dims = set(t.shape) if static else {substitute(dim, known) for dim in t.shape for known in sizes}
        yield from (("scalar",) * (t.rank == 0) + ("symbolic",) * (not static) + ("empty",) * (0 in dims))
        yield from ("large",) * any(isinstance(dim, int) and dim >= LARGE for dim in dims)
    flags = {
        "single": set(results[0].shape) <= {1},
        "by-single": bool(operands) and set(operands[-1].shape) <= {1},
        "vector": any(t.rank == 1 for t in operands),
        "broadcast": len({t.shape for t in operands}) > 1,
        "repeated": len(set(b.args)) < len(b.args),
        "tuple": isinstance(b.type, TupleType),
        "captures": bool(b.blocks) and captures(b),
    }
    yield from (flag for flag, holds in flags.items() if holds)


def facts(
    case: Case, sizes: list[Mapping[str, int]], values: list[Callable[[str], list[Value]]]
) -> dict[str, frozenset[str]]:
    """The facts of every binding. For each input set, `sizes` and `values` come from the reference."""
    program, found = case.program, {}
    types = program.types()
    producers = {b.name: b for b in program.walk()}
    readers = Counter(name for b in producers.values() for name in b.args)
    readers.update(block.result for block in program.blocks())

    converted = case.spec.converts()

    @cache
    def held(name: str) -> frozenset[str]:
        """Of a block that never runs, only the constants are known."""
        tensors = [value for named in values for value in named(name)]
        if not tensors and name in producers and producers[name].op == "const":
            tensors = [exact(producers[name].attrs["value"])]
        return frozenset().union(*(contents.words(value, converted) for value in tensors))

    def own(b: Binding) -> frozenset[str]:
        given = [types[name] for name in b.args], sizes, converted
        if vars(b).get("_facts", (None,))[0] != given:  # A cut leaves most bindings as they are.
            vars(b)["_facts"] = given, frozenset(_of_call(b, *given))
        kept: frozenset[str] = vars(b)["_facts"][1]
        return kept

    def in_context(b: Binding) -> Iterator[str]:
        yield from (f"producer={producers[name].op}" for name in b.args if name in producers)
        yield from (
            f"operand{i}={word}" for i, name in enumerate(b.args) for word in held(name) & _OF_OPERANDS
        )
        flags = {
            "shared": readers[b.name] > 1,
            "unused": b.name not in readers,
            "extreme": any("extreme" in held(name) for name in (b.name, *b.args)),
            "infinite": "infinite" in held(b.name),
        }
        yield from (flag for flag, holds in flags.items() if holds)

    def visit(block: Block, places: tuple[str, ...]) -> None:
        for b in block.bindings:
            found[b.name] = own(b).union(in_context(b), places, ("plain",) * (not block.dataflow))
            for inner in b.blocks:
                visit(inner, (*places, f"in={b.op}"))

    visit(program.main, ())
    for function in program.functions:
        visit(function.body, ("in=function",))
    return found


def captures(binding: Binding) -> bool:
    own = {b.name for b in binding.walk()} | {
        p.name for b in binding.walk() for block in b.blocks for p in block.params
    }
    return not set(binding.uses()) <= own | set(binding.args)


@cache
def _words(pattern: str) -> list[tuple[frozenset[str], bool]]:
    """For each word, the facts that satisfy it, and whether it is negated."""
    words = []
    for word in pattern.split():
        stem = word.removeprefix("!")
        cut = max(stem.find("="), stem.find(":")) + 1
        words.append((frozenset(stem[:cut] + choice for choice in stem[cut:].split("|")), stem != word))
    return words


def matches(pattern: str, described: frozenset[str]) -> bool:
    """Every word of the pattern must hold. `key=a|b` is either value, and `!word` is its absence."""
    for choices, negated in _words(pattern):  # noqa: SIM110  (This is the harness's innermost loop.)
        if choices.isdisjoint(described) != negated:
            return False
    return True

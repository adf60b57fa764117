"""Edits that keep a case meaningful. Each returns a case whose types are yet to be checked."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

from difftest.base.errors import BadInput
from difftest.ir.case import Case
from difftest.ir.dims import symbols_bound_by, symbols_in
from difftest.ir.program import Binding, Block, Param, Program
from difftest.ir.types import TensorType, TupleType, Type, is_data, symbols_of, with_sizes
from difftest.oracle import reference


def unused_names(program: Program) -> Iterator[str]:
    taken = program.types()
    return (name for i in count(len(taken)) if (name := f"t{i}") not in taken)


def result_tuples(main: Block) -> dict[str, Binding]:
    """The tuples that do nothing but gather the outputs."""
    found: dict[str, Binding] = {}
    wanted, read = {main.result}, set[str]()
    for binding in reversed(main.bindings):
        if binding.op == "tuple" and binding.name in wanted and binding.name not in read:
            found[binding.name] = binding
            wanted.update(binding.args)
        else:
            read.update(binding.uses())
    return found


def steps(main: Block) -> list[Binding]:
    """The top-level bindings that do work."""
    gathering = result_tuples(main)
    return [b for b in main.bindings if b.op != "const" and b.name not in gathering]


def outputs(main: Block) -> list[str]:
    gathering = result_tuples(main)

    def flat(name: str) -> list[str]:
        return [leaf for arg in gathering[name].args for leaf in flat(arg)] if name in gathering else [name]

    return flat(main.result)


def with_main(case: Case, **changes: Any) -> Case:
    return replace(case, program=replace(case.program, main=replace(case.program.main, **changes)))


def returning(case: Case, names: Iterable[str]) -> Case:
    """The case with just these outputs."""
    main, names = case.program.main, tuple(names)
    gathering = result_tuples(main).keys() - set(names)
    bindings = tuple(b for b in main.bindings if b.name not in gathering)
    if len(names) == 1:
        return with_main(case, bindings=bindings, result=names[0])
    result = Binding(next(unused_names(case.program)), "tuple", names)
    return with_main(case, bindings=(*bindings, result), result=result.name)


def pruned(case: Case, dead_code: bool = True) -> Case:
    """Drop unused constants, parameters and functions, and with `dead_code` every unused binding."""

    def prune(block: Block) -> Block:
        live, kept = {block.result}, []
        for b in reversed(block.bindings):
            if b.name in live or not (dead_code or b.op == "const"):
                kept.append(replace(b, blocks=tuple(map(prune, b.blocks))) if b.blocks else b)
                live.update(kept[-1].uses())
        return replace(block, bindings=tuple(kept[::-1]))

    main = prune(case.program.main)
    called, functions = {b.attrs["function"] for b in main.walk() if b.op == "call"}, []
    for function in reversed(case.program.functions):
        if function.name in called:
            functions.append(replace(function, body=prune(function.body)))
            called |= {b.attrs["function"] for b in functions[-1].body.walk() if b.op == "call"}
    used = {main.result, *(name for b in main.bindings for name in b.uses())}
    params = [p for p in main.params if p.name in used]
    # An unused parameter stays if it alone gives the size of a symbol.
    needed = set[str]()
    for param in params:
        needed |= symbols_of(param.type)
    for binding in main.walk():
        needed |= symbols_of(binding.type)
        if binding.opaque:
            needed |= symbols_in(binding.attrs["sizes"])
    for p in (*params, *main.params):
        bound = symbols_bound_by(p.type.shape) if isinstance(p.type, TensorType) else set()
        if needed & bound:
            used.add(p.name)
        needed -= bound
    main = replace(main, params=tuple(p for p in main.params if p.name in used))
    inputs = tuple({p.name: values[p.name] for p in main.params} for values in case.inputs)
    return Case(Program(main, tuple(functions[::-1])), inputs, case.spec)


def specialized(case: Case, index: int = 0) -> Case:
    """The case for one input set, with every symbol replaced by its size."""
    sizes = reference.runs(case)[index].sizes

    def block(b: Block) -> Block:
        return replace(b, params=tuple(Param(p.name, with_sizes(p.type, sizes)) for p in b.params))

    def binding(b: Binding) -> Binding:
        attrs = {key: reference.resolve(value, sizes) for key, value in b.attrs.items()}
        return replace(b, attrs=attrs, blocks=tuple(map(block, b.blocks)), type=with_sizes(b.type, sizes))

    program = case.program.map(binding).map_bodies(block)
    functions = tuple(replace(f, result_type=with_sizes(f.result_type, sizes)) for f in program.functions)
    return Case(replace(program, functions=functions), (case.inputs[index],), case.spec)


def renaming(names: Mapping[str, str]) -> Callable[[Block], Block]:
    """Redirect every use of these names, at any depth."""

    def result(block: Block) -> Block:
        return replace(block, result=names.get(block.result, block.result))

    def binding(b: Binding) -> Binding:
        return replace(b, args=tuple(names.get(a, a) for a in b.args), blocks=tuple(map(result, b.blocks)))

    return lambda block: result(block.map(binding))


def with_input(case: Case, name: str, type_: Type, arrays: Iterable[Any]) -> Case:
    inputs = tuple({**values, name: array} for values, array in zip(case.inputs, arrays))
    return with_main(replace(case, inputs=inputs), params=(*case.program.main.params, Param(name, type_)))


def _cut(case: Case, dropped: Collection[str], expose: bool) -> Case:
    main, fresh = case.program.main, unused_names(case.program)
    runs, gathering = reference.runs(case), result_tuples(main)
    params, inputs = list(main.params), [dict(values) for values in case.inputs]
    kept: list[Binding] = []  # In reverse order.
    read, exposed = set[str](), set[str]()

    def feed(name: str, type_: Type, values: list[Any]) -> None:
        if isinstance(type_, TupleType):
            parts = [next(fresh) for _ in type_.fields]
            kept.append(Binding(name, "tuple", tuple(parts)))
            for i, part in enumerate(parts):
                feed(part, type_.fields[i], [value[i] for value in values])
            return
        params.append(Param(name, type_))
        for known, value in zip(inputs, values):
            known[name] = value.array()

    computed = set()
    for b in reversed([b for b in main.bindings if b.name not in gathering]):
        # A closure or a list cannot be an input, so it stays for as long as something reads it.
        stays = b.name not in dropped if is_data(b.type) else b.name in read
        if stays:
            kept.append(b)
            computed.add(b.name)
            read.update(b.uses())
        else:
            exposed.update(b.uses())
            if b.name in read:
                feed(b.name, b.type, [run.values[b.name] for run in runs])

    def surviving(name: str) -> str | None:
        if name not in gathering:
            return None if name in dropped else name
        parts = tuple(filter(None, map(surviving, gathering[name].args)))
        if len(parts) > 1 or len(parts) == len(gathering[name].args):
            if not any(b.name == name for b in kept):
                kept.insert(0, Binding(name, "tuple", parts))
            return name
        return parts[0] if parts else None

    result, returned = surviving(main.result), set(outputs(main))
    names = [result] if result else []
    for b in steps(main):
        lost_a_reader = b.name in computed and b.name in exposed and b.name not in returned
        if lost_a_reader and is_data(b.type) and (expose or b.name not in read):
            names.append(b.name)
    if not names:
        raise BadInput("nothing is left")
    if len(names) > 1:
        kept.insert(0, Binding(next(fresh), "tuple", tuple(names)))
        names = [kept[0].name]
    main = replace(main, params=tuple(params), bindings=tuple(kept[::-1]), result=names[0])
    return pruned(Case(replace(case.program, main=main), tuple(inputs), case.spec), dead_code=False)


def without(case: Case, dropped: Collection[str], expose: bool = True) -> Case | None:
    """Cut top-level bindings out, checked. None if nothing is left.

    What they produced comes in as inputs with the reference's values. What they consumed becomes an
    output: all of it with `expose`, otherwise only what nothing else reads.
    """
    with contextlib.suppress(BadInput):
        return reference.retyped(_cut(case, dropped, expose))
    # A new input may have a size that no parameter can give.
    if any(map(symbols_of, case.program.types().values())):
        with contextlib.suppress(BadInput):
            return reference.retyped(_cut(reference.retyped(specialized(case)), dropped, expose))
    return None


def enclosing(program: Program, names: Collection[str]) -> set[str]:
    """The top-level bindings that hold any of these, or reach one through a function or a closure."""
    tainted: set[str] = set()

    def holds(binding: Binding) -> bool:
        return any(b.name in names or b.attrs.get("function") in tainted for b in binding.walk())

    for function in program.functions:
        if any(map(holds, function.body.bindings)):
            tainted.add(function.name)
    found, closures = set[str](), set[str]()
    for binding in program.main.bindings:
        if holds(binding) or not closures.isdisjoint(binding.uses()):
            found.add(binding.name)
            if not is_data(binding.type):
                closures.add(binding.name)
    return found

"""Reduction passes that remove bindings, control flow and settings. Each yields candidates, boldest first."""

from __future__ import annotations

from dataclasses import replace
from itertools import count

from difftest.base.errors import BadInput
from difftest.edit import edits
from difftest.ir.case import Case
from difftest.ir.program import CONTROL_FLOW, Binding, Block, Program
from difftest.ir.spec import Spec
from difftest.ir.types import TensorType, with_sizes
from difftest.oracle import reference
from difftest.reduce import settings
from difftest.reduce.problem import PLAIN_UNARY_OPS, Candidates, plain_values


def drop_input_sets(case: Case) -> Candidates:
    if len(case.inputs) > 1:
        yield from (replace(case, inputs=(values,)) for values in case.inputs)


def drop_settings(case: Case) -> Candidates:
    yield replace(case, spec=Spec())
    yield from (replace(case, spec=simpler) for simpler in settings.simpler(case.spec))


def drop_outputs(case: Case) -> Candidates:
    main = case.program.main
    names = edits.outputs(main)
    yield edits.pruned(case)
    groups = [names[: len(names) // 2], names[len(names) // 2 :], names]
    if len(names) <= 8:
        groups += [names[:i] + names[i + 1 :] for i in range(len(names))]
    groups += [[b.name] for b in edits.steps(main)[-3:] if b.name not in names]
    for group in filter(None, groups):
        yield edits.pruned(edits.returning(case, dict.fromkeys(group)))


def drop_steps(case: Case) -> Candidates:
    for binding in edits.steps(case.program.main):
        yield edits.without(case, {binding.name}, expose=False)


def _replacing(case: Case, name: str, *new: Binding) -> Case:
    def edit(block: Block) -> Block:
        bindings: list[Binding] = []
        for binding in block.bindings:
            if binding.name == name:
                bindings += new
            else:
                bindings.append(replace(binding, blocks=tuple(map(edit, binding.blocks))))
        return replace(block, bindings=tuple(bindings))

    return replace(case, program=case.program.map_bodies(edit))


def _redirected(case: Case, name: str, to: str, *new: Binding) -> Case:
    case = _replacing(case, name, *new)
    return edits.pruned(
        replace(case, program=case.program.map_bodies(edits.renaming({name: to}))), dead_code=False
    )


def _straightened(case: Case) -> Case | None:
    """What the first input set executes, as one block with no control flow."""
    program, run = case.program, reference.Run()
    run.sizes, run.values = dict(reference.runs(case)[0].sizes), dict(reference.runs(case)[0].values)
    functions, taken = {f.name: f.body for f in program.functions}, program.types()
    fresh = (name for i in count() if (name := f"s{i}") not in taken)
    emitted: dict[str, Binding] = {}

    # A scope maps names to emitted names, or to closures and lists, which exist only here.
    def trace(block: Block, outer: dict, args: list) -> object:
        scope = outer | {p.name: arg for p, arg in zip(block.params, args)}
        for b in block.bindings:
            scope[b.name] = step(b, scope, [scope[name] for name in b.args])
        return scope[block.result]

    def apply(closure: tuple, *args: object) -> object:
        return trace(closure[0], closure[1], list(args))

    def step(b: Binding, scope: dict, args: list) -> object:
        match b.op:
            case "if":
                return trace(b.blocks[0 if run.values[args[0]].data else 1], scope, [])
            case "call":
                return trace(functions[b.attrs["function"]], {}, args)
            case "lambda":
                return b.blocks[0], scope
            case "apply":
                return apply(*args)
            case "list":
                return args
            case "list.map":
                return [apply(args[0], item) for item in args[1]]
            case "list.foldl":
                for item in args[2]:
                    args[1] = apply(args[0], args[1], item)
                return args[1]
            case "match":
                return trace(b.blocks[1 if args[0] else 0], scope, [*args[0][:1], args[0][1:]])
        b = replace(b, name=next(fresh) if b.name in emitted else b.name, args=tuple(args))
        emitted[b.name], run.values[b.name] = b, run.evaluate(b, run.values)
        return b.name

    try:
        result = trace(program.main, {}, [p.name for p in program.main.params])
    except BadInput:
        return None
    main = replace(program.main, bindings=tuple(emitted.values()), result=str(result))
    return Case(Program(main), case.inputs[:1], case.spec)


def drop_control_flow(case: Case) -> Candidates:
    if any(b.op in CONTROL_FLOW for b in case.program.walk()):
        yield _straightened(case)
    for b in case.program.walk():
        if b.op in ("if", "match"):
            for arm in b.blocks:
                yield edits.pruned(_redirected(case, b.name, arm.result, *arm.bindings))


def bypass_bindings(case: Case) -> Candidates:
    """Let a binding's users read one of its operands, even one of another type."""
    producers = {b.name: b for b in case.program.walk()}
    for b in reversed(producers.values()):
        source = producers.get(b.args[0]) if b.op == "item" else None
        through = [source.args[b.attrs["index"]]] if source and source.op == "tuple" else []
        for arg in dict.fromkeys((*through, *b.args[:3])):
            yield edits.pruned(_redirected(case, b.name, arg))


def _stand_in(case: Case, name: str, type_: TensorType, inside: bool) -> tuple[Case, list[Binding]]:
    """A new value of this type: an input, or inside a function a constant."""
    shapes = (with_sizes(type_, run.sizes).shape for run in reference.runs(case))  # type: ignore[union-attr]
    arrays = [plain_values(shape, type_.dtype, 2) for shape in shapes]  # type: ignore[arg-type]
    if inside:
        return case, [Binding(name, "const", attrs={"value": arrays[0]})]
    return edits.with_input(case, name, type_, arrays), []


def replace_ops(case: Case) -> Candidates:
    """Put a new value or a plain op in a binding's place, so that only ops that matter are named."""
    in_main = {b.name for b in case.program.main.walk()}
    top, types = {b.name for b in case.program.main.bindings}, case.program.types()
    fresh = next(edits.unused_names(case.program))
    for b in reversed(list(case.program.walk())):
        if b.op in ("const", "item") or not isinstance(b.type, TensorType):
            continue
        fed, constant = _stand_in(case, fresh, b.type, b.name not in in_main)
        if b.name not in top:
            yield edits.pruned(_redirected(fed, b.name, fresh, *constant))
        if b.op in PLAIN_UNARY_OPS:
            continue
        unary = "logical_not" if b.type.dtype == "bool" else "abs"
        yield edits.pruned(_replacing(fed, b.name, *constant, Binding(b.name, unary, (fresh,))))
        for arg in b.args[:2]:
            if types[arg] != b.type or arg in in_main or constant:
                yield edits.pruned(_replacing(case, b.name, Binding(b.name, unary, (arg,))))
        if len(b.args) > 1:
            yield edits.pruned(_replacing(case, b.name, Binding(b.name, "add", b.args[:2])))


def drop_forms(case: Case) -> Candidates:
    """Symbols, plain blocks and constants."""
    yield edits.specialized(case)

    def dataflow(block: Block) -> Block:
        return replace(
            block.map(lambda b: replace(b, blocks=tuple(replace(i, dataflow=True) for i in b.blocks))),
            dataflow=True,
        )

    yield replace(case, program=case.program.map_bodies(dataflow))
    constants = [b for b in case.program.main.walk() if b.op == "const"]
    for group in (constants, *([b] for b in constants)):
        candidate = case
        for b in group:
            values = [b.attrs["value"]] * len(case.inputs)
            candidate = edits.with_input(_replacing(candidate, b.name), b.name, b.type, values)
        yield candidate


def fold_steps(case: Case) -> Candidates:
    """Replace a step by a constant, for faults that need their operand to be one."""
    run, main = reference.runs(case)[0], case.program.main
    for b in edits.steps(main)[:-1]:
        if isinstance(b.type, TensorType) and any(c.op == "const" for c in main.bindings):
            constant = Binding(b.name, "const", attrs={"value": run.values[b.name].array()})
            yield edits.pruned(_replacing(case, b.name, constant))

"""Turns the groups of a compile spec into cases. Quantized inputs and clipping become ops, so the reference sees them."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from difftest.base.errors import BadInput, Undefined, at, require
from difftest.edit import edits
from difftest.generate import structure
from difftest.generate.elements import elements
from difftest.generate.operands import Generator
from difftest.ir import dtypes
from difftest.ir.case import Case
from difftest.ir.groups import Input, InputSet
from difftest.ir.program import STRUCTURAL, Binding, Block, Param
from difftest.ir.spec import Spec
from difftest.ir.types import TensorType
from difftest.ops.op import ANY, Domain, Operand
from difftest.oracle import reference
from difftest.oracle.reference import resolve

_DOMAINS = (ANY, Domain(1, 4), Domain(0, 0))  # For made-up inputs, from the most telling to the safest.


def _quantization(tensor: Input) -> tuple[np.ndarray, np.ndarray]:
    return np.array(tensor.scale, "float32"), np.array(tensor.zero_point, "int32")


def _on_inputs(case: Case, input_set: InputSet, domain: Domain) -> Case:
    main, fresh = case.program.main, edits.unused_names(case.program)
    require(len(input_set) == len(main.params), f"main takes {len(main.params)} inputs, not {len(input_set)}")
    params, entry, values = [], [], {}
    for i, (old, tensor) in enumerate(zip(main.params, input_set)):
        new = Param(old.name, tensor.type)
        if tensor.scale is not None:
            new = Param(next(fresh), tensor.type)
            constants = [Binding(next(fresh), "const", (), {"value": v}) for v in _quantization(tensor)]
            entry += [*constants, Binding(old.name, "dequantize", (new.name, *(b.name for b in constants)))]
        elif (
            isinstance(old.type, TensorType) and not old.type.is_static and old.type.rank == tensor.type.rank
        ):
            new = Param(old.name, TensorType(old.type.shape, tensor.type.dtype))  # It stays dynamic.
        params.append(new)
        given = case.inputs[0][old.name]
        if (given.shape, given.dtype.name) == (tensor.type.shape, tensor.type.dtype):
            values[new.name] = given
        else:
            shape = resolve(tensor.type.shape, {})
            values[new.name] = elements(shape, tensor.type.dtype, domain, "fractions", (i,))
    case = edits.with_main(case, params=tuple(params), bindings=(*entry, *main.bindings))
    return reference.retyped(replace(case, inputs=(values,)))


def _fitted(case: Case, input_set: InputSet) -> Case:
    for domain in _DOMAINS[:-1]:
        with contextlib.suppress(Undefined):
            return _on_inputs(case, input_set, domain)
    return _on_inputs(case, input_set, _DOMAINS[-1])


def _needs_clipping(item: Param | Binding) -> bool:
    if isinstance(item, Binding) and item.op in STRUCTURAL and item.op not in ("const", "item"):
        return False
    return isinstance(item.type, TensorType) and item.type.dtype == "float32"


def clipped(case: Case) -> Case:
    """With `clip_float16`, every float32 input, constant and result of an op is first held to float16's range.

    It is not done with `clip`, which Relax's conversion cannot take, and which Relay drops at these limits.
    """
    if not case.spec.clip_float16:
        return case
    fresh, top = edits.unused_names(case.program), dtypes.float_info("float16")[2]

    def edit(block: Block) -> Block:
        low = Binding(next(fresh), "const", (), {"value": np.array(-top, "float32")})
        high = Binding(next(fresh), "const", (), {"value": np.array(top, "float32")})
        items: list[Param | Binding] = [*block.params, *block.bindings]
        # Every reader of a value is given its clipped copy, which has a new name.
        names = {item.name: next(fresh) for item in items if _needs_clipping(item)}
        renamed = edits.renaming(names)(block)
        bindings = [low, high]
        items = [*block.params, *renamed.bindings]
        for item in items:
            if isinstance(item, Binding):
                bindings.append(replace(item, blocks=tuple(map(edit, item.blocks))))
            if item.name in names:
                bindings.append(Binding(next(fresh), "maximum", (item.name, low.name)))
                bindings.append(Binding(names[item.name], "minimum", (bindings[-1].name, high.name)))
        return replace(renamed, bindings=tuple(bindings))

    spec = replace(case.spec, clip_float16=False)
    return reference.retyped(Case(case.program.map_bodies(edit), case.inputs, spec))


def cases_of(case: Case) -> Iterator[Case]:
    """One case for each variant of the case's spec."""
    for number, (spec, input_set) in enumerate(case.spec.variants()):
        own = case if spec == case.spec else replace(case, spec=spec)
        with at(f"the spec's input set {number + 1}" if input_set else "spec"):
            yield clipped(_fitted(own, input_set) if input_set else own)


def program_on(input_set: InputSet, seed: str, ops: Sequence[str]) -> Case:
    """A random program with just these parameters. Any other operand is a constant."""
    g = Generator(random.Random(seed).randrange, [*ops, "dequantize"], ops, dtypes.ALL)
    g.symbolic, g.constant_share = False, 100
    for tensor in input_set:
        with at(f"an input of {tensor.type} cannot be fuzzed"):
            x = g.fresh(tensor.type.shape, tensor.type.dtype, constant=False)
        if tensor.scale is not None:
            x = g.emit("dequantize", x, *(g.given(v, constant=True) for v in _quantization(tensor)))
        g.main_dtype = x.dtype
    newest = [x]
    if all(tensor.scale is None for tensor in input_set):
        newest = g.tensors()[: len(input_set)]

    def call_on_one_of(operands: list[Operand]) -> Operand:
        return g.call(g.pick(ops), g.pick(operands))

    for _ in range(g.integer(2, 6)):
        # Most ops do not take a given rank and dtype.
        result = g.builder.attempt(partial(call_on_one_of, newest), tries=20)
        newest = newest[-2:]
        if result:
            newest.append(result)
    return g.builder.case(structure.finish(g), Spec(), dataflow=True)


def prescribed(spec: Spec, cases: Sequence[Case], seed: str, ops: Sequence[str]) -> Iterator[Case]:
    """The generated cases under a user's spec, whose variants they take in turn. An input set needs a program of its own."""
    variants = list(spec.variants())
    random.Random(seed).shuffle(variants)
    for i, case in enumerate(cases):
        own, input_set = variants[i % len(variants)]
        if input_set:
            case = program_on(input_set, f"{seed}/{i}", ops)
        with contextlib.suppress(BadInput):  # A clipped value may be one on which the program traps.
            yield clipped(replace(case, spec=own))

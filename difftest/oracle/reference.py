"""The reference interpreter: runs a program on NumPy, carrying error bounds and doubts."""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from difftest.base.errors import BadInput, Undefined, at, require, unknown
from difftest.base.limits import MAX_CALL_DEPTH, MAX_STEPS, scaled
from difftest.base.memo import kept_with, memo
from difftest.catalog import pipelines
from difftest.ir import arrays, frameworks
from difftest.ir.case import Case, Inputs
from difftest.ir.dims import Symbolic, substitute
from difftest.ir.opaque import Evaluation
from difftest.ir.program import UNTYPED, Binding, Block, Function, Program
from difftest.ir.sizes import check_total
from difftest.ir.types import TensorType, TupleType, Type, tensors_in, with_sizes
from difftest.ops.facts import Facts
from difftest.ops.op import Named
from difftest.ops.registry import OPS
from difftest.ops.typecheck import type_structure, typed
from difftest.ops.values import SURE, Value
from difftest.oracle import recall
from difftest.oracle.frameworks import evaluation

# A name stands for a Value, a tuple of such things, a Python list of Values, or a Closure.
Scope = MutableMapping[str, Any]
_KEPT_RUNS = 16  # Of one block, so that a long recursion does not keep all that it computes.


@dataclass(frozen=True)
class Closure:
    body: Block
    scope: Scope


def leaves(value: Any) -> Iterator[Value]:
    if isinstance(value, Value):
        yield value
    elif not isinstance(value, Closure):
        for part in value:
            yield from leaves(part)


def type_of(value: Any) -> Type:
    """Of a value, or of a tuple of such things."""
    if isinstance(value, Value):
        return TensorType(value.shape, value.dtype)
    return TupleType(tuple(map(type_of, value)))


def resolve(attr: Any, sizes: Mapping[str, int]) -> Any:
    """An attribute with its symbols replaced by their sizes."""
    if isinstance(attr, tuple):
        return tuple(resolve(item, sizes) for item in attr)
    return substitute(attr, sizes) if isinstance(attr, Symbolic) else attr


class Run:
    """One run on one set of inputs.

    values: everything named at the top level of `main`.
    inner: what each name in a function or another block stood for, the last times that it ran.
    failures: the evaluation of each opaque binding that TVM could not run.
    """

    def __init__(self, functions: Sequence[Function] = ()) -> None:
        self.functions = {function.name: function for function in functions}
        self.values: Scope = {}
        self.inner: dict[str, deque[Any]] = {}
        self.sizes: dict[str, int] = {}
        self.failures: list[Evaluation] = []
        self._depth = self._steps = self._bytes = 0

    def bind_sizes(self, type_: Type, shape: Sequence[int]) -> None:
        if isinstance(type_, TensorType):
            for dim, size in zip(type_.shape, shape):
                if isinstance(dim, Symbolic) and dim.name:
                    self.sizes.setdefault(dim.name, size)

    def block(self, block: Block, outer: Scope, args: Sequence[Any] = ()) -> Any:
        own = {p.name: arg for p, arg in zip(block.params, args)}
        scope: Scope = ChainMap(own, outer)
        self._depth += 1
        try:
            if self._depth > MAX_CALL_DEPTH:
                raise Undefined(f"calls are nested deeper than the limit of {MAX_CALL_DEPTH}")
            for binding in block.bindings:
                own[binding.name] = self.evaluate(binding, scope)
        finally:
            self._depth -= 1
        for name, value in own.items():
            self.inner.setdefault(name, deque(maxlen=_KEPT_RUNS)).append(value)
        return scope[block.result]

    def tensors(self, name: str) -> list[Value]:
        """The tensors that a name stood for, at any depth."""
        return [v for v in (self.values.get(name), *self.inner.get(name, ())) if isinstance(v, Value)]

    def evaluate(self, binding: Binding, scope: Scope) -> Any:
        self._steps += 1
        if self._steps > MAX_STEPS and self._steps > scaled(MAX_STEPS):
            raise Undefined(
                f"the program takes more than the limit of {scaled(MAX_STEPS)} steps; --scale-limits raises it"
            )
        args = [scope[name] for name in binding.args]
        match binding.op:
            case "const":
                return recall.exact(binding.attrs["value"])
            case "tuple":
                return tuple(args)
            case "item":
                return args[0][binding.attrs["index"]]
            case "if":
                return self.block(binding.blocks[0 if args[0].certain("a condition") else 1], scope)
            case "call":
                return self.block(self.functions[binding.attrs["function"]].body, {}, args)
            case "lambda":
                return Closure(binding.blocks[0], scope)
            case "apply":
                return self.apply(*args)
            case "list":
                return args
            case "list.map":
                return [self.apply(args[0], item) for item in args[1]]
            case "list.foldl":
                return reduce(lambda total, item: self.apply(args[0], total, item), args[2], args[1])
            case "match" if args[0]:
                return self.block(binding.blocks[1], scope, (args[0][0], args[0][1:]))
            case "match":
                return self.block(binding.blocks[0], scope)
            case "opaque":
                return self.opaque(binding, args)
        if frameworks.of_op(binding.op):
            result = evaluation.evaluate(binding, args)
            self._bytes += arrays.total_size(tensors_in(type_of(result)))
            arrays.check_total(self._bytes)
            return result
        return self.step(binding, args)

    def apply(self, closure: Closure, *args: Any) -> Any:
        return self.block(closure.body, closure.scope, args)

    def opaque(self, binding: Binding, args: Sequence[Any]) -> Any:
        evaluation = binding.attrs["code"].evaluate(binding, args, self.sizes)
        if evaluation.failed:
            self.failures.append(evaluation)
        for tensor, value in zip(tensors_in(binding.type), leaves(evaluation.value)):
            self.bind_sizes(tensor, value.shape)
        return evaluation.value

    def compute(self, binding: Binding, attrs: Named, args: Sequence[Value]) -> Any:
        return recall.evaluate(OPS[binding.op], attrs, args)

    def step(self, binding: Binding, args: Sequence[Value]) -> Any:
        """A cut leaves most calls as they are, and they give the same result and the same sizes again."""
        key = binding, *args, *self.sizes.items()
        result, sizes = recall.step(key, lambda: (self.call(binding, args), dict(self.sizes)))
        self.sizes.update(sizes)
        return result

    def call(self, binding: Binding, args: Sequence[Value]) -> Any:
        given = binding.attrs
        if self.sizes:
            given = {key: resolve(value, self.sizes) for key, value in given.items()}
        attrs = Named(**given)
        declared = list(tensors_in(with_sizes(binding.type, self.sizes)))
        for tensor in declared:
            arrays.check_size(tensor)
        self._bytes += arrays.total_size(declared)  # Types alone do not tell how often a block runs.
        arrays.check_total(self._bytes)
        try:
            with np.errstate(all="ignore"):
                result = self.compute(binding, attrs, args)
        except TypeError:
            # A type rule cannot tell an op that learns a size from one that needs it.
            if all(tensor.is_static for tensor in declared):
                raise
            raise Undefined("nothing gives the size of a symbol here") from None
        except (ValueError, ZeroDivisionError):
            # A type rule cannot see that a symbol is zero.
            if all(arg.data.size for arg in args):
                raise
            raise Undefined("an operand is empty") from None
        for tensor, value in zip(declared, leaves(result), strict=True):
            if (tensor.shape, tensor.dtype) == (value.shape, value.dtype):
                continue
            self.bind_sizes(tensor, value.shape)
            if with_sizes(tensor, self.sizes) != TensorType(value.shape, value.dtype):
                if not {"shape", "count"} & binding.attrs.keys():
                    raise AssertionError(f"{binding.op} gave {value.dtype}{value.shape}, not {tensor}")
                raise Undefined(f"the shape is {value.shape}, which does not fit {tensor}")
        return result


def run(program: Program, inputs: Inputs, state: Run | None = None) -> Run:
    state = state or Run(program.functions)
    for name in inputs.keys() - {p.name for p in program.main.params}:
        raise unknown("parameter", name, (p.name for p in program.main.params))
    for param in program.main.params:
        require(param.name in inputs, f"there is no value for {param.name}")
        state.bind_sizes(param.type, inputs[param.name].shape)
    for param in program.main.params:
        given, wanted = arrays.type_of(inputs[param.name]), with_sizes(param.type, state.sizes)
        if given != wanted:
            raise BadInput(f"{param.name} must be {wanted}, but the value given is {given}")
        state.values[param.name] = recall.exact(inputs[param.name])
    for binding in program.main.bindings:
        with at(f"{binding.name} = {binding.op}"):
            state.values[binding.name] = state.evaluate(binding, state.values)
    return state


def runs(case: Case) -> list[Run]:
    """The case's runs, one for each input set."""
    kept = memo(case, "runs")
    if not kept:
        require(case.inputs, "there must be at least one set of inputs")
        check_total(case)
        done = []
        for index, inputs in enumerate(case.inputs):
            with at(f"inputs[{index}]"):
                done.append(run(case.program, inputs))
        kept["all"] = done
    found: list[Run] = kept["all"]
    return found


def expected(case: Case) -> list[list[Value]]:
    """For each input set, the result's tensors, flattened."""
    return [list(leaves(state.values[case.program.main.result])) for state in runs(case)]


def is_vouched_for(case: Case) -> bool:
    """Whether most of a model's result is settled and, for ONNX, both implementations ran each node."""
    values = runs(case)[0].values
    for binding in case.program.main.bindings:
        if frameworks.OPSET in binding.attrs and not evaluation.is_confirmed(
            next(leaves(values[binding.name]))
        ):
            return False
    result = expected(case)[0]
    return 2 * sum(int((value.doubt == SURE).sum()) for value in result) >= sum(
        value.data.size for value in result
    )


def opaque_failures(case: Case) -> list[Evaluation]:
    return [failure for state in runs(case) for failure in state.failures]


def _typed_model(case: Case, framework: str) -> Case:
    """A framework's op has the type of what it gives, so a model is typed by running it."""
    main = case.program.main
    require(
        len(case.inputs) == 1 and not case.program.functions, "a model has one function and one set of inputs"
    )
    require(all(isinstance(p.type, TensorType) for p in main.params), "a parameter is not a tensor")
    opsets = {repr(b.attrs.get(frameworks.OPSET)) for b in main.bindings if frameworks.of_op(b.op)}
    require(len(opsets) == 1, "all ops of a model have one opset")
    state, bindings = run(Program(replace(main, bindings=())), case.inputs[0]), []
    for b in main.bindings:
        with at(f"{b.name} = {b.op}"):
            require(
                not b.blocks and all(name in state.values for name in b.args), "an operand is not defined"
            )
            if b.op in ("const", "tuple", "item"):
                type_structure(b, [type_of(state.values[name]) for name in b.args], [], {})
            else:
                require(frameworks.of_op(b.op) == framework, f"a model holds only ops of {framework}")
            state.values[b.name] = state.evaluate(b, state.values)
        bindings.append(replace(b, type=type_of(state.values[b.name])))
    case = replace(case, program=typed(Program(replace(main, bindings=tuple(bindings)))))
    memo(case, "runs")["all"] = [state]
    return case


def _typed(case: Case) -> Case:
    framework = frameworks.of_program(case.program)
    if framework and not case.program.opaques():
        return _typed_model(case, framework)
    return replace(case, program=typed(case.program))


def retyped(case: Case) -> Case:
    """The case with its types inferred afresh. Raises BadInput unless it is well typed and defined."""
    case = _typed(case)
    runs(case)
    return case


def validated(case: Case) -> Case:
    """Like `retyped`, for a case from outside: its settings must fit, and the types that it states be the right ones."""
    with at("spec"):
        pipelines.check(case.spec)
    given, case = case, _typed(case)
    for stated, inferred in zip(given.program.walk(), case.program.walk()):
        if stated.type not in (UNTYPED, inferred.type):
            raise BadInput(f"{stated.name} = {stated.op}: the type is {inferred.type}, not {stated.type}")
    runs(case)
    return case


@kept_with
def facts_of(case: Case) -> Facts:
    """See `ops.facts`."""
    return Facts(case, [r.sizes for r in runs(case)], [r.tensors for r in runs(case)])

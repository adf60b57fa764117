"""Writes a whole program of elementwise ops as one TIR kernel, so that TVM's simplifier sees it as one expression.

An `arange` becomes arithmetic on a loop's variable, a scalar constant an immediate, and a `take` a computed index.
"""

from __future__ import annotations

from collections.abc import Sequence

from difftest.catalog.schedules import KERNEL_OPS
from difftest.ir import arrays, dtypes
from difftest.ir.program import Binding, Program
from difftest.ir.types import TensorType
from difftest.languages.source import Source, Unsupported, fresh_names, quoted, tuple_of

_FORMULAS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "TIR.div({}, {})",
    "floor_divide": "TIR.floordiv({}, {})",
    "mod": "TIR.truncmod({}, {})",
    "floor_mod": "TIR.floormod({}, {})",
    "minimum": "TIR.min({}, {})",
    "maximum": "TIR.max({}, {})",
    "left_shift": "{} << {}",
    "right_shift": "{} >> {}",
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_xor": "{} ^ {}",
    "bitwise_not": "~{}",
    "logical_and": "TIR.all({}, {})",
    "logical_or": "TIR.any({}, {})",
    "logical_not": "TIR.Not({})",
    "equal": "TIR.EQ({}, {})",
    "not_equal": "TIR.NE({}, {})",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "negative": "-{}",
    "abs": "TIR.abs({})",
    "floor": "TIR.floor({})",
    "ceil": "TIR.ceil({})",
    "round": "TIR.round({})",
    "trunc": "TIR.trunc({})",
}
_CONDITIONS = {"select": "TIR.Select({}, {}, {})", "branch": "TIR.if_then_else({}, {}, {})"}
_OF_INTEGERS = ("floor_divide", "mod", "floor_mod")


def _why_not(binding: Binding, program: Program) -> str | None:
    type_ = binding.type
    if binding.op not in ("const", *KERNEL_OPS) or not isinstance(type_, TensorType):
        return f"one kernel cannot hold {binding.op}"
    if binding.op == "const" and type_.rank:
        return "one kernel holds only scalar constants"
    if binding.op in ("arange", *_OF_INTEGERS) and type_.dtype not in dtypes.INTS:
        return f"one kernel holds {binding.op} of integers only"
    if binding.op == "take":
        source = program.types()[binding.args[0]]
        if not isinstance(source, TensorType) or source.rank != 1 or binding.attrs.get("mode") != "fast":
            return "one kernel takes only from a vector, with indices that are in range"
    return None


def obstacle(program: Program) -> str | None:
    """Why the program cannot be one kernel, if it cannot."""
    if program.functions or program.main.result not in (binding.name for binding in program.main.bindings):
        return "one kernel must compute its one result"
    for type_ in program.types().values():
        if isinstance(type_, TensorType) and (not type_.is_static or 0 in type_.shape):
            return "one kernel needs sizes that are static and not zero"
    return next(filter(None, (_why_not(binding, program) for binding in program.main.bindings)), None)


def _constant(number: object, dtype: str) -> str:
    text = repr(number) if str(number)[-1].isdigit() or dtype == "bool" else f'float("{number}")'
    return f"TIR.const({text}, {quoted(dtype)})"


class _Writer:
    def __init__(self, program: Program, conditions: str) -> None:
        self.formulas = _FORMULAS | {"where": _CONDITIONS[conditions]}
        self.names = fresh_names(program)
        self.bindings = {binding.name: binding for binding in program.main.bindings}
        self.types = {name: t for name, t in program.types().items() if isinstance(t, TensorType)}
        self.lines: list[str] = []
        self._variables: dict[str, str] = {}

    def element(self, name: str, indices: Sequence[str]) -> str:
        """The variable that holds one element of a value. Its shape is broadcast to fit the indices."""
        shape = self.types[name].shape
        own = [
            "0" if size == 1 else index for size, index in zip(shape, indices[len(indices) - len(shape) :])
        ]
        binding = self.bindings.get(name)
        formula = self._formula(binding, own) if binding else f"{self.names[name]}({', '.join(own)})"
        if formula not in self._variables:
            self._variables[formula] = f"v{len(self._variables)}"
            self.lines.append(f"{self._variables[formula]} = {formula}")
        return self._variables[formula]

    def _formula(self, b: Binding, indices: Sequence[str]) -> str:
        dtype = self.types[b.name].dtype
        match b.op:
            case "const":
                return _constant(arrays.numbers(b.attrs["value"])[0], dtype)
            case "arange":
                start, step = (int(b.attrs[key]) for key in ("start", "step"))
                if indices[0] == "0":
                    return _constant(start, dtype)
                formula = f"{indices[0]}.astype({quoted(dtype)})"
                if step != 1:
                    formula += f" * {_constant(step, dtype)}"
                return f"{formula} + {_constant(start, dtype)}" if start else formula
            case "expand_dims":
                added = {axis % len(indices) for axis in b.attrs["axis"]}
                return self.element(b.args[0], [i for axis, i in enumerate(indices) if axis not in added])
            case "take":
                return self.element(b.args[0], [self.element(b.args[1], indices)])
            case "astype":
                return f"{self.element(b.args[0], indices)}.astype({quoted(dtype)})"
        return self.formulas[b.op].format(*(self.element(arg, indices) for arg in b.args))


def lower(program: Program, conditions: str) -> Source:
    """`conditions` is how `where` is written: a key of `_CONDITIONS`."""
    if reason := obstacle(program):
        raise Unsupported(reason)
    writer = _Writer(program, conditions)
    shape = writer.types[program.main.result].shape
    indices = [f"i{axis}" for axis in range(len(shape))]
    result = writer.element(program.main.result, indices)
    # The loops count in the dtype of the first range, so that both widths of index are met.
    ranges = [writer.types[b.name].dtype for b in program.main.bindings if b.op == "arange"]
    width = "int32" if ranges[:1] == ["int32"] else "int64"
    operands, params = [], []
    for param in program.main.params:
        name, type_ = writer.names[param.name], writer.types[param.name]
        operands.append(name)
        params.append(f"{name}: R.Tensor({tuple_of(map(str, type_.shape))}, {quoted(type_.dtype)})")
    lines = [
        f"def kernel({', '.join(operands)}):",
        f"    def element({', '.join(indices)}):",
        *(f"        {line}" for line in writer.lines),
        f"        return {result}",
        f"    return tvm.te.compute([{', '.join(_constant(size, width) for size in shape)}], element)",
        "",
        "@I.ir_module",
        "class Module:",
        "    @R.function",
        f"    def main({', '.join(params)}):",
        f"        y = R.emit_te({', '.join(['kernel', *operands])})",
        "        return y",
        "",
        "mod = Module",
    ]
    return Source("relax", "\n".join(lines))

"""Writes a program as TVMScript. Ops have Relax's names and attributes, so only exceptions are listed."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import count, groupby
from typing import Any

from difftest.ir.dims import Dim, Shape, Symbolic, symbols_bound_by
from difftest.ir.opaque import filled
from difftest.ir.program import CONTROL_FLOW, STRUCTURAL, Binding, Block, Program
from difftest.ir.types import FunctionType, TensorType, TupleType, Type, symbols_of, tensors_in
from difftest.languages.source import (
    Abilities,
    Source,
    Unsupported,
    call,
    constant_literal,
    fresh_names,
    literal,
    quoted,
    tuple_of,
)

_TAKES_A_TUPLE = ("concat", "stack", "meshgrid", "einsum")
_OWN_SPELLING = ("match_cast", "call_tir", "erased")
# In characters. TVMScript's parser evaluates a literal number by number, at each use, which can look like a hang.
_LONGEST_INLINE = 2000
_KERNEL_STEPS = {
    "add": "({} + {})",
    "subtract": "({} - {})",
    "multiply": "({} * {})",
    "maximum": "{max}({}, {})",
}


def _function(op: str, abilities: Abilities) -> str:
    """Before attention with a bias had a function of its own, it was a fourth operand of the plain one."""
    older = op == "nn.attention_bias" and abilities.signatures and not abilities.signatures.get(op)
    return "nn.attention" if older else op


def _attrs(binding: Binding, abilities: Abilities) -> dict[str, Any]:
    """The attributes as this install spells them."""
    attrs = {key: value for key, value in binding.attrs.items() if key != "unsized"}
    accepted = abilities.signatures.get(binding.op)
    if attrs.get("mode") == "fast":
        del attrs["mode"]
    if accepted is None:
        return attrs
    if binding.op == "nn.batch_norm" and "training" not in accepted and attrs["training"]:
        del attrs["training"]  # Before there was a choice, the op always trained.
    if binding.op == "image.affine_grid" and "align_corners" not in accepted:
        is_aligned = attrs.pop("align_corners")
        if not is_aligned or len(attrs["shape"]) != 2:
            raise Unsupported("here image.affine_grid is for images with aligned corners only")
    # Both ops learnt of volumes in one release, and only the other's signature shows it.
    knows_volumes = "align_corners" in (abilities.signatures.get("image.affine_grid") or ())
    if binding.op == "image.grid_sample" and attrs["layout"] == "NCDHW" and not knows_volumes:
        raise Unsupported("here image.grid_sample is for images only")
    for key in ("mode", "training"):
        if key in attrs and key not in accepted:
            raise Unsupported(f"{binding.op} has no {key} here")
    if (
        binding.op == "nn.pad"
        and accepted.index("pad_value") < accepted.index("pad_mode")
        and attrs["pad_mode"] in ("replicate", "circular")
    ):
        raise Unsupported("nn.pad lacks this mode here")
    return attrs


def _outer_symbols(function: Binding, types: Mapping[str, Type]) -> set[str]:
    (body,) = function.blocks
    own = (tensor.shape for param in body.params for tensor in tensors_in(param.type))
    used = {
        symbol for name in (body.result, *(b.name for b in body.walk())) for symbol in symbols_of(types[name])
    }
    return used.difference(*map(symbols_bound_by, own))


def _is_intricate(dim: Dim) -> bool:
    """Relax's analyzer may not see that two spellings of such a size are equal, and then forgets the shape."""
    if not isinstance(dim, Symbolic):
        return False
    degree = max(len(symbols) for symbols, _ in dim.terms)
    return degree > 2 or (degree == 2 and len(dim.terms) > 1)


def _equates_intricate_sizes(binding: Binding, types: Mapping[str, Type]) -> bool:
    def intricate(type_: Type) -> set[Dim]:
        return {dim for tensor in tensors_in(type_) for dim in tensor.shape if _is_intricate(dim)}

    if binding.op in CONTROL_FLOW:
        return any(map(intricate, (binding.type, *(types[name] for name in binding.args))))
    if binding.op == "tuple" or len(operands := set(binding.args)) < 2:
        return False
    sizes = [dim for name in operands for dim in intricate(types[name])]
    return len(set(sizes)) < len(sizes)


def check(binding: Binding, types: Mapping[str, Type], abilities: Abilities) -> None:
    """Raise Unsupported unless this install's Relax can say the binding."""
    if binding.op.startswith("list") or binding.op == "match":
        raise Unsupported("Relax has no algebraic data types")
    if binding.opaque:
        return
    if binding.op == "lambda" and not abilities.captures_symbols and _outer_symbols(binding, types):
        raise Unsupported("here a local function has only the symbols of its own parameters")
    if binding.op == "lambda" and any(inner.op == "call_tir" for inner in binding.walk()):
        raise Unsupported("TVMScript's `emit_te` cannot add a kernel to the module from a local function")
    if _equates_intricate_sizes(binding, types):
        raise Unsupported("Relax need not prove two products of several symbols equal")
    if binding.op not in (*STRUCTURAL, *_OWN_SPELLING):
        # Probing lists `R`, `R.nn` and `R.image`. An install has any other op if its support snapshot says so.
        if abilities.signatures and _function(binding.op, abilities) not in abilities.signatures:
            raise Unsupported(f"this TVM has no {binding.op}")
        _attrs(binding, abilities)


class Writer:
    kernels_have_a_spare_result = False

    def __init__(self, program: Program, abilities: Abilities, apart: Collection[str]) -> None:
        self.abilities, self.apart = abilities, apart
        self.types = program.types()
        self.names = fresh_names(program)
        self.functions = {function.name: f"f{i}" for i, function in enumerate(program.functions)}
        symbols = sorted({name for type_ in self.types.values() for name in symbols_of(type_)})
        self.symbols = {name: f"n{i}" for i, name in enumerate(symbols)}
        self.spare_symbols = (f"n{i}" for i in count(len(symbols)))
        self.preamble: list[str] = []
        self.current = ""
        self.pure = all(opaque.pure for opaque in program.opaques())

    def dim(self, dim: Dim) -> str:
        return re.sub(r"[A-Za-z]\w*", lambda found: self.symbols[found[0]], str(dim)).replace("*", " * ")

    def shape(self, shape: Shape) -> str:
        return f"R.shape([{', '.join(map(self.dim, shape))}])"

    def type(self, type_: Type, in_signature: bool = False) -> str:
        match type_:
            case TensorType(shape, dtype):
                dims = (
                    quoted(self.dim(d)) if in_signature and not isinstance(d, int) else self.dim(d)
                    for d in shape
                )
                return f"R.Tensor({tuple_of(dims)}, {quoted(dtype)})"
            case TupleType(fields):
                return f"R.Tuple({', '.join(self.type(field, in_signature) for field in fields)})"
            case FunctionType(params, result):
                return f"R.Callable({tuple_of(self.type(p, in_signature) for p in params)}, {self.type(result, in_signature)})"
        raise Unsupported("Relax has no algebraic data types")

    def parameter(self, type_: Type, kind: str) -> str:
        return self.type(type_, in_signature=kind != "local")

    def operand_tuple(self, args: list[str]) -> str:
        return tuple_of(args)

    def function(self, name: str, body: Block, kind: str) -> Iterator[str]:
        if kind == "private":
            yield "@R.function(private=True)"
        elif kind == "main" and not self.pure:
            yield "@R.function(pure=False)"
        else:
            yield "@R.function"
        params = ", ".join(f"{self.names[p.name]}: {self.parameter(p.type, kind)}" for p in body.params)
        returns = "" if kind == "main" else f" -> {self.type(self.types[body.result], kind != 'local')}"
        yield f"def {name}({params}){returns}:"
        lines = [*self.block(body), f"return {self.names[body.result]}"]
        used = sorted(set(re.findall(r"\bn\d+\b", "\n".join(lines)))) if kind != "local" else []
        yield from _indented([*(f"{symbol} = T.int64()" for symbol in used), *lines])

    def block(self, block: Block) -> Iterator[str]:
        for b in block.bindings:
            if b.op == "const":
                self.names[b.name] = self.constant(b)
        bindings = [b for b in block.bindings if b.op != "const"]
        last_use = {name: i for i, b in enumerate(bindings) for name in b.uses()}
        last_use[block.result] = len(bindings)
        done = 0
        for dataflow, members in groupby(bindings, lambda b: block.dataflow and self.fits_dataflow(b)):
            group = list(members)
            done += len(group)
            lines = [line for b in group for line in self.binding(b)]
            outputs = [self.names[b.name] for b in group if last_use.get(b.name, -1) >= done]
            if dataflow:
                yield "with R.dataflow():"
                lines = _indented([*lines, f"R.output({', '.join(outputs)})"])
            yield from lines

    def fits_dataflow(self, b: Binding) -> bool:
        """Dataflow blocks allow no branch and no recursion, and a closure cannot capture their values."""
        if b.name in self.apart:
            return False  # FuseOps works only inside them.
        if b.opaque:
            return b.opaque.dataflow
        return b.op not in ("if", "lambda") and b.attrs.get("function", "") != self.current

    def constant(self, b: Binding) -> str:
        name, value, text = self.names[b.name], b.attrs["value"], constant_literal(b)
        if len(text) > _LONGEST_INLINE:
            self.preamble.append(f"{name} = {text}\n")
            text = name
        plain = re.fullmatch(r'np\.array\(([^n]*), "\w+"\)', text)
        # A bare Python number passes through a 64-bit signed or floating type.
        if plain and value.dtype.name not in ("uint64", "bfloat16"):
            text = plain[1]
        return f"R.const({text}, {quoted(value.dtype.name)})"

    def binding(self, b: Binding) -> Iterator[str]:
        name, args = self.names[b.name], [self.names[arg] for arg in b.args]
        match b.op:
            case "if":
                for head, arm in zip((f"if {args[0]}:", "else:"), b.blocks):
                    yield head
                    lines = list(self.block(arm))
                    yield from _indented([*lines, f"{name} = {self.names[arm.result]}"])
            case "opaque":
                yield from self.opaque(b, args)
            case "lambda":
                yield from self.function(name, b.blocks[0], "local")
            case "match_cast":
                if b.attrs["forget"]:
                    rank = f", ndim={len(b.attrs['shape'])}" if b.attrs["forget"] == "shape" else ""
                    yield f"{name}_ = R.match_cast({args[0]}, R.Tensor(dtype={quoted(_dtype(b))}{rank}))"
                    args = [f"{name}_"]
                yield f"{name} = R.match_cast({args[0]}, {self.type(b.type)})"
            case "tensor_to_shape" if b.attrs["uncast"]:
                yield f"{name}_ = R.tensor_to_shape({args[1]})"
                yield f"{name}: R.Tensor(dtype={quoted(_dtype(b))}, ndim={len(b.attrs['shape'])}) = R.reshape({args[0]}, {name}_)"
            case "tensor_to_shape" if b.attrs["cast_after"]:
                yield f"{name}_ = R.tensor_to_shape({args[1]})"
                yield f"{name}__: R.Tensor(dtype={quoted(_dtype(b))}, ndim={len(b.attrs['shape'])}) = R.reshape({args[0]}, {name}_)"
                yield f"{name} = R.match_cast({name}__, {self.type(b.type)})"
            case "tensor_to_shape":
                dims = ", ".join(map(self.dim, b.attrs["shape"]))
                yield f"{name}_ = R.match_cast(R.tensor_to_shape({args[1]}), R.Shape([{dims}]))"
                yield f"{name} = R.reshape({args[0]}, R.shape([{dims}]))"
            case "grad.start_checkpoint" | "grad.end_checkpoint" if not args[0].isidentifier():
                yield f"{name}_ = R.grad.no_grad({args[0]})"  # These take a variable only.
                yield f"{name} = R.{b.op}({name}_)"
            case "reshape" if self.has_a_new_zero(b):
                # In a literal shape, a 0 means the operand's own size. In a variable it means 0.
                yield f"{name}_ = {self.shape(b.attrs['shape'])}"
                yield f"{name} = R.reshape({args[0]}, {name}_)"
            case "erased":
                yield from self.erased(b, args[0])
            case "call_inspect":
                yield from self.inspected(b, args[0])
            case "unique" | "nonzero" | "dynamic_strided_slice":
                attrs = {key: value for key, value in b.attrs.items() if key not in ("count", "shape")}
                yield f"{name} = R.match_cast({call(f'R.{b.op}', *args, **attrs)}, {self.type(b.type)})"
            case _ if b.attrs.get("unsized"):
                yield f"{name}_ = R.match_cast({args[0]}, {self.unsized(b)})"
                yield f"{name}__ = {self.expression(b, [f'{name}_', *args[1:]])}"
                yield f"{name} = R.match_cast({name}__, {self.type(b.type)})"
            case _:
                yield f"{name} = {self.expression(b, args)}"

    def has_a_new_zero(self, reshape: Binding) -> bool:
        (operand,) = tensors_in(self.types[reshape.args[0]])
        sizes = enumerate(reshape.attrs["shape"])
        return any(size == 0 and operand.shape[axis : axis + 1] != (0,) for axis, size in sizes)

    def erased(self, b: Binding, operand: str) -> Iterator[str]:
        name, (tensor,) = self.names[b.name], tensors_in(b.type)
        rank = f", ndim={tensor.rank}" if b.attrs["forget"] == "shape" else ""
        loose = f"R.Tensor(dtype={quoted(tensor.dtype)}{rank})"
        yield f"{name}_: {loose} = R.match_cast({operand}, {loose})"
        match b.attrs["through"]:
            case "tuple":
                yield f"{name}_pair = ({operand}, {name}_)"
                yield f"{name}__ = {name}_pair[1]"
            case "twice":
                yield f"{name}__ = R.match_cast({name}_, R.Tensor())"
            case _:
                yield f"{name}__ = {name}_"
        yield f"{name} = R.match_cast({name}__, {self.type(b.type)})"

    def inspected(self, b: Binding, operand: str) -> Iterator[str]:
        name, field = self.names[b.name], b.attrs["field"]
        operands = [operand, f"R.prim_value({b.attrs['axis']:d})"] if field.endswith("_i") else [operand]
        yield f'{name}_ = relax.Call(tvm.ir.Op.get("relax.inspect.tensor_{field}"), [{", ".join(operands)}])'
        store = _registered("store", "number", 'np.array(number, "int64")')
        if store not in self.preamble:
            self.preamble.append(store)
        yield f'{name} = R.call_dps_packed("store", ({name}_,), {self.type(b.type)})'

    def opaque(self, b: Binding, args: list[str]) -> list[str]:
        opaque, name = b.attrs["code"], self.names[b.name]
        spellings = {opaque.result[0]: name, **dict(zip(opaque.operands, args))}
        for own, dim in zip(opaque.symbols, b.attrs["sizes"]):
            spellings[own] = f"T.int64({dim})" if isinstance(dim, int) else self.dim(dim)
        for own in opaque.inner_symbols:
            spellings[own] = next(self.spare_symbols)
        # Any other placeholder is a value that only this text reads.
        return filled(opaque.text, lambda own: spellings.get(own, f"{name}_{own}")).splitlines()

    def unsized(self, b: Binding) -> str:
        """The type of the first operand, with a new symbol on each of those axes."""
        (operand,) = tensors_in(self.types[b.args[0]])
        dims = list(map(self.dim, operand.shape))
        for axis in b.attrs["unsized"]:
            dims[axis] = next(self.spare_symbols)
        return f"R.Tensor({tuple_of(dims)}, {quoted(operand.dtype)})"

    def expression(self, b: Binding, args: list[str]) -> str:
        attrs = _attrs(b, self.abilities)
        match b.op:
            case "tuple":
                return tuple_of(args)
            case "item":
                return f"{args[0]}[{attrs['index']:d}]"
            case "call":
                return call(f"Module.{self.functions[attrs['function']]}", *args)
            case "apply":
                return call(*args)
            case "shape_of":
                return f"R.shape_to_tensor(R.shape_of({args[0]}))"
            case "call_tir" | "call_dps_packed":
                return self.kernel(b, args)
            case "layout_transform":
                axes = [f"i{axis:d}" for axis in attrs["axes"]]
                return f"R.layout_transform({args[0]}, lambda {', '.join(sorted(axes))}: {tuple_of(axes)})"
            case "index_tensor":
                args = [args[0], tuple_of(args[1:])]
            case "index_put":
                args = [args[0], tuple_of(args[2:]), args[1]]
            case "clip":
                number: Callable[[Any], Any] = float if "float" in _dtype(b) else int
                attrs = {key: number(value) for key, value in attrs.items()}
            case "one_hot":
                args += [
                    f"R.prim_value(T.{_dtype(b)}({literal(attrs.pop(key))}))"
                    for key in ("on_value", "off_value")
                ]
            case "nn.attention" | "nn.attention_bias" if attrs["scale"] is not None:
                args.append(f"scale=T.float32({literal(attrs.pop('scale'))})")
            case "image.grid_sample":
                args.append(
                    f"layout={quoted(attrs.pop('layout'))}"
                )  # Unlike others, it does not go by the rank.
            case "full":
                args = [self.shape(attrs.pop("shape")), *args]
        if "shape" in attrs:
            args = [*args, self.shape(attrs.pop("shape"))]
        if attrs.get("scale") is True:
            del attrs["scale"]
        if b.op in _TAKES_A_TUPLE:
            args = [self.operand_tuple(args)]
        return call(f"R.{_function(b.op, self.abilities)}", *args, **attrs)

    def kernel(self, b: Binding, args: list[str]) -> str:
        name = f"kernel{len(self.preamble)}"
        if b.op == "call_tir":
            x, y, maximum = "a[i]", "b[i]", "tvm.te.max"
        else:
            x, y, maximum = "a.numpy()", "b.numpy()", "np.maximum"
        formula = x
        for i, step in enumerate(b.attrs["steps"]):
            operand = x if i % 2 else y
            formula = _KERNEL_STEPS[step].format(formula, operand, max=maximum)
        # A spare result comes first, and is a copy of the second operand.
        formulas = [y, formula] if self.kernels_have_a_spare_result else [formula]
        if b.op == "call_tir":
            computed = ", ".join(f"tvm.te.compute(a.shape, lambda *i: {each})" for each in formulas)
            self.preamble.append(f"def {name}(a, b):\n    return {computed}\n")
            return call("R.emit_te", name, *args)
        self.preamble.append(_registered(name, "a, b", *(f"np.asarray({each})" for each in formulas)))
        types = ", ".join([self.type(b.type)] * len(formulas))
        return call(
            "R.call_dps_packed", quoted(name), tuple_of(args), f"[{types}]" if formulas[1:] else types
        )


def _registered(name: str, params: str, *results: str) -> str:
    """An external function that writes these arrays to further parameters."""
    outs = ["spare", "out"][-len(results) :]
    return (
        f'@(getattr(tvm, "register_global_func", None) or tvm.register_func)("{name}", override=True)\n'
        f"def {name}({params}, {', '.join(outs)}):\n"
        + "".join(f"    {out}.copyfrom({result})\n" for out, result in zip(outs, results))
    )


def _dtype(binding: Binding) -> str:
    return next(tensors_in(binding.type)).dtype


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def lower(program: Program, abilities: Abilities, apart: Collection[str] = ()) -> Source:
    return written_by(Writer(program, abilities, apart), program)


def written_by(writer: Writer, program: Program) -> Source:
    for binding in program.walk():
        check(binding, writer.types, writer.abilities)
    preamble: dict[str, None] = {}
    members: dict[str, str] = {}
    for opaque in program.opaques():
        preamble |= dict.fromkeys(opaque.preamble)
        members |= opaque.functions
    lines = [line for text in members.values() for line in text.splitlines()]
    for function in program.functions:
        writer.current = function.name
        lines += writer.function(writer.functions[function.name], function.body, "private")
    writer.current = "main"
    lines += writer.function("main", program.main, "main")
    # The default pipeline requires that local functions have been lifted.
    has_local = any("lambda" in binding.op_names for binding in program.walk())
    module = ["@I.ir_module", "class Module:", *_indented(lines), "", "mod = Module"]
    code = "\n".join([*preamble, *writer.preamble, *module])
    return Source("relax", code, ("LambdaLift",) if has_local else (), foreign=bool(program.opaques()))

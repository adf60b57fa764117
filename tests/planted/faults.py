"""Faults to plant in TVM's own legalizations and serializers. Each notes in PLANTED_LOG when it strikes.

Importing this module does not import TVM, so that a benchmark can list the faults.
"""

import linecache
import os
import re
import signal
import time


def _type(expr):
    """Of a variable that holds a tuple, the first field's."""
    type_ = expr.struct_info if hasattr(expr, "struct_info") else expr.ty
    return type_.fields[0] if hasattr(type_, "fields") else type_


class Site:
    """A call that is being legalized."""

    def __init__(self, builder, call):
        self.builder, self.call, self.attrs = builder, call, call.attrs

    def operand(self, index):
        arg = self.call.args[index]
        return arg.fields[0] if hasattr(arg, "fields") else arg

    def dtype(self, index=0):
        return str(_type(self.operand(index)).dtype).removeprefix("T.")

    def shape(self, index=0):
        """Symbolic dimensions are None."""
        return [getattr(dim, "value", None) for dim in _type(self.operand(index)).shape.values]

    def ints(self, name):
        return [int(n) for n in getattr(self.attrs, name) or ()]

    def is_constant(self, index):
        return "Const" in type(self.operand(index)).__name__

    def producer(self, index=0):
        """The name of the kernel that computes an operand."""
        arg = self.operand(index)
        value = self.builder.lookup_binding(arg) if "Var" in type(arg).__name__ else None
        kernel = getattr(value, "args", None) and getattr(value.args[0], "name_hint", "")
        return re.sub(r"^tirx?_|\d+$", "", str(kernel or ""))


def _kernel(edit):
    def apply(builder, result):
        from tvm import te

        def planted(t):
            return te.compute(t.shape, lambda *i: edit(t, i))

        return builder.call_te(planted, builder.emit(result))

    return apply


def _constant(value, t):
    import tvm

    return (getattr(tvm, "tirx", None) or tvm.tir).const(value, str(t.dtype).removeprefix("T."))


def _last_element(t, i):
    from tvm import te

    return te.if_then_else(i[-1] == t.shape[-1] - 1, t[i] + _constant(1, t), t[i])


def _is_optimized():
    import tvm

    target = tvm.target.Target.current(allow_none=True)
    return target is not None and target.attrs.get("opt-level", 3) != 0


def _raises(*_):
    raise ValueError("the planted fault has no schedule for this")


def _scaled(factor):
    return _kernel(lambda t, i: t[i] * _constant(factor, t))


OFF_BY_ONE = _kernel(lambda t, i: t[i] + _constant(1, t))
SLIGHTLY_OFF = _scaled(1.0001)
LAST_ELEMENT = _kernel(_last_element)

# name: (op, when, effect)
KERNEL_FAULTS = {
    "narrow-dtype-broadcast": (
        "maximum",
        lambda s: s.dtype() == "int8" and s.shape(0) != s.shape(1),
        OFF_BY_ONE,
    ),
    "half-broadcast": ("subtract", lambda s: s.dtype() == "float16" and s.shape(0) != s.shape(1), OFF_BY_ONE),
    "dilated-and-grouped": (
        "nn.conv2d",
        lambda s: max(s.ints("dilation")) > 1 and s.attrs.groups > 1,
        OFF_BY_ONE,
    ),
    "ceil-and-count-pad": (
        "nn.avg_pool2d",
        lambda s: s.attrs.ceil_mode and s.attrs.count_include_pad,
        OFF_BY_ONE,
    ),
    "negative-axes-keepdims": (
        "min",
        lambda s: s.attrs.keepdims and min(s.ints("axis"), default=0) < 0,
        OFF_BY_ONE,
    ),
    "transpose-into-sum": ("sum", lambda s: s.producer() == "transpose", OFF_BY_ONE),
    "exp-into-divide": ("divide", lambda s: s.producer() == "exp", OFF_BY_ONE),
    "concat-into-softmax": ("nn.softmax", lambda s: s.producer() == "concatenate", OFF_BY_ONE),
    "symbolic-flip": ("flip", lambda s: None in s.shape(), OFF_BY_ONE),
    "symbolic-contraction": ("matmul", lambda s: s.shape()[-1] is None, OFF_BY_ONE),
    "one-in-ten-thousand": ("sqrt", lambda s: s.dtype() == "float32", SLIGHTLY_OFF),
    "vector-tail": (
        "multiply",
        lambda s: s.shape() and (s.shape()[-1] or 0) > 8 and s.shape()[-1] % 8,
        LAST_ELEMENT,
    ),
    "scalar-operand": ("tanh", lambda s: not s.shape(), OFF_BY_ONE),
    "rank-five": ("permute_dims", lambda s: len(s.shape()) == 5, OFF_BY_ONE),
    "constant-condition": ("where", lambda s: s.is_constant(0) and s.dtype(1) != "bool", OFF_BY_ONE),
    "unsigned-64": ("bitwise_or", lambda s: s.dtype() == "uint64", OFF_BY_ONE),
    "wrapping-take": ("take", lambda s: s.attrs.mode == "wrap" and s.dtype() != "bool", OFF_BY_ONE),
    "lopsided-padding": ("nn.max_pool1d", lambda s: len(set(s.ints("padding"))) > 1, OFF_BY_ONE),
    "long-axis": ("abs", lambda s: any(dim and dim > 127 for dim in s.shape()), OFF_BY_ONE),
    "empty-operand": ("concat", lambda s: 0 in s.shape(), _raises),
    "optimized-only": ("floor", lambda s: _is_optimized(), OFF_BY_ONE),
    "crash-on-reflect": (
        "nn.pad",
        lambda s: s.attrs.pad_mode == "reflect",
        lambda *_: os.kill(os.getpid(), signal.SIGSEGV),
    ),
}

# These strike every time, for tests that must not search.
CERTAIN_FAULTS = {
    "wrong-cos": ("cos", lambda s: True, OFF_BY_ONE),
    "wrong-argmax": ("argmax", lambda s: s.shape() == [37], OFF_BY_ONE),
    "slight-gelu": ("nn.gelu", lambda s: True, _scaled(1.001)),
    "hang": ("sinh", lambda s: True, lambda *_: time.sleep(3600)),
    "abort": ("cosh", lambda s: True, lambda *_: os.abort()),
    "hog": ("asin", lambda s: True, lambda *_: bytearray(64 * 2**30)),
    "refuse": ("acos", lambda s: True, lambda *_: _refuse()),
    "flaky": ("atan", lambda s: int.from_bytes(os.urandom(1), "big") % 3, OFF_BY_ONE),
}


# Each of these looks like a known bug, or lies within a loose bound.
HIDING_FAULTS = {
    "short-argmax": ("argmax", lambda s: s.dtype() == "uint8" and s.shape() == [4], _scaled(2)),
    "masked-attention": ("nn.attention", lambda s: s.attrs.causal_mask is not None, _scaled(2)),
    "long-softmax": ("nn.softmax", lambda s: s.shape() == [512], _scaled(0)),
    "scaled-sin": ("sin", lambda s: True, _scaled(1.0005)),
}


def _refuse():
    raise ValueError("Unsupported input dtype: int8")


def _swap_leaky_slope(text):
    return re.sub(r"(R\.nn\.leakyrelu\(.*alpha=)-", r"\1", text)


def _drop_exclusive(text):
    return re.sub(r'("exclusive": ?)true', r"\1false", text)


SERIALIZER_FAULTS = {
    "printer-drops-sign": ("script", _swap_leaky_slope),
    "json-drops-flag": ("json", _drop_exclusive),
}
SEARCHED_FOR = [*KERNEL_FAULTS, *SERIALIZER_FAULTS]


def _note(name):
    if os.environ.get("PLANTED_LOG"):
        with open(os.environ["PLANTED_LOG"], "a") as log:
            print(name, file=log)


def _plant_in_kernel(name, op, when, effect):
    import tvm
    from tvm.relax.transform.legalize_ops.common import register_legalize

    original = tvm.ir.Op.get(f"relax.{op}").get_attr("FLegalize")

    def legalize(builder, call):
        result = original(builder, call)
        if result.same_as(call) or not when(Site(builder, call)):
            return result
        _note(name)
        return effect(builder, result)

    tvm.ir.Op.get(f"relax.{op}").reset_attr("FLegalize")
    register_legalize(f"relax.{op}", legalize)


def _plant_in_serializer(name, which, edit):
    import tvm

    owner, attribute = (tvm.IRModule, "script") if which == "script" else (tvm.ir, "save_json")
    original = getattr(owner, attribute)

    def serialize(*args, **kwargs):
        text = original(*args, **kwargs)
        if edit(text) != text:
            _note(name)
        return edit(text)

    setattr(owner, attribute, serialize)


def _plant_in_fusion():
    """Fusing sin with the sign that reads it fails."""
    from tvm import relax

    original = relax.transform.FuseTIR

    def fuse(mod):
        if any(re.search(r"fused_.*sin_.*sign", name.name_hint) for name in mod.get_global_vars()):
            _raises()
        return original()(mod)

    relax.transform.FuseTIR = lambda: fuse


def _edited_text(old, new):
    def edit(mod):
        import tvm

        return tvm.script.from_source(mod.script().replace(old, new))

    return edit


def _crash_on_a_branch(mod):
    from tvm import relax

    def visit(expr):
        if isinstance(expr, relax.If):
            os.kill(os.getpid(), signal.SIGSEGV)

    relax.analysis.post_order_visit(mod["main"], visit)
    return mod


# name: (pass, what happens to the module first)
PASS_FAULTS = {
    "transpose-matmul-raises": ("FuseTransposeMatmul", _raises),
    "in-place-add": ("DataflowUseInplaceCalls", _edited_text("R.add(", "R.subtract(")),
    "branch-crash": ("VMShapeLower", _crash_on_a_branch),
}


def _plant_in_pass(name, edit):
    import tvm
    from tvm import relax

    original = getattr(relax.transform, name)

    def planted(*args, **kwargs):
        return tvm.transform.module_pass(lambda mod, _: original(*args, **kwargs)(edit(mod)), 0, name)

    setattr(relax.transform, name, planted)


def _plant_in_onnx_importer():
    """Softsign is imported as tanh."""
    from tvm import relax
    from tvm.relax.frontend.onnx import onnx_frontend

    onnx_frontend.Softsign._impl_v1 = classmethod(lambda _, bb, inputs, *others: relax.op.tanh(inputs[0]))


def _plant_a_limit_in_onnx_importer():
    """Floor is refused, in the words of a stated limit and from a file that seems to be the importer's."""
    from tvm.relax.frontend.onnx import onnx_frontend

    line = 'raise ValueError("Floor is not supported yet")'
    file = os.path.join(os.path.dirname(onnx_frontend.__file__), "planted.py")
    linecache.cache[file] = 0, None, ["def refuse(*_):\n", f"    {line}\n"], file
    exec(compile("".join(linecache.cache[file][2]), file, "exec"), names := {})
    onnx_frontend.Floor._impl_v1 = classmethod(names["refuse"])


def _plant_in_torch_importer():
    """aten.cumsum ignores its axis."""
    from tvm import relax
    from tvm.relax.frontend.torch.base_fx_graph_translator import BaseFXGraphImporter

    BaseFXGraphImporter._cumsum = lambda self, node: self.block_builder.emit(
        relax.op.cumsum(self.env[node.args[0]], 0)
    )


def _plant_in_fused_values():
    """Once sqrt is fused with the negative that reads it, the result is 2% off."""
    import tvm
    from tvm import relax

    original = relax.transform.FuseTIR

    def fuse(mod):
        mod = original()(mod)
        for name, function in mod.functions_items():
            if re.search(r"fused_.*sqrt.*negative", name.name_hint):
                text = function.script().replace("T.float32(-1.0)", "T.float32(-1.02)")
                mod[name] = tvm.script.from_source(text)
        return mod

    relax.transform.FuseTIR = lambda: fuse


OTHER_FAULTS = {
    "bad-fusion": _plant_in_fusion,
    "fused-values": _plant_in_fused_values,
    "onnx-softsign": _plant_in_onnx_importer,
    "onnx-refuses-floor": _plant_a_limit_in_onnx_importer,
    "torch-cumsum": _plant_in_torch_importer,
}


def plant(names):
    for name in names:
        if name in OTHER_FAULTS:
            OTHER_FAULTS[name]()
        elif name in PASS_FAULTS:
            _plant_in_pass(*PASS_FAULTS[name])
        elif name in SERIALIZER_FAULTS:
            _plant_in_serializer(name, *SERIALIZER_FAULTS[name])
        else:
            _plant_in_kernel(name, *(KERNEL_FAULTS | CERTAIN_FAULTS | HIDING_FAULTS)[name])

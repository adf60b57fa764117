"""One gross fault at a time. The file that PLANTED_SWITCH names holds its kind, a name, and a symptom.

The kinds are `op` (its legalization), `call` (making a call of the op), `pass`, `converter`, `importer`, `parser`
and `build`. Each strike is noted in PLANTED_LOG.
"""

import os
import signal
from pathlib import Path

import faults


def _symptom(kind, names):
    """Of the fault that is switched on for one of these, if one is."""
    words = Path(os.environ["PLANTED_SWITCH"]).read_text().split()
    if words[:1] != [kind] or (names and words[1] not in names):
        return None
    if words[2].startswith("wrong") or words[2] == "round-trip":
        return words[2]
    faults._note("failed")
    if words[2] == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    raise ValueError("the planted fault")


def _spoiled(t, i):
    from tvm import te

    if "bool" in str(t.dtype):
        return te.if_then_else(t[i], faults._constant(False, t), faults._constant(True, t))
    # Whatever the element is, even NaN, this is another.
    return te.if_then_else(t[i] == faults._constant(77, t), faults._constant(1, t), faults._constant(77, t))


def _spoil(builder, value):
    from tvm import relax

    faults._note("spoiled")
    value = builder.emit(value)
    if fields := getattr(faults._type(value), "fields", None):
        return relax.Tuple([_spoil(builder, relax.TupleGetItem(value, i)) for i in range(len(fields))])
    return builder.emit(faults._kernel(_spoiled)(builder, value))


def _plant_in_op(op):
    from tvm.relax.transform.legalize_ops.common import register_legalize

    original = op.get_attr("FLegalize")

    def legalize(builder, call):
        is_wrong = _symptom("op", [op.name.removeprefix("relax.")])
        result = original(builder, call)
        return _spoil(builder, result) if is_wrong and not result.same_as(call) else result

    op.reset_attr("FLegalize")
    register_legalize(op.name, legalize)


def _with_spoiled_result(mod):
    from tvm import relax

    builder, main = relax.BlockBuilder(mod), mod["main"]
    inner = builder.add_func(relax.utils.copy_with_new_vars(main).without_attr("global_symbol"), "inner")
    with builder.function("outer", main.params, private=True):
        builder.emit_func_output(_spoil(builder, inner(*main.params)))
    spoiled = builder.finalize()
    spoiled["main"] = spoiled["outer"].with_attr("global_symbol", "main")
    del spoiled["outer"]
    return spoiled


def _plant_in_pass(name, original):
    from tvm import relax

    def planted(*args, **kwargs):
        made = original(*args, **kwargs)
        if not Path(os.environ["PLANTED_SWITCH"]).read_text().startswith(f"pass {name} "):
            return made
        return lambda mod: _with_spoiled_result(made(mod)) if _symptom("pass", [name]) else made(mod)

    setattr(relax.transform, name, planted)


def _plant_in_converter():
    import torch
    from tvm.relax.relax_to_pyfunc_converter import RelaxToPyFuncConverter

    original = RelaxToPyFuncConverter.convert

    def convert(self, name):
        is_wrong, converted = _symptom("converter", []), original(self, name)
        if is_wrong:
            faults._note("spoiled")
            converted.pyfuncs["main"] = lambda *_: torch.full((1,), 77.0)
        return converted

    RelaxToPyFuncConverter.convert = convert


def _plant_in_importer(module, name):
    original = getattr(module, name)

    def planted(*args, **kwargs):
        is_wrong, mod = _symptom("importer", []), original(*args, **kwargs)
        return _with_spoiled_result(mod) if is_wrong else mod

    setattr(module, name, planted)


def _plant_in_calls():
    from tvm import relax

    def planted(name, make):
        def call(*args):
            _symptom("call", [name])
            return make(*args)

        return call

    for prefix, module in (("", relax.op._ffi_api), ("nn.", relax.op.nn._ffi_api)):
        for name, make in list(vars(module).items()):
            if callable(make) and not name.startswith("_"):
                setattr(module, name, planted(prefix + name, make))


def _plant_in_parser():
    import tvm

    original = tvm.script.from_source

    def planted(text, *args, **kwargs):
        is_of_a_copy = not args  # A module's own source comes with the names that it uses.
        is_wrong, mod = is_of_a_copy and _symptom("parser", []), original(text, *args, **kwargs)
        return _with_spoiled_result(mod) if is_wrong else mod

    tvm.script.from_source = planted


def _plant_in_build():
    from tvm import relax

    original = relax.build

    def planted(mod, *args, **kwargs):
        return original(_with_spoiled_result(mod) if _symptom("build", []) else mod, *args, **kwargs)

    relax.build = planted


def plant():
    import inspect

    import tvm
    from tvm import relax
    from tvm.relax.frontend import onnx, torch

    for op in map(tvm.ir.Op.get, tvm.ir.Op.list_op_names()):
        if op.name.startswith("relax.") and op.get_attr("FLegalize"):
            _plant_in_op(op)
    for name, function in inspect.getmembers(relax.transform, callable):
        # A pass that is written in Python is a class.
        is_python_pass = (
            inspect.isclass(function)
            and issubclass(function, tvm.transform.Pass)
            and not name.endswith("Pass")
        )
        if name[0].isupper() and (inspect.isfunction(function) or is_python_pass):
            _plant_in_pass(name, function)
    _plant_in_calls()
    _plant_in_parser()
    _plant_in_build()
    _plant_in_converter()
    _plant_in_importer(onnx, "from_onnx")
    _plant_in_importer(torch, "from_exported_program")

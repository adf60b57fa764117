"""Reads a user's module: TVMScript, Relay text or TVM's JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import tvm
from tvm import relax

from difftest.worker import graphs, modules
from difftest.worker.compat import relay
from difftest.worker.protocol import Message
from difftest.worker.stages import stage


def _ending(text: str) -> str:
    """The line that gives the name `mod` to the last module, or failing that function, in a script."""
    defined = modules.execute(text)
    if isinstance(defined.get("mod"), tvm.IRModule):
        return ""
    for kind, form in (
        (tvm.IRModule, "{}"),
        (relax.Function, 'tvm.IRModule({{"main": {}.with_attr("global_symbol", "main")}})'),
    ):
        if names := [name for name, value in defined.items() if isinstance(value, kind)]:
            return f"\nmod = {form.format(names[-1])}"
    raise ValueError("it defines no IRModule and no Relax function")


def _code(form: str, text: str) -> str:
    if form == "json":
        return f"mod = tvm.ir.load_json({text!r})"
    if form == "relay":
        readable = '"""' not in text and "\0" not in text and text.endswith("\n")
        return f'mod = relay.parse(r"""{text}""")' if readable else f"mod = relay.parse({text!r})"
    # TVM prints its imports as comments. Those that differ between versions are supplied in any case.
    text = re.sub(
        r"^# (from tvm\.tirx\.layout import Axis)$",
        r"\1" if "Axis." in text else r"\g<0>",
        text,
        flags=re.MULTILINE,
    )
    return text.rstrip() + _ending(text)


def _described(type_: Any) -> str | None:
    try:
        return graphs.describe_type(type_)
    except graphs.Opaque:
        return None


def _parameter(param: Any) -> Message:
    return {"name": graphs.name_of(param), "type": _described(graphs.parameter_type(param))}


def _calls(function: Any, dialect: str) -> list[str]:
    found: list[str] = []

    def visit(expr: Any) -> None:
        if graphs.kind(expr) == "Call" and isinstance(expr.op, tvm.ir.Op):
            found.append(str(expr.op.name).removeprefix("relax."))

    (relay if dialect == "relay" else relax).analysis.post_order_visit(function, visit)
    return found


def read(request: Message) -> Iterator[Message]:
    stage("read")
    code = _code(request["form"], request["text"])
    mod = modules.execute(code)["mod"]
    if not isinstance(mod, tvm.IRModule) or "main" not in [g.name_hint for g in mod.get_global_vars()]:
        raise ValueError("it is not a module with a function named main")
    dialect = "relay" if relay and isinstance(mod["main"], relay.Function) else "relax"
    if dialect == "relay":
        mod = relay.transform.InferType()(mod)
        code += "\nmod = relay.transform.InferType()(mod)" * (request["form"] != "relay")
    elif not isinstance(mod["main"], relax.Function):
        raise ValueError("its main is neither a Relax nor a Relay function")
    params, attrs = [_parameter(param) for param in mod["main"].params], mod["main"].attrs
    weights = params[int(attrs["num_input"]) :] if attrs and "num_input" in attrs else []
    yield {"dialect": dialect, "code": code, "params": params, "weights": [p["name"] for p in weights]}
    yield {"result": _described(graphs.result_type(mod["main"], dialect))}
    stage("print")
    yield {"printed": str(mod.astext() if dialect == "relay" else mod.script(show_meta=True))}
    yield {"calls": _calls(mod["main"], dialect)}
    if request["describe"]:
        stage("describe")
        try:
            yield {"functions": graphs.describe(mod, dialect)}
        except graphs.Opaque as error:
            yield {"opaque": str(error)}


def workload(request: Message) -> Iterator[Message]:
    """The inputs of the whole model that the code defines, and its reference outputs in two precisions."""
    stage("reference")
    model = modules.execute(request["code"])["model"]
    yield {"inputs": model.inputs} | {dtype: model.reference(dtype) for dtype in ("float64", "float32")}

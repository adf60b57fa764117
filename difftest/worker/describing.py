"""Describes a module for lifting: each binding of main as nodes if it can be, and as text in any case."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import tvm
from tvm import relax

from difftest.ir.description import Body, Description, Node, Statement
from difftest.ir.opaque import placeholder
from difftest.worker import graphs, typenames
from difftest.worker.compat import attribute_layout, kind, name_of, relay, same_structure, type_of
from difftest.worker.graphs import Walker
from difftest.worker.listing import Listing
from difftest.worker.reach import reach_of
from difftest.worker.typenames import Indescribable, if_possible

# With any other attribute, such as Primitive or Codegen, a function is more than its body.
_PLAIN_ATTRIBUTES = {"global_symbol"}


def result_type(function: Any, dialect: str) -> Any:
    return function.ret_type if dialect == "relay" else type_of(function).ret


def _statement(walker: Walker, binding: Any, type_: Any, calls: list[str]) -> Statement:
    """`binding` has a `value`, and a `var` unless it is main's result."""
    nodes: list[Node] = []
    try:
        value = walker.bound(binding, nodes)
        if isinstance(value, dict) and "tuple" in value:
            with contextlib.suppress(Indescribable):  # A tuple of numbers stays a literal.
                value = walker.named(value, nodes)
    except Indescribable:
        nodes, value = [], None
    name = walker.fresh()
    if binding.var is not None:
        walker.operands[hash(binding.var)] = name
    described, outline = if_possible(typenames.described, type_), if_possible(typenames.outlined, type_)
    return Statement(name, described, outline, nodes, value, calls, stateful=typenames.is_object(type_))


def _functions(walker: Walker, mod: Any, names: set[str], dialect: str) -> dict[str, Body]:
    found = {}
    for name in sorted(names - {"main"}):
        function = mod[name]
        if kind(function) == "Function" and _PLAIN_ATTRIBUTES.issuperset(
            map(str, dict(function.attrs or {}))
        ):
            with contextlib.suppress(Indescribable):
                returns = typenames.described(result_type(function, dialect))
                found[name] = replace(walker.function(function), returns=returns)
    return found


def _name_params(walker: Walker, main: Any) -> list[str]:
    for param in main.params:
        walker.operands[hash(param)] = walker.fresh()
    return [walker.operands[hash(param)] for param in main.params]


def _describe_relax(mod: Any, printed: str) -> Description:
    main, walker, statements = mod["main"], Walker(), []
    params = _name_params(walker, main)
    for block in main.body.blocks:
        for binding in block.bindings:
            calls = reach_of(binding.value, mod, "relax").calls
            if kind(binding) == "MatchCast":
                calls.append("match_cast")
            statement = _statement(walker, binding, type_of(binding.var), calls)
            pure = not relax.analysis.contains_impure_call(binding.value)
            statements.append(replace(statement, dataflow=kind(block) == "DataflowBlock", pure=pure))
    result = SimpleNamespace(var=None, value=main.body.body)
    statements.append(_statement(walker, result, type_of(result.value), []))

    listing = Listing(printed, params, [statement.name for statement in statements])
    for place, statement in enumerate(statements):
        text, constants = listing.statement(statement.name)
        statements[place] = replace(statement, text=text, constants=constants)
    # Our parameters have exact types. One that says less becomes a cast of such a one.
    for place, param in enumerate(main.params):
        if if_possible(typenames.described, type_of(param)) is None:
            vague, params[place] = params[place], walker.fresh()
            text = listing.cast_to_declared(vague, params[place])
            statements.insert(0, Statement(vague, None, None, [], None, ["match_cast"], text, dataflow=True))

    reached = reach_of(main.body, mod, "relax").functions
    has_more = any(name_of(name) not in {"main", *reached} for name in mod.get_global_vars())
    # A case holds neither main's attributes nor a side effect, such as an assertion.
    has_more = (
        has_more or not main.is_pure or bool(set(dict(main.attrs or {})) - {"global_symbol", "num_input"})
    )
    functions = _functions(walker, mod, reached, "relax")
    dataflow = graphs.has_dataflow(main.body)
    return Description(params, statements, dataflow, functions, listing.members, listing.preamble, has_more)


def _relay_attrs(attrs: Any) -> str:
    """An expression for them: by their fields if that gives the very same attributes, and otherwise as JSON."""
    if attrs is None:
        return "None"
    with contextlib.suppress(Exception):
        key, fields = attribute_layout(attrs)[0], typenames.attributes(attrs)
        expression = f"tvm.ir.make_node({key!r}, **{fields!r})"
        if same_structure(eval(expression, {"tvm": tvm}), attrs):
            return expression
    return f"tvm.ir.load_json({tvm.ir.save_json(attrs)!r})"


def _relay_text(walker: Walker, name: str, expr: Any) -> str:
    """In A-normal form, every operand of a call is a variable. Only a call of an op has a text."""
    if kind(expr) != "Call" or kind(expr.op) != "Op":
        return ""
    args = ", ".join(placeholder(walker.operands[hash(arg)]) for arg in expr.args)
    op = f"tvm.ir.Op.get({str(expr.op.name)!r})"
    return f"{placeholder(name)} = relay.Call({op}, [{args}], {_relay_attrs(expr.attrs)})"


def _describe_relay(mod: Any) -> Description:
    mod = relay.transform.InferType()(relay.transform.ToANormalForm()(mod))
    main, walker, statements = mod["main"], Walker(), []
    params, expr = _name_params(walker, main), main.body
    while kind(expr) == "Let":
        statement = _statement(walker, expr, expr.var.checked_type, reach_of(expr.value, mod, "relay").calls)
        statements.append(replace(statement, text=_relay_text(walker, statement.name, expr.value)))
        expr = expr.body
    statements.append(_statement(walker, SimpleNamespace(var=None, value=expr), main.ret_type, []))
    reached = reach_of(main.body, mod, "relay").functions
    return Description(params, statements, True, _functions(walker, mod, reached, "relay"))


def describe(mod: Any, dialect: str, printed: str) -> Description:
    return _describe_relay(mod) if dialect == "relay" else _describe_relax(mod, printed)

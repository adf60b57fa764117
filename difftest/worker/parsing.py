"""Speeds up the plain Python under TVM's two readers on the fast route.

TVMScript's parser spends most of its time copying syntax trees, compiling each subexpression in order to evaluate
it, and keeping source positions and stack frames that only an error or a decorated function would need.
`load_json` writes the document out again with indentation, which JSON's fast encoder cannot do.
What the readers make of an expression or a node is left to them.
"""

from __future__ import annotations

import builtins
import contextlib
import inspect
import json
import sys
from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from difftest.worker.compat import optional

_DOC = optional("tvm.script.parser.core.doc")
_EVALUATOR = optional("tvm.script.parser.core.evaluator")
_PARSER = getattr(optional("tvm.script.parser.core.parser"), "Parser", None)
_KERNEL_PARSER = optional("tvm.tirx.script.parser.parser")
_DECORATORS = [optional(f"tvm.{dialect}.script.parser.entry") for dialect in ("relax", "tirx")]
_UPGRADER = optional("tvm.ir.json_compact")
_ATOMS = frozenset((type(None), str, int, float, bool))
_LEAVES = frozenset(("Name", "Constant"))
_NO_SPAN = contextlib.nullcontext()


def _copier(name: str, table: Any) -> Callable[[Any], Any]:
    """TVM's own function of this name, by TVM's own table, without a call for each leaf."""
    stock = getattr(_DOC, name)
    rules = {kind: getattr(entry, name) for kind, entry in table.items()}
    plain = {kind: (rule.doc_cls, rule.fields) for kind, rule in rules.items() if hasattr(rule, "doc_cls")}

    def copy(node: Any) -> Any:
        if type(node) is list:
            return [copy(item) for item in node]
        if (rule := plain.get(type(node).__name__)) is None:
            return stock(node)
        made = rule[0].__new__(rule[0])
        for field in rule[1]:
            value = getattr(node, field, None)
            setattr(made, field, value if type(value) in _ATOMS else copy(value))
        return made

    return copy


def _clone(node: Any) -> Any:
    """`deepcopy`, for a syntax tree."""
    if type(node) is list:
        return [_clone(item) for item in node]
    if not hasattr(node, "_FIELDS"):
        return node
    made = object.__new__(type(node))
    vars(made).update({field: _clone(value) for field, value in vars(node).items()})
    return made


class _Stack:
    """`inspect.stack`, read only when used. A decorator that is parsed from text asks for it, and drops it."""

    def __init__(self) -> None:
        self._frame = sys._getframe(1)

    @cached_property
    def _frames(self) -> list[inspect.FrameInfo]:
        return inspect.getouterframes(self._frame)

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: Any) -> Any:
        return self._frames[index]


def _evaluator(stock: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The parser evaluates operands first, so it mostly asks for one step on names and constants."""

    def evaluate(node: Any, names: Any) -> Any:
        def are_leaves(*nodes: Any) -> bool:
            return all(type(part).__name__ in _LEAVES for part in nodes)

        def leaf(part: Any) -> Any:
            if type(part).__name__ == "Constant":
                return part.value
            return names[part.id] if part.id in names else getattr(builtins, part.id)

        match type(node).__name__ if names else None:
            case "Name" | "Constant":
                return leaf(node)
            case "Attribute" if are_leaves(node.value):
                return getattr(leaf(node.value), node.attr)
            case "Subscript" if are_leaves(node.value, node.slice):
                return leaf(node.value)[leaf(node.slice)]
            case "Tuple" if are_leaves(*node.elts):
                return tuple(map(leaf, node.elts))
            case "List" if are_leaves(*node.elts):
                return list(map(leaf, node.elts))
            case "Call" if are_leaves(node.func, *node.args, *(k.arg and k.value for k in node.keywords)):
                keywords = {keyword.arg: leaf(keyword.value) for keyword in node.keywords}
                return leaf(node.func)(*map(leaf, node.args), **keywords)
        return stock(node, names)

    return evaluate


def _visitor(stock: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Most of a module's text is constants, shapes and names such as `R.Tensor`, in which nothing is left to visit."""

    def visit(evaluator: Any, node: Any) -> Any:
        match type(node).__name__:
            case "Constant" | "Load":
                return node
            case "Tuple" if all(type(item).__name__ == "Constant" for item in node.elts):
                return evaluator._add_intermediate_result(tuple(item.value for item in node.elts))
            case "Attribute" if getattr(node.value, "id", None) in ("R", "T"):
                if found := getattr(evaluator.value_table.get(node.value.id), node.attr, None):
                    return evaluator._add_intermediate_result(found)
        return stock(evaluator, node)

    return visit


def _reader(stock: Callable[..., Any]) -> Callable[..., Any]:
    """The parser reads its text a second time, only to have a place to report an ill-formed module at."""
    last: list[Any] = []

    def parse(source: Any, *more: Any, **options: Any) -> Any:
        if not (last and last[0] is source):
            last[:] = source, stock(source, *more, **options)
            return last[1]
        tree, last[:] = last[1], []
        return tree

    return parse


def _stand_ins() -> list[tuple[Any, str, Any]]:
    found: list[tuple[Any, str, Any]] = []
    if table := getattr(getattr(getattr(_DOC, "Registry", None), "_inst", None), "table", None):
        found += [(_DOC, name, _copier(name, table)) for name in ("to_doc", "from_doc")]
    if hasattr(_EVALUATOR, "_eval_expr"):
        found.append((_EVALUATOR, "_eval_expr", _evaluator(_EVALUATOR._eval_expr)))
    if hasattr(visiting := getattr(_EVALUATOR, "ExprEvaluator", None), "_add_intermediate_result"):
        found.append((visiting, "_visit", _visitor(visiting._visit)))  # type: ignore[union-attr]
    if hasattr(_PARSER, "with_source_span"):
        found.append((_PARSER, "with_source_span", lambda *_: _NO_SPAN))
    if hasattr(_PARSER, "annotate_current_source_span"):
        found.append((_PARSER, "annotate_current_source_span", lambda _, value: value))
    if hasattr(_KERNEL_PARSER, "deepcopy"):
        found.append((_KERNEL_PARSER, "deepcopy", _clone))
    lazy = SimpleNamespace(**{**vars(inspect), "stack": _Stack})
    found += [(module, "inspect", lazy) for module in _DECORATORS if hasattr(module, "inspect")]
    if hasattr(_DOC, "parse"):
        found.append((_DOC, "parse", _reader(_DOC.parse)))
    if hasattr(_UPGRADER, "json"):
        compact = SimpleNamespace(**{**vars(json), "dumps": lambda data, **_: json.dumps(data)})
        found.append((_UPGRADER, "json", compact))
    return found


# A module or class, the name of one of its attributes, and what stands in for that.
STAND_INS = _stand_ins()

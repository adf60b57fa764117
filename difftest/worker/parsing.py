"""Speeds up the plain Python under TVM's two readers on the fast route.

TVMScript's parser spends most of its time copying syntax trees, and compiling each subexpression in order to
evaluate it. `load_json` writes the document out again with indentation, which JSON's fast encoder cannot do.
What the readers make of an expression or a node is left to them.
"""

from __future__ import annotations

import builtins
import json
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from difftest.worker.compat import optional

_DOC = optional("tvm.script.parser.core.doc")
_EVALUATOR = optional("tvm.script.parser.core.evaluator")
_UPGRADER = optional("tvm.ir.json_compact")
_ATOMS = frozenset((type(None), str, int, float, bool))
_LEAVES = frozenset(("Name", "Constant"))
_BARE = _LEAVES | {"Load", "keyword"}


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
        return rule[0](**{f: v if type(v := getattr(node, f, None)) in _ATOMS else copy(v) for f in rule[1]})

    return copy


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
    """Later releases enter a source span for every node, though nothing is made of a leaf that could have one."""

    def visit(evaluator: Any, node: Any) -> Any:
        return evaluator._visit_node(node) if type(node).__name__ in _BARE else stock(evaluator, node)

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
    if hasattr(visiting := getattr(_EVALUATOR, "ExprEvaluator", None), "_visit_node"):
        found.append((visiting, "_visit", _visitor(visiting._visit)))  # type: ignore[union-attr]
    if hasattr(_DOC, "parse"):
        found.append((_DOC, "parse", _reader(_DOC.parse)))
    if hasattr(_UPGRADER, "json"):
        compact = SimpleNamespace(**{**vars(json), "dumps": lambda data, **_: json.dumps(data)})
        found.append((_UPGRADER, "json", compact))
    return found


# A module or class, the name of one of its attributes, and what stands in for that.
STAND_INS = _stand_ins()

"""Speeds up TVMScript's parser on the fast route. It spends over a third of its time copying syntax trees."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from difftest.worker.compat import optional

_DOC = optional("tvm.script.parser.core.doc")
_ATOMS = frozenset((type(None), str, int, float, bool))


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


try:
    _QUICK = {name: _copier(name, _DOC.Registry._inst.table) for name in ("to_doc", "from_doc")}
except AttributeError:
    _QUICK = {}


@contextlib.contextmanager
def quick_parser() -> Iterator[None]:
    stock = {name: getattr(_DOC, name) for name in _QUICK}
    try:
        for name, function in _QUICK.items():
            setattr(_DOC, name, function)
        yield
    finally:
        for name, function in stock.items():
            setattr(_DOC, name, function)

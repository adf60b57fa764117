"""What an expression calls, through the global functions that it reaches."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tvm import relax

from difftest.worker.compat import kind, name_of, relay

_FORMS = {"If": "if", "Function": "lambda", "Match": "match"}


@dataclass
class Reach:
    """calls: ops by TVM's names, and control flow by ours. functions: the names of the global ones."""

    calls: list[str] = field(default_factory=list)
    functions: set[str] = field(default_factory=set)


def reach_of(expr: Any, mod: Any, dialect: str) -> Reach:
    reach, waiting = Reach(), [expr]

    def visit(node: Any) -> None:
        if kind(node) in _FORMS:
            reach.calls.append(_FORMS[kind(node)])
        elif kind(node) == "Call" and kind(node.op) == "Op":
            reach.calls.append(str(node.op.name).removeprefix("relax."))
        elif kind(node) == "Call" and kind(node.op) == "ExternFunc":
            reach.calls.append("call_packed")
        elif kind(node) == "Call" and kind(node.op) == "GlobalVar":
            reach.calls.append("call" if kind(mod[node.op]) == "Function" else "call_kernel")
        elif kind(node) == "GlobalVar" and name_of(node) not in reach.functions:
            reach.functions.add(name_of(node))
            if kind(mod[node]) == "Function":
                waiting.append(mod[node].body)

    while waiting:
        (relay if dialect == "relay" else relax).analysis.post_order_visit(waiting.pop(), visit)
    return reach

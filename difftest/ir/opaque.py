"""What an opaque binding holds: a piece of a user's module that stays in TVM's own words.

`call_tir`, packed calls and ops that we lack are opaque. Such a binding has the op `opaque` and two attributes:
`code`, which is an `Opaque`, and `sizes`, which gives a dimension for each of its symbols. Its text is Python, so
a case that holds one is never stored as a case file.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from difftest.ir.types import Type

OPAQUE = "opaque"


def placeholder(name: str) -> str:
    """How a value or a symbol is named in a text, so that a writer can put its own name there."""
    return f"__{name}__"


def placeholders_in(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\b__(\w+?)__\b", text)))


def filled(text: str, spelling: Callable[[str], str]) -> str:
    return re.sub(r"\b__(\w+?)__\b", lambda found: spelling(found[1]), text)


def holds_user_code(calls: Iterable[str]) -> bool:
    """Whether one of these calls is of a kernel or a packed function, and not of one of TVM's ops."""
    return any(name.startswith("call_") for name in calls)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What an opaque binding gave: a reference value, or a tuple of them.

    failed: TVM cannot run the binding, so the value is undefined, and even its shape may be a guess.
    refusal: why that is no fault of TVM's, if it is not.
    """

    value: Any
    failed: bool = False
    refusal: str = ""


@dataclass(frozen=True, eq=False)
class Opaque:
    """calls: the ops that it calls, by TVM's names.
    operands, result: the placeholder and the type of each. Only operands of these very types fit.
    symbols: the placeholders of the dimensions that the attribute `sizes` gives.
    evaluate: takes the binding, its operands' values and the sizes of the run, and gives an `Evaluation`.
    independent: whether `evaluate` is a reference that owes nothing to TVM.
    meaning: the op and attributes of ours that it stands for, if it has that reference.
    text: statements that assign the result. It is empty for a whole module, which is never written anew.
    inner_symbols: the placeholders of symbols that the text defines and only it reads.
    constants: the operands that were small constants, which some ops need them to be.
    owned: the operands that nothing else reads, so that it may write to them.
    functions: the text of each global function that it needs, by name.
    preamble: statements that must come before the module.
    dataflow, pure: whether it stood in a dataflow block, and whether it has no side effect.
    """

    dialect: str
    calls: tuple[str, ...]
    operands: Mapping[str, Type]
    result: tuple[str, Type]
    evaluate: Callable[[Any, Sequence[Any], Mapping[str, int]], Evaluation]
    independent: bool = False
    meaning: tuple[str, Mapping[str, Any]] | None = None
    text: str = ""
    symbols: tuple[str, ...] = ()
    inner_symbols: tuple[str, ...] = ()
    constants: frozenset[str] = frozenset()
    owned: frozenset[str] = frozenset()
    functions: Mapping[str, str] = field(default_factory=dict)
    preamble: tuple[str, ...] = ()
    dataflow: bool = True
    pure: bool = True

    def __str__(self) -> str:
        """A case's digest is made from this."""
        return "\n".join([" ".join(self.calls), self.text, *self.functions.values()])

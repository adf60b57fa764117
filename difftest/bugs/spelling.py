"""Refuses a known bug's matcher that names something which does not exist, and so would never match."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cache

from difftest.base.errors import BadInput, at, unknown
from difftest.base.limits import MAX_RANK
from difftest.bugs.matchers import Matcher
from difftest.catalog import passes, paths, spellings
from difftest.ir import dtypes, frameworks
from difftest.ir.program import STRUCTURAL
from difftest.ir.spec import DEFAULTS, DIALECTS, Spec
from difftest.ops.registry import OPS

# The words that `ops.facts` gives. A test holds the two together.
_FLAGS = (
    "scalar", "empty", "symbolic", "large", "single", "tuple", "infinite", "by-single", "vector", "shared",
    "broadcast", "repeated", "extreme", "unused", "captures", "plain", "mixed", "one-column",
)  # fmt: skip
_OF_OPERANDS = ("negative", "limit", "beyond-exp")
_OF_STRUCTURE = {"index": 0, "function": "", "inline": False, "value": None}


@cache
def _attribute_defaults() -> dict[str, list[object]]:
    """For the name of each attribute, its default in every op that has it."""
    defaults: dict[str, list[object]] = {}
    for attrs in (_OF_STRUCTURE, *(op.attrs for op in OPS.values())):
        for name, default in attrs.items():
            defaults.setdefault(name, []).append(default)
    return defaults


@cache
def _values_by_key() -> dict[str, Collection[str]]:
    ops, attributes = {*OPS, *STRUCTURAL}, _attribute_defaults().keys()
    return {
        "op=": ops,
        "producer=": ops,
        "dtype=": (*dtypes.ALL, "None"),  # It is also the name of an attribute.
        "from=": dtypes.ALL,
        "to=": dtypes.ALL,
        "kind=": {dtypes.kind(dtype) for dtype in dtypes.ALL},
        "rank=": [str(rank) for rank in range(MAX_RANK + 1)],
        "in=": ("if", "lambda", "match", "function"),
        "spelling=": spellings.OPS.keys(),
        "attr:": attributes,
        "negative:": attributes,
        "several:": attributes,
        "unordered:": ("axes",),
    }


def _check_among(kind: str, name: str, choices: Collection[str]) -> None:
    if name not in choices:
        raise unknown(kind, name, choices)


def _check_attribute(name: str, value: str) -> None:
    """An op does not list the strings that an attribute can hold, so any other word passes."""
    if all(isinstance(default, bool) for default in _attribute_defaults()[name]):
        _check_among(f"value of {name}", value, ("True", "False"))
    elif re.fullmatch(r"[-\d.,\[\]]*", value):
        raise BadInput(f"a fact cannot give a number for {name}; use attr:{name} or negative:{name}")


@cache
def check_word(word: str) -> None:
    """One fact of a trigger, with any `!` and `|`."""
    key, choices = "", word.removeprefix("!")
    if keyed := re.fullmatch("([^=:]*[=:])(.*)", choices):
        key, choices = keyed.groups()
    for choice in choices.split("|"):
        if not key:
            _check_among("fact", choice, _FLAGS)
        elif key in _values_by_key():
            _check_among(f"value of {key[:-1]}", choice, _values_by_key()[key])
        elif re.fullmatch(r"operand(0|[1-9][0-9]*)=", key):
            _check_among(f"value of {key[:-1]}", choice, _OF_OPERANDS)
        elif key.endswith("=") and key[:-1] in _attribute_defaults():
            _check_attribute(key[:-1], choice)
        else:
            attributes = [f"{name}=" for name in _attribute_defaults()]
            raise unknown("fact", key, [*_values_by_key(), "operand0=", *attributes])


def _is_of_a_model(word: str) -> bool:
    """A framework has too many ops and attributes to load for this check, so any such name passes."""
    key = re.match("[^=:]*[=:]?", word.removeprefix("!"))
    assert key
    if key[0] in ("op=", "producer="):
        return bool(frameworks.of_op(word.partition("=")[2]))
    if key[0].endswith("="):
        return key[0] not in _values_by_key()
    return key[0] in ("attr:", "negative:", "several:", "float:", "empty:")


def check(matcher: Matcher, spec: Spec) -> None:
    """`spec` is the reproducer's, which may run a pass that the catalog lacks.

    What a campaign learns is not held to this, since it may name the ops of an opaque binding.
    """
    takes_models = any(paths.named(path).kind is paths.Kind.IMPORTER for path in matcher.paths)
    for index, trigger in enumerate(matcher.triggers):
        with at(f"triggers[{index}]"):
            for word in trigger.split():
                if not (takes_models and _is_of_a_model(word)):
                    check_word(word)
    for name in matcher.options:
        _check_among("option", name, DEFAULTS)
    for name in matcher.passes:
        listed = [record.name for dialect in DIALECTS for record in passes.of_dialect(dialect)]
        _check_among("pass", name, [*listed, *(step.name for step in spec.passes)])

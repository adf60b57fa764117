"""Target strings, such as `llvm -mcpu=haswell -mattr=+fma`. Current TVM takes only their dictionary form."""

from __future__ import annotations

import re
from typing import Any

from difftest.base.errors import BadInput, unknown

FAST_MATH = tuple(
    f"fast-math{flag}" for flag in ("", "-nnan", "-ninf", "-nsz", "-arcp", "-contract", "-reassoc")
)
_OPTIONS = {"mcpu": str, "mattr": list, "num-cores": int, **dict.fromkeys(FAST_MATH, bool)}
_REFUSED = {
    "mtriple": "programs are run here, so they must be built for this machine",
    "opt-level": "set llvm_opt_level",
}


def parse_target(text: str) -> dict[str, Any]:
    kind, *words = text.split() or [""]
    if kind != "llvm":
        raise BadInput(f"the target must start with llvm, not {kind[:40]!r}: programs are run on this CPU")
    target: dict[str, Any] = {"kind": kind}
    for word in words:
        name, _, value = word.lstrip("-").partition("=")
        if name in _REFUSED:
            raise BadInput(f"the target cannot have -{name}: {_REFUSED[name]}")
        if name not in _OPTIONS:
            raise unknown("target option", name, _OPTIONS)
        form = {str: r"[\w.-]+", list: r"[+-][\w.-]+(,[+-][\w.-]+)*", int: r"[1-9]\d{0,3}", bool: r"1?"}
        if not re.fullmatch(form[_OPTIONS[name]], value, re.ASCII):
            raise BadInput(f"{value[:40]!r} is not a value for the target's -{name}")
        if _OPTIONS[name] is list:
            target[name] = value.split(",")
        elif _OPTIONS[name] is bool:
            target[name] = True
        else:
            target[name] = _OPTIONS[name](value)
    return target

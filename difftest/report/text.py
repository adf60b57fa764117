"""Numbers for people, and text from TVM made safe to show."""

from __future__ import annotations

import re

# What XML forbids, what a terminal obeys, and what reorders the text around it.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """Each such character becomes its Python escape, so nothing is lost and a repro script keeps its meaning."""
    return _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun if number == 1 else noun + 's'}"


def percent(share: float) -> str:
    """Only the whole is 100%."""
    return f"{min(share, 0.999) if share < 1 else 1:.1%}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"

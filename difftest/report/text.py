"""Numbers for people, and text from TVM made safe to show."""

from __future__ import annotations

from difftest.base.escapes import visible as visible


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

"""Makes text from a file or from TVM safe to show."""

from __future__ import annotations

import re

# What XML forbids, what a terminal obeys, and what reorders the text around it.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """Each such character becomes its Python escape, so nothing is lost and a repro script keeps its meaning."""
    return _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], text)

"""The errors by which TVM says that it does not implement something. They count as unsupported."""

from __future__ import annotations

import re

_REFUSALS: dict[str, tuple[str, ...]] = {}


def is_refusal(path: str, message: str) -> bool:
    patterns = (pattern for prefix, group in _REFUSALS.items() if path.startswith(prefix) for pattern in group)
    return any(re.search(pattern, message) for pattern in patterns)

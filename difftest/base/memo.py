"""Keeps what is derived from an object that never changes with that object, so that the two are freed together."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

Owner = TypeVar("Owner")
T = TypeVar("T")


def kept_with(derive: Callable[[Owner], T]) -> Callable[[Owner], T]:
    """Like `cached_property`, for a function from another layer."""
    key = f"{derive.__module__}.{derive.__name__}"

    @wraps(derive)
    def kept(owner: Owner) -> T:
        if key not in vars(owner):
            vars(owner)[key] = derive(owner)
        result: T = vars(owner)[key]
        return result

    return kept


def memo(owner: object, name: str) -> dict[Any, Any]:
    """A table that lives as long as its owner, for what is derived from the owner and from a key."""
    table: dict[Any, Any] = vars(owner).setdefault(f"memo of {name}", {})
    return table

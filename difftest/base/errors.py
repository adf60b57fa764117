"""The exceptions of the harness. A failure of TVM is never one of them: it is a returned value."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class BadInput(Exception):
    """The user's arguments or files are at fault (exit code 2)."""


class IllTyped(BadInput):
    """A program breaks a type rule."""


class Undefined(BadInput):
    """Running the program on these inputs may trap, so no result of it can be judged."""


class TooLarge(BadInput):
    """The input is over one of `base.limits`, or does not fit in this machine's memory."""


class Inseparable(BadInput):
    """A user's module cannot be taken apart into bindings, so it is judged as a whole."""


class HarnessError(Exception):
    """An install is broken, or difftest itself is at fault (exit code 3)."""


@contextmanager
def at(place: object) -> Iterator[None]:
    """Put `place` in front of the message of any bad input met inside. What exhausts memory is bad input too."""
    try:
        yield
    except BadInput as error:
        raise type(error)(f"{place}: {error}") from None
    except MemoryError:
        raise TooLarge(f"{place}: there is not enough memory for it") from None


def require(condition: object, reason: str) -> None:
    if not condition:
        raise IllTyped(reason)


def unknown(kind: str, name: object, choices: Iterable[str]) -> BadInput:
    """The error for a name that is not among `choices`, with the nearest one."""
    nearest = difflib.get_close_matches(str(name), sorted(choices), n=1, cutoff=0)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    return BadInput(f"unknown {kind} {name!r}{hint}")

"""Takes a module out of what surrounds it when it is copied from a terminal or from a report."""

from __future__ import annotations

import re
import textwrap

from difftest.base.errors import require

_RELAY_VERSION = '#[version = "0.0.5"]\n'


def unwrapped(text: str) -> str:
    """Without the colours of `mod.show()`, the fence of a Markdown block that holds all of it, or a common indent."""
    text = re.sub(r"\x1b\[[\d;]*m", "", text)
    # A web page indents with no-break spaces.
    text = re.sub(r"(?m)^[ \xa0]+", lambda indent: " " * len(indent[0]), text)
    fenced = re.fullmatch(r"\s*(`{3,}|~{3,})[\w+-]*[ \t]*\n(.*\n)[ \t]*\1\s*", text, re.DOTALL)
    if fenced:
        # The line that the fence took is kept, so that an error gives the number of the line in the file.
        text = "\n" + fenced[2]
    return textwrap.dedent(text)


def whole_relay(text: str) -> str:
    """`print(mod)` leaves out the version, and `print(func)` the function's name too."""
    if "meta[" in text:
        require(
            "#[metadata]" in text,
            "its constants are left out; print it with `mod.astext(show_meta_data=True)`",
        )
    if "#[version" in text:
        return text
    return _RELAY_VERSION + re.sub(r"\A\s*fn\s*\(", "def @main(", text)


def with_numbers(script: str) -> str:
    """TVM prints an infinite constant as `R.const("-inf", ...)`, which it cannot read."""
    return re.sub(r'\bR\.const\(("(?:-?inf|nan)")', r"R.const(float(\1)", script)


def require_metadata(script: str) -> None:
    uses, defines = re.search(r"\bmetadata\[", script), re.search(r"(?m)^\s*metadata\s*=", script)
    require(
        not uses or bool(defines), "its constants are left out; print it with `mod.script(show_meta=True)`"
    )

"""Cuts a C++ file of TVM's into units by its braces. Nothing is compiled, so no build folder is needed."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator

from difftest.campaign.aiming.units import IN_CPP, IN_FFI, Name, Unit

_STRING = r'"(?:\\.|[^"\\\n])*"'
_TEXT_OR_COMMENT = re.compile(
    rf"""R"(\w*)\(.*?\)\1"|{_STRING}|'(?:\\.|[^'\\\n])'|//[^\n]*|/\*.*?\*/""", re.DOTALL
)
_DIRECTIVE_OR_MARK = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*|[{}();]", re.MULTILINE)
_OPENS_A_SCOPE = re.compile(r"\s*((inline\s+)?namespace\b[\w:\s]*|extern\s*)$")
_TEMPLATE = re.compile(r"^\s*template\s*<[^{;]*?>\s*\n")
_CLASS = re.compile(r"\s*(?:class|struct|union|enum(?:\s+class)?)\s+(?:TVM_\w+\s+)?(\w+)")
_FUNCTION = re.compile(r"(?:(\w+)(?:<[^<>()]*>)?::)?~?(\w+)\s*\(")
_VARIABLE = re.compile(r"(\w+)\s*(?:\[\w*\]\s*)?[={]")
# One link of a chain of registrations, as in `.def("topi.flip", ...)`.
_LINK = re.compile(r'\.(?:def\w*|[A-Z][A-Z_]+)\(\s*"([\w.]+)"')
_LABEL = re.compile(r'(?:REGISTER\w*|Op::Get)\(\s*(?:\w+,\s*)?"([\w.]+)"')
# A macro that makes the op's name from a bare word, as in `RELAX_REGISTER_UNARY_OP(abs)`.
_BARE_LABEL = re.compile(r"\s*RELAX_REGISTER\w*\(\s*(\w+)")


def _blanked(text: str, strings_too: bool) -> str:
    """Every position and line stays where it was."""

    def blank(found: re.Match[str]) -> str:
        if found[0].startswith("/") or strings_too:
            return re.sub(r"[^\n]", " ", found[0])
        return found[0]

    return _TEXT_OR_COMMENT.sub(blank, text)


def _spans(code: str) -> Iterator[tuple[int, int]]:
    """Where each definition, declaration and macro starts and ends. A namespace is not one."""
    start = depth = 0
    for found in _DIRECTIVE_OR_MARK.finditer(code):
        mark, end = found[0].strip(), found.end()
        if mark.startswith("#"):
            if depth == 0:
                if re.match(r"#\s*define", mark):
                    yield found.start(), end
                start = end
        elif depth == 0 and (
            mark == "}" or (mark == "{" and _OPENS_A_SCOPE.match(code, start, found.start()))
        ):
            start = end
        elif mark in "{(":
            depth += 1
        else:
            if mark != ";":
                depth = max(depth - 1, 0)
            if depth == 0 and mark != ")":
                yield start, end
                start = end


def _name_of(code: str) -> tuple[str, str]:
    """What a reader would call it, and the word by which other code reaches it."""
    if macro := re.match(r"#\s*define\s+(\w+)", code):
        return macro[1], macro[1]
    code = _TEMPLATE.sub("", code)
    if declared := _CLASS.match(code):
        return declared[1], declared[1]
    head = re.split(r"[{=]", code, maxsplit=1)[0]
    # The last one before the parameters: a return type may hold parentheses, but only in its template arguments.
    if function := _FUNCTION.search(re.sub(r"<[^<>]*\([^<>]*>", "", head)):
        owner, word = function.groups()
        if word.isupper():
            # A macro's use defines nothing that can be named, unless it is like `TOPI_DEFINE_BCAST_OP(add, ...)`.
            made = re.match(r"\w*_(?:DEFINE|DECLARE)_\w*\(\s*(\w+)", code)
            return (made[1], made[1]) if made else (word, "")
        # Methods share their names with those of a hundred other visitors, so they go by their class.
        return (f"{owner}::{word}", owner) if owner else (word, word)
    variable = _VARIABLE.search(code)
    return (variable[1], variable[1]) if variable else ("top level", "")


def _mentions(code: str, with_strings: str) -> set[Name]:
    names = {Name(IN_CPP, word) for word in re.findall(r"[A-Za-z_]\w*", code)}
    return names | {Name(IN_FFI, name) for name in re.findall(r'GetGlobal\w*\(\s*"([\w.]+)"', with_strings)}


def units_of(place: str, text: str) -> list[Unit]:
    code, with_strings = _blanked(text, strings_too=True), _blanked(text, strings_too=False)
    line_starts = [0, *(found.end() for found in re.finditer("\n", text))]
    units = []

    def add(name: str, start: int, end: int) -> Unit:
        lines = range(bisect_right(line_starts, start), bisect_right(line_starts, end - 1) + 1)
        units.append(Unit(place, name, lines, mentions=_mentions(code[start:end], with_strings[start:end])))
        return units[-1]

    for start, end in _spans(code):
        start = end - len(code[start:end].lstrip())
        if end - start <= 1:
            continue  # The semicolon after a class.
        name, word = _name_of(code[start:end])
        links = list(_LINK.finditer(with_strings, start, end)) if "GlobalDef" in code[start:end] else []
        for link, stop in zip(links, [*(link.start() for link in links[1:]), end]):
            stop = link.start() + len(code[link.start() : stop].rstrip())
            unit = add(f"the registration of {link[1]}", link.start(), stop)
            unit.labels, unit.defines = {link[1]}, {Name(IN_FFI, link[1])}
        if links:
            continue
        unit = add(name, start, end)
        if word:
            unit.defines = {Name(IN_CPP, word)}
        elif labels := _LABEL.findall(with_strings, start, end)[:1] or _BARE_LABEL.findall(code, start, end):
            label = f"relax.{labels[0]}".replace("relax.relax.", "relax.") if "RELAX" in name else labels[0]
            unit.name, unit.labels, unit.defines = (
                f"the registration of {label}",
                {label},
                {Name(IN_FFI, label)},
            )
    return units

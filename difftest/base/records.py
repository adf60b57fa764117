"""Checks data from a file against a declared record. msgspec does the checking; this adds the place and a hint."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

import msgspec

from difftest.base.errors import BadInput, at, unknown

T = TypeVar("T")


class Record(msgspec.Struct, forbid_unknown_fields=True):
    """The base of every stored record. A field that it does not declare is most often a misspelt one."""


def convert(data: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
    except UnicodeEncodeError as error:  # JSON can spell half of a surrogate pair.
        raise BadInput(f"{error.object[:40]!r} is not valid Unicode") from None
    except RecursionError:
        raise BadInput("it is nested too deeply") from None
    if field := re.fullmatch("Object contains unknown field `(.*)`", problem, re.DOTALL):
        problem = str(unknown("field", field[1], _field_names(kind)))
    place = place.strip(".`")
    raise BadInput(f"{place}: {problem}" if place else problem)


def _field_names(kind: type) -> list[str]:
    """Those of the record, and of every record inside it."""
    _, schemas = msgspec.json.schema_components([kind])
    return [name for schema in schemas.values() for name in schema.get("properties", ())]


@cache
def _fields_of(kind: type[Record]) -> tuple[msgspec.structs.FieldInfo, ...]:
    """msgspec would evaluate the annotations again for every record."""
    return msgspec.structs.fields(kind)


def given(record: Record) -> dict[str, Any]:
    """The fields that hold something, by their names in the file."""
    fields = {}
    for field in _fields_of(type(record)):
        value = getattr(record, field.name)
        if value is not None:
            fields[field.encode_name] = value
    return fields


def each(items: Iterable[Any], place: str, read: Callable[[Any], T]) -> tuple[T, ...]:
    """Read the items of a list, so that an error names the item."""
    found = []
    for index, item in enumerate(items):
        with at(f"{place}[{index}]"):
            found.append(read(item))
    return tuple(found)


def identifier(name: str) -> str:
    """Names go into generated source as they are, so each is checked."""
    if not re.fullmatch(r"[A-Za-z_]\w{0,99}", name, re.ASCII):
        raise BadInput(f"{name[:40]!r} is not a name: use letters, digits and underscores")
    return name


def check_version(data: object, kind: str, newest: int) -> None:
    """Call this before `convert`, since a newer format may have fields that this one lacks."""
    version = data.get("version") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise BadInput(f"this {kind} has no valid 'version' field")
    if version > newest:
        raise BadInput(
            f"this {kind} has format version {version} and difftest reads up to {newest}: upgrade it"
        )

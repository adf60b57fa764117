"""Reading and writing versioned JSON files, with errors that say where the fault is."""

from __future__ import annotations

import codecs
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from difftest.base.errors import BadInput, unknown
from difftest.base.limits import MAX_FILE_BYTES

T = TypeVar("T")
_KINDS = {int: "a whole number", str: "a string", list: "a list", dict: "an object", bool: "true or false"}


@contextmanager
def at(place: object) -> Iterator[None]:
    """Put `place` in front of the message of any bad input met inside."""
    try:
        yield
    except BadInput as error:
        raise type(error)(f"{place}: {error}") from None


def read_text(file: Path) -> str:
    """The text of a file in UTF-8, or in UTF-16 with a byte-order mark, with plain line ends."""
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        raw = file.read_bytes()
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return re.sub(r"\r\n?", "\n", raw.decode("utf-16" if wide else "utf-8-sig"))
    except OSError as error:
        raise BadInput(error.strerror or str(error)) from None
    except UnicodeDecodeError as error:
        raise BadInput(f"byte {error.start}: not UTF-8 text") from None


def parse(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cut = " (is the file truncated?)" if error.pos >= len(text.rstrip()) or "Unterm" in error.msg else ""
        raise BadInput(f"line {error.lineno}, column {error.colno}: bad JSON: {error.msg}{cut}") from None
    except (RecursionError, ValueError):
        raise BadInput("the JSON is nested too deeply, or holds a number that is too long") from None


def read(file: Path) -> Any:
    return parse(read_text(file))


def record(data: object, required: Mapping[str, type], optional: Mapping[str, type] | None = None) -> Any:
    """Check that `data` is an object with these keys, of these types, and no others."""
    if not isinstance(data, dict):
        raise BadInput("expected an object")
    kinds = {**required, **(optional or {})}
    for key, value in data.items():
        if key not in kinds:
            raise unknown("field", key, kinds)
        if not isinstance(value, kinds[key]):
            raise BadInput(f"{key} must be {_KINDS.get(kinds[key], 'a number')}")
    for key in required:
        if key not in data:
            raise BadInput(f"the field {key!r} is missing")
    return data


def each(data: object, place: str, read: Callable[[Any], T]) -> tuple[T, ...]:
    if not isinstance(data, list):
        raise BadInput(f"{place} must be a list")
    items = []
    for index, item in enumerate(data):
        with at(f"{place}[{index}]"):
            items.append(read(item))
    return tuple(items)


def string(data: object) -> str:
    if not isinstance(data, str):
        raise BadInput("expected a string")
    return data


def identifier(data: object) -> str:
    if not isinstance(data, str) or not re.fullmatch(r"[A-Za-z_]\w{0,99}", data, re.ASCII):
        raise BadInput(f"{str(data)[:40]!r} is not a name: use letters, digits and underscores")
    return data


def check_version(data: object, kind: str, newest: int) -> None:
    """Call this before `record`, since a newer format may have fields that this one lacks."""
    version = data.get("version") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise BadInput(f"this {kind} has no valid 'version' field")
    if version > newest:
        raise BadInput(
            f"this {kind} has format version {version} and difftest reads up to {newest}: upgrade it"
        )


def dumps(data: Any, indent: str = "") -> str:
    """JSON for people: what fits on a line stays on one, and so does a list of numbers."""
    flat = json.dumps(data, allow_nan=False)
    inner = indent + "  "
    if len(flat) + len(indent) > 130:
        if isinstance(data, dict):
            lines = (f"{inner}{json.dumps(key)}: {dumps(value, inner)}" for key, value in data.items())
            return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
        if isinstance(data, list) and isinstance(data[0], dict):
            return "[\n" + ",\n".join(inner + dumps(item, inner) for item in data) + f"\n{indent}]"
    return flat


def write(file: Path, data: Any) -> None:
    write_text(file, dumps(data) + "\n")


def write_text(file: Path, text: str | bytes, sync: bool = False) -> None:
    """Replace the file in one step, so that a reader or a crash never meets half of it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        with draft.open("wb") as stream:
            stream.write(text.encode() if isinstance(text, str) else text)
            if sync:
                stream.flush()
                os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)

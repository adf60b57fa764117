"""Reading and writing text and JSON files, with errors that say where the fault is."""

from __future__ import annotations

import io
import json
import os
from pathlib import Path
from typing import Any

from difftest.base import limits
from difftest.base.errors import BadInput


def decode(raw: bytes, errors: str = "strict") -> str:
    """Text in UTF-8, or as Windows saves Unicode, with plain line ends."""
    try:
        return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw), errors).read()
    except UnicodeDecodeError as error:
        raise BadInput(f"byte {error.start}: not UTF-8 text") from None


def read_text(file: Path, errors: str = "strict") -> str:
    try:
        limits.check_bytes(file.stat().st_size, limits.MAX_FILE_BYTES, "the file")
        return decode(file.read_bytes(), errors)
    except OSError as error:
        raise BadInput(error.strerror or str(error)) from None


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


def check_finite(data: Any) -> None:
    """For data that will be written again. Python reads NaN and Infinity, which JSON does not have."""
    try:
        json.dumps(data, allow_nan=False)
    except (ValueError, RecursionError):
        raise BadInput("it holds NaN or Infinity, or is nested too deeply") from None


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
            stream.write(text.encode(errors="backslashreplace") if isinstance(text, str) else text)
            if sync:
                stream.flush()
                os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)

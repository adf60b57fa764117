"""`[tool.difftest]` in the nearest pyproject.toml. This imports nothing heavy, so pytest can always load it."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path
from typing import Any

from difftest.base import documents
from difftest.base.errors import BadInput, unknown

# What a profile changes, before the project's own settings and the flags have their say.
PROFILES: dict[str, dict[str, Any]] = {
    "dev": {},
    "ci": {"programs": 200, "seed": 0},
    "nightly": {"time": "1h", "models": True},
}

# Each key is the name of a flag of `difftest fuzz`.
_KINDS: dict[str, type] = {
    "time": str, "programs": int, "seed": int, "jobs": int, "timeout": float, "models": bool,
    "tvm": list, "path": list, "op": list, "known": list, "spec": Path,
    "no-known": bool, "no-shortcuts": bool, "scheduler": str,
}  # fmt: skip
_LEAST = {"programs": 0, "jobs": 1, "timeout": 0.1}
_LENGTHS = {"time", "programs"}


def parse_duration(text: str) -> float:
    units = {"": 1, "s": 1, "m": 60, "h": 3600}
    if not re.fullmatch(r"\d+(\.\d+)?|(\d+(\.\d+)?[smh])+", text):
        raise BadInput(f"the time {text!r} is not a duration such as 90s, 10m or 1h30m")
    return sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+)([smh]?)", text))


def layered(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win. One that says how long to run, by time or by programs, replaces both."""
    merged: dict[str, Any] = {}
    for layer in layers:
        given = {key: value for key, value in layer.items() if value is not None}
        if _LENGTHS & given.keys():
            merged = {key: value for key, value in merged.items() if key not in _LENGTHS}
        merged |= given
    return merged


def _checked(key: str, value: Any, kind: type, root: Path) -> Any:
    if kind is list:
        names = documents.each([value] if isinstance(value, str) else value, key, documents.string)
        return [root / name if key == "known" else name for name in names]
    if type(value) not in {float: (int, float), Path: (str,)}.get(kind, (kind,)):
        wanted = {int: "a whole number", float: "a number", bool: "true or false"}
        raise BadInput(f"{key} must be {wanted.get(kind, 'a string')}")
    if key in _LEAST and not value >= _LEAST[key]:
        raise BadInput(f"{key} must be at least {_LEAST[key]}")
    if key == "time":
        parse_duration(value)
    return root / value if kind is Path else kind(value)


def table(data: object, root: Path, **more: type) -> dict[str, Any]:
    """Check a table of settings, which may have `more` keys of these types. Files are relative to `root`."""
    if not isinstance(data, dict):
        raise BadInput("expected a table")
    kinds = _KINDS | more
    for key in data.keys() - kinds.keys():
        raise unknown("setting", key, [*kinds, "profile", "profiles"])
    return {key: _checked(key, value, kinds[key], root) for key, value in data.items()}


def _section(start: Path) -> tuple[Path, Any]:
    for folder in (start, *start.parents):
        if (file := folder / "pyproject.toml").is_file():
            with documents.at(file):
                text = documents.read_text(file)
                try:
                    # A project that never names difftest is not ours to find fault with.
                    data = tomllib.loads(text) if "difftest" in text else {}
                except tomllib.TOMLDecodeError as error:
                    raise BadInput(f"bad TOML: {error}") from None
            tools = data.get("tool", {})
            return file, tools.get("difftest", {}) if isinstance(tools, dict) else {}
    return start / "pyproject.toml", {}


def _profile_name(name: object) -> str:
    if not isinstance(name, str) or name not in PROFILES:
        raise unknown("profile", name, PROFILES)
    return name


def read(start: Path | None = None, profile: str | None = None) -> dict[str, Any]:
    """The settings for work in the folder `start`, by the names of their flags, and `profile`.

    From weakest to strongest: the profile's own, `[tool.difftest]`, and `[tool.difftest.profiles.NAME]`.
    A key that nothing sets is left out. Files are named relative to pyproject.toml.
    """
    file, section = _section((start or Path.cwd()).absolute())
    with documents.at(f"{file}: [tool.difftest]"):
        if not isinstance(section, dict) or not isinstance(section.get("profiles", {}), dict):
            raise BadInput("expected a table")
        usual, own = _profile_name(section.pop("profile", "dev")), {}
        for name, entries in section.pop("profiles", {}).items():
            with documents.at(f"profiles.{name}"):
                own[_profile_name(name)] = table(entries, file.parent)
        general = table(section, file.parent)
    profile = _profile_name(profile or usual)
    return layered(PROFILES[profile], general, own.get(profile, {}), {"profile": profile})

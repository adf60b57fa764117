"""`[tool.difftest]` in the nearest pyproject.toml. This imports nothing heavy, so pytest can always load it."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from difftest.base import documents, limits, records
from difftest.base.errors import BadInput, at, unknown

# What a profile changes, before the project's own settings and the flags have their say.
PROFILES: dict[str, dict[str, Any]] = {
    "dev": {},
    "ci": {"programs": 200, "seed": 0},
    "nightly": {"time": "1h", "models": True, "everything": True},
}

_Names = str | list[str]


class Settings(records.Record, rename="kebab"):
    """Each key is the name of a flag of `difftest fuzz`."""

    time: str | None = None
    programs: Annotated[int, Meta(ge=0)] | None = None
    seed: int | None = None
    jobs: Annotated[int, Meta(ge=1)] | None = None
    timeout: Annotated[float, Meta(ge=0.1)] | None = None
    models: bool | None = None
    tvm: _Names | None = None
    path: _Names | None = None
    op: _Names | None = None
    target: _Names | None = None
    everything: bool | None = None
    known: _Names | None = None
    spec: str | None = None
    no_known: bool | None = None
    no_shortcuts: bool | None = None
    scheduler: str | None = None


class Remembered(Settings):
    """What a campaign keeps of its flags."""

    passes: list[str] | None = None
    shard: str | None = None
    baseline: str | None = None
    against: str | None = None
    changed: str | None = None


class _Section(Settings):
    profile: str = "dev"
    profiles: dict[str, Settings] = {}


_LENGTHS = {"time", "programs"}
_LONGEST_SECONDS = 10**9
# The ways in which TOML can open the table: [tool.difftest], a dotted key, or a key inside [tool].
_OUR_TABLE = re.compile(r"""tool\W+difftest|^[ \t]*["']?difftest["']?[ \t]*(\.|=[ \t]*\{)""", re.MULTILINE)


def parse_duration(text: str) -> float:
    units = {"": 1, "s": 1, "m": 60, "h": 3600}
    if not re.fullmatch(r"\d+(\.\d+)?|(\d+(\.\d+)?[smh])+", text):
        raise BadInput(f"the time {text!r} is not a duration such as 90s, 10m or 1h30m")
    seconds = sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+)([smh]?)", text))
    if seconds > _LONGEST_SECONDS:
        raise BadInput(f"the time {text[:40]!r} is too long")
    return seconds


def layered(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win. One that says how long to run, by time or by programs, replaces both."""
    merged: dict[str, Any] = {}
    for layer in layers:
        given = {key: value for key, value in layer.items() if value is not None}
        if _LENGTHS & given.keys():
            merged = {key: value for key, value in merged.items() if key not in _LENGTHS}
        merged |= given
    return merged


def table(settings: Settings, root: Path) -> dict[str, Any]:
    """The settings that are given, by the names of their flags. Files are relative to `root`."""
    given = records.given(settings)
    for key in ("tvm", "path", "op", "target", "known"):
        if isinstance(given.get(key), str):
            given[key] = [given[key]]
    for key in ("spec", "baseline"):
        if key in given:
            given[key] = root / given[key]
    if "known" in given:
        given["known"] = [root / name for name in given["known"]]
    if settings.timeout is not None:
        given["timeout"] = min(settings.timeout, limits.MAX_TIMEOUT_SECONDS)
    if settings.time is not None:
        parse_duration(settings.time)
    return given


def _parse(file: Path) -> dict[str, Any]:
    """Most of the file belongs to other tools, and is not ours to find fault with."""
    text = documents.read_text(file, errors="replace")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        if _OUR_TABLE.search(text):
            raise BadInput(f"bad TOML: {error}") from None
        return {}


def _section(start: Path) -> tuple[Path, Any]:
    for folder in (start, *start.parents):
        if (file := folder / "pyproject.toml").is_file():
            with at(file):
                data = _parse(file)
            tools = data.get("tool", {})
            return file, tools.get("difftest", {}) if isinstance(tools, dict) else {}
    return start / "pyproject.toml", {}


def _profile_name(name: str) -> str:
    if name not in PROFILES:
        raise unknown("profile", name, PROFILES)
    return name


def read(start: Path | None = None, profile: str | None = None) -> dict[str, Any]:
    """The settings for work in the folder `start`, by the names of their flags, and `profile`.

    From weakest to strongest: the profile's own, `[tool.difftest]`, and `[tool.difftest.profiles.NAME]`.
    A key that nothing sets is left out. Files are named relative to pyproject.toml.
    """
    file, section = _section((start or Path.cwd()).absolute())
    with at(f"{file}: [tool.difftest]"):
        record = records.convert(section, _Section)
        usual, own = _profile_name(record.profile), {}
        for name, entries in record.profiles.items():
            with at(f"profiles.{name}"):
                own[_profile_name(name)] = table(entries, file.parent)
        general = table(record, file.parent)
        del general["profiles"]
    profile = _profile_name(profile or usual)
    return layered(PROFILES[profile], general, own.get(profile, {}), {"profile": profile})

"""The TVM installs that difftest knows, kept as one folder each under its home."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs
from filelock import FileLock

from difftest.base import documents, records
from difftest.base.errors import BadInput, at, unknown
from difftest.catalog.releases import HOW_TO_ADD_RELAY, RELEASES, WITH_RELAY

VERSION = 1
DEFAULT = "default"
BUNDLED = "bundled TVM"  # No install that a user adds can have this name.

# These tell Python and TVM where a source build is. They are recorded when an install is added.
# A worker never inherits the first three, which would give it another install's TVM.
FINDING_TVM = ("PYTHONPATH", "TVM_LIBRARY_PATH", "TVM_HOME")
LOCATING_VARIABLES = (*FINDING_TVM, "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class Install:
    """An interpreter that can import TVM. A `pinned` one lives in an environment that difftest built."""

    name: str
    python: str
    env: Mapping[str, str] = field(default_factory=dict)
    pinned: bool = False

    @property
    def dir(self) -> Path:
        return install_dir(self.name)


class _InstallRecord(records.Record):
    version: int
    python: str
    env: dict[str, str]
    pinned: bool


def home() -> Path:
    return Path(os.environ.get("DIFFTEST_HOME") or platformdirs.user_data_dir("difftest")).absolute()


def install_dir(name: str) -> Path:
    if not re.fullmatch(r"[A-Za-z0-9][\w.+-]{0,63}", name, re.ASCII):
        raise BadInput(f"{name!r} cannot name an install: use letters, digits, dots and dashes")
    return home() / "installs" / name


def lock(name: str) -> FileLock:
    """Held while an install is built, changed or removed."""
    file = install_dir(name).with_name(f".{name}.lock")
    file.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(file)


def locating_env() -> dict[str, str]:
    """The locating variables as they are now, made independent of the working folder."""
    env = {}
    for name in LOCATING_VARIABLES:
        if folders := [folder for folder in os.environ.get(name, "").split(os.pathsep) if folder]:
            env[name] = os.pathsep.join(map(os.path.abspath, folders))
    return env


def names() -> list[str]:
    return [DEFAULT, *sorted(file.parent.name for file in home().glob("installs/*/install.json"))]


def find(name: str) -> Install:
    if name == DEFAULT:
        return Install(DEFAULT, sys.executable, locating_env())
    if name not in names():
        if name in RELEASES:
            raise BadInput(f"TVM {name} is not installed; add it with `difftest tvm add {name}`")
        raise unknown("install", name, names())
    file = install_dir(name) / "install.json"
    with at(file):
        data = documents.read(file)
        records.check_version(data, "install record", VERSION)
        record = records.convert(data, _InstallRecord)
    return Install(name, record.python, record.env, record.pinned)


def bundled() -> Install:
    """The TVM in difftest's own environment. That is `default`, unless a variable points `default` at a source tree."""
    default = find(DEFAULT)
    folders = default.env.get("PYTHONPATH", "").split(os.pathsep)
    if "TVM_LIBRARY_PATH" in default.env or any(
        Path(folder, "tvm").is_dir() for folder in filter(None, folders)
    ):
        return Install(BUNDLED, sys.executable)
    return default


def select(asked: list[str] | None) -> list[Install]:
    """The installs asked for; by default `default`, and the release with Relay if it is there."""
    usual = [name for name in names() if name in (DEFAULT, WITH_RELAY.name)]
    return [find(name) for name in dict.fromkeys(asked or usual)]


def how_to_get_relay(flag: str = "--tvm") -> str:
    """The advice for a run whose installs have no Relay."""
    if WITH_RELAY.name in names():
        return f"choose it with `{flag} {WITH_RELAY.name}`"
    return f"add it with {HOW_TO_ADD_RELAY}"


def save(install: Install) -> None:
    """Write the record. An install exists from this moment and no earlier."""
    record = {
        "version": VERSION,
        "python": install.python,
        "env": dict(install.env),
        "pinned": install.pinned,
    }
    documents.write(install.dir / "install.json", record)


def remove(name: str) -> None:
    """Forget an install. Nothing outside difftest's home is touched."""
    if name == DEFAULT:
        raise BadInput("`default` is the TVM in difftest's own environment and cannot be removed")
    if name not in names() and not install_dir(name).exists():
        raise unknown("install", name, names())
    with lock(name):
        (install_dir(name) / "install.json").unlink(missing_ok=True)
        shutil.rmtree(install_dir(name), ignore_errors=True)

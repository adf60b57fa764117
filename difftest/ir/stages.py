"""The stages of a request to a worker. Each is announced before it starts, so that a crash has a place.

A stage is stored as its text. Besides those listed here, each step is a stage that bears its name.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

_TYPE_AFTER = "type after "


# Not StrEnum, which a worker's Python 3.10 lacks.
class Stage(str, Enum):  # noqa: UP042
    START = "start"
    SETTINGS = "settings"
    CONSTRUCT = "construct"
    IMPORT = "import"
    BUILD = "build"
    RELOAD = "reload"
    LOAD = "load"
    RUN = "run"
    ROUND_TRIP = "round trip"
    COMPARISON = "comparison"
    CALIBRATION = "calibration"
    # difftest's own exporter and importer run in this one, so a failure there says nothing about TVM.
    OP_LIST = "op list"
    SCRIPT = "script"
    READ = "read"
    PRINT = "print"
    DESCRIBE = "describe"
    REFERENCE = "reference"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Step:
    """Something done to a module on its way to a path, in a stage of its name.

    expression: Python for a function from module to module. is_pass: it is not one of difftest's own helpers.
    """

    name: str
    expression: str
    is_pass: bool = True


def type_check_after(pass_name: str) -> str:
    """The stage in which the result's type is held against what it was before the pass."""
    return _TYPE_AFTER + pass_name


def is_type_check(stage: str) -> bool:
    return stage.startswith(_TYPE_AFTER)


def belongs_to_pass(stage: str, pass_name: str) -> bool:
    return stage in (pass_name, type_check_after(pass_name))


def precedes_paths(stage: str) -> bool:
    """Whether it makes the module or is one of TVM's passes, which the paths of a dialect have in common."""
    is_pass = stage[:1].isupper()
    return stage == Stage.CONSTRUCT or is_pass or is_type_check(stage)

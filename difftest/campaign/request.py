"""What a campaign is asked to do, once the settings, the folder being resumed and the flags are combined."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from difftest.base import records
from difftest.base.errors import BadInput, at
from difftest.campaign import settings
from difftest.campaign.feed import Part

_DEFAULT_SECONDS = 60
# These belong to the machine, or are kept elsewhere in the record.
_FORGOTTEN = ("time", "seed", "jobs", "scheduler")


@dataclass(frozen=True)
class Request:
    """The fields are the flags of `difftest fuzz`. `changed` is the revision, and empty for the default one."""

    time: str | None = None
    programs: int | None = None
    seed: int | None = None
    tvm: list[str] = field(default_factory=list)
    path: list[str] = field(default_factory=list)
    op: list[str] = field(default_factory=list)
    target: list[str] = field(default_factory=list)
    everything: bool = False
    passes: list[str] = field(default_factory=list)
    spec: Path | None = None
    known: list[Path] = field(default_factory=list)
    no_known: bool = False
    no_shortcuts: bool = False
    timeout: float = 30
    models: bool = False
    baseline: Path | None = None
    against: str | None = None
    changed: str | None = None
    shard: str = "1/1"
    jobs: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.time is not None:
            settings.parse_duration(self.time)
        if self.part.of > 1 and self.seed is None:
            raise BadInput("--shard needs --seed, so that all shards belong to one campaign")
        if self.baseline and self.against:
            raise BadInput("--baseline and --against each say what is new; give one of them")

    @property
    def part(self) -> Part:
        return Part.parse(self.shard)

    @property
    def seconds(self) -> float | None:
        if self.time is not None:
            return settings.parse_duration(self.time)
        return _DEFAULT_SECONDS if self.programs is None else None

    def remembered(self) -> dict[str, Any]:
        """The options that --resume takes up, as JSON."""

        def plain(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(plain, value))
            return str(value.absolute()) if isinstance(value, Path) else value

        names = [
            f.name for f in fields(self) if f.name not in _FORGOTTEN and getattr(self, f.name) is not None
        ]
        return {name.replace("_", "-"): plain(getattr(self, name)) for name in names}

    @staticmethod
    def of(defaults: dict[str, Any], state: dict[str, Any], flags: dict[str, Any]) -> Request:
        """`state` is that of the campaign being resumed. It yields to the flags, and the defaults to it."""
        chosen = settings.layered(defaults, _unfinished(state), flags)
        chosen.pop("profile", None)
        return Request(**{key.replace("-", "_"): value for key, value in chosen.items()})


def _unfinished(state: dict[str, Any]) -> dict[str, Any]:
    with at("the options in campaign.json"):
        options = settings.table(records.convert(state.get("options", {}), settings.Remembered), Path())
        Part.parse(options.get("shard", "1/1"))
    left = (state.get("until") or 0) - state.get("seconds", 0)
    if state.get("carried"):  # The baseline has been taken in, and may be gone by now.
        options.pop("baseline", None)
    return options | {"seed": state.get("seed"), "time": f"{left:.2f}" if left > 0 else None}

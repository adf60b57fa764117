"""Joins the campaigns of several machines into one. A shard that two of them hold counts once."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from difftest.base import durable
from difftest.base.errors import BadInput, at
from difftest.campaign import builds, shards, timeline
from difftest.campaign.feed import Part
from difftest.campaign.results import MOST_KEPT, Results, read_record
from difftest.campaign.store import Campaign

# The options that decide what a shard holds.
_SHARED_OPTIONS = ("path", "op", "no-known", "no-shortcuts", "against")


def _mismatch(first: dict[str, Any], other: dict[str, Any]) -> str | None:
    if other["seed"] != first["seed"]:
        return f"its seed is {other['seed']}, and not {first['seed']}; give every shard the same --seed"
    for name in _SHARED_OPTIONS:
        if (other["options"].get(name) or None) != (first["options"].get(name) or None):
            return f"it was run with another --{name}"
    if other.get("spec") != first.get("spec"):
        return "it was run with another --spec"
    return builds.difference(first["builds"], other["builds"])


def check(folders: Sequence[Path], out: Path) -> None:
    """Raises BadInput unless these are parts of one campaign."""
    states = [read_record(folder)["state"] for folder in folders]
    for folder, state in zip(folders, states):
        if folder.resolve() == out.resolve():
            raise BadInput(f"{folder}: a campaign cannot be merged into its own folder")
        if not {"run", "seed", "options", "builds"} <= state.keys() or "first" in state:
            raise BadInput(
                f"{folder}: it was not begun by `difftest fuzz` with shards, so it cannot be merged"
            )
        with at(folder / "campaign.json"):
            missing_parts(state)
        if reason := _mismatch(states[0], state):
            raise BadInput(f"{folder} cannot be merged with {folders[0]}: {reason}")


def missing_parts(state: dict[str, Any]) -> list[Part]:
    parts = set(map(Part.parse, state.get("parts", ())))
    # Folders may have been shared out in several ways. The way that is nearest to whole counts.
    ways = []
    for of in {part.of for part in parts}:
        everyone = [Part(number, of) for number in range(1, of + 1)]
        ways.append([part for part in everyone if part not in parts])
    return min(ways, key=len, default=[])


def is_merged(state: dict[str, Any]) -> bool:
    """Whether `merge` wrote this state. Resuming makes it a campaign like any other, with a shard of its own."""
    return "parts" in state and "shard" not in state.get("options", {})


def _unfinished_parts(states: Sequence[dict[str, Any]]) -> list[str]:
    """Those of which every copy was killed."""
    killed, finished = set[str](), set[str]()
    for state in states:
        parts = set(state.get("parts", ()))
        if not state.get("finished", True):
            killed |= parts
        elif is_merged(state):
            killed.update(state.get("unfinished_parts", ()))
            finished |= parts.difference(state.get("unfinished_parts", ()))
        else:
            finished |= parts
    return sorted(killed - finished)


def _copy_shards(sources: Sequence[Results], merged: Campaign) -> None:
    best: dict[str, tuple[tuple[float, ...], Results]] = {}
    for source in sources:
        for shard in shards.read_all(source.out):
            if shard.name not in best or shard.progress() > best[shard.name][0]:
                best[shard.name] = shard.progress(), source
    seen = set[str]()
    for name, (_, source) in best.items():
        shard = shards.read(source.out, name)
        _copy_pending(source, merged, list(shard.failures))
        # With --time, two machines can chance on one program. The second is no new program.
        shard.tally.totals["programs"] -= len(seen.intersection(shard.programs.values()))
        shard.programs = {place: "" if digest in seen else digest for place, digest in shard.programs.items()}
        seen.update(filter(None, shard.programs.values()))
        shard.save(merged.out)


def _copy_pending(source: Results, merged: Campaign, keys: Sequence[str]) -> None:
    for key in keys:
        if source.pending_file(key).exists():
            durable.write(merged.pending_file(key), source.pending_file(key).read_bytes())


def _copy_kept(sources: Sequence[Results], out: Path, kind: str) -> None:
    notes = {note.name: note for source in sources for note in source.out.glob(f"{kind}/[!.]*.txt")}
    for note in list(notes.values())[:MOST_KEPT]:
        (out / kind).mkdir(exist_ok=True)
        for file in filter(Path.exists, (note, note.with_suffix(".json"))):
            shutil.copyfile(file, out / kind / file.name)


def _state(sources: Sequence[Results]) -> dict[str, Any]:
    states = [source.state for source in sources]
    state: dict[str, Any] = {key: states[0][key] for key in ("builds", "spec", "against") if key in states[0]}
    state["options"] = {
        name: value for name, value in states[0]["options"].items() if name not in ("shard", "baseline")
    }
    state["seconds"] = max(s.get("seconds", 0) for s in states)
    for key in ("parts", "standing", "passes", "importer_ops"):
        state[key] = sorted({item for s in states for item in s.get(key, ())})
    state["unfinished_parts"] = _unfinished_parts(states)
    if any("baseline" in s for s in states):
        state["baseline"] = {id_: was for s in states for id_, was in s.get("baseline", {}).items()}
    return state


def merge(folders: Sequence[Path], merged: Campaign) -> None:
    """Fill `merged`, which is locked and new. The result can be resumed, merged again, or be a baseline."""
    sources = [Results(folder).load() for folder in folders]
    merged.begin(sources[0].state["seed"])
    # Until the end the folder has no record, so that half a merge cannot pass for a whole one.
    (merged.out / "campaign.json").unlink()
    for source in sources:
        for finding in (source.findings | source.fixed).values():
            merged.add(finding, quietly=True)
        _copy_pending(source, merged, [key for key in source.pending if not shards.is_key(key)])
    _copy_shards(sources, merged)
    for kind in ("unconfirmed", "harness_errors"):
        _copy_kept(sources, merged.out, kind)
    merged.state |= _state(sources)
    merged.timeline = timeline.side_by_side(list({s.state["run"]: s.timeline for s in sources}.values()))
    merged.interrupted = any(source.interrupted for source in sources)
    merged.save()
    merged.load()
    if merged.timeline:
        last = merged.timeline[-1]
        last |= timeline.point(merged, last["seconds"], last["memory_mib"])

"""A change to TVM: each edited unit, with the aims that lead to it and the statements to watch."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from difftest.base.errors import BadInput
from difftest.campaign.aiming import aims, diffs, python_units, reach
from difftest.campaign.aiming.aims import Aim, Sort
from difftest.campaign.aiming.diffs import CPP, PYTHON, Edit, Tree
from difftest.campaign.aiming.sources import Sources, units_of
from difftest.campaign.aiming.units import Unit, innermost
from difftest.catalog import passes
from difftest.ir import frameworks
from difftest.ops.registry import OPS
from difftest.runner import installs
from difftest.runner.probing import ProbedInstall

_FURTHEST = 8  # Calls between an edited unit and a registration.


@dataclass(frozen=True)
class Part:
    """An edited function, class or registration.

    aims: each with its weight, which falls with the number of calls between the two.
    obstacles: why the rest of what it implements cannot be aimed at, by name.
    statements: the line and column of each edited statement of a Python function.
    """

    file: str
    name: str
    aims: dict[Aim, float] = field(default_factory=dict)
    obstacles: dict[str, str] = field(default_factory=dict)
    statements: tuple[tuple[int, int], ...] = ()

    @property
    def key(self) -> str:
        return f"{self.file}: {self.name}"


@dataclass(frozen=True)
class Change:
    """tvm: the name of the install. since: what `base`, a commit, was asked for as.

    files: all that differ, of which only source files have parts. unbuilt: C++ that is newer than the libraries.
    """

    tvm: str
    root: Path
    base: str
    since: str
    files: Sequence[str]
    parts: Sequence[Part]
    unbuilt: Sequence[str]

    def weights(self) -> dict[Aim, float]:
        """Each part has the same share, so that a helper with fifty users does not crowd out a function with one."""
        weights: dict[Aim, float] = {}
        for part in self.parts:
            total = sum(part.aims.values())
            for aim, weight in part.aims.items():
                weights[aim] = weights.get(aim, 0) + weight / total
        return weights

    def names(self, sort: Sort) -> list[str]:
        return [aim.name for aim in self.weights() if aim.sort is sort]

    @property
    def can_be_reached(self) -> bool:
        return any(part.aims or part.statements for part in self.parts)


def _edited_units(edit: Edit, place: str, units: Sequence[Unit]) -> dict[Unit, set[int]]:
    """Each with its edited lines. One that was removed is taken from the old text, and has none."""
    edited: dict[Unit, set[int]] = {}
    for hunk in edit.hunks:
        for line in hunk.new:
            if unit := innermost(units, line):
                edited.setdefault(unit, set()).add(line)
    by_name = {unit.name: unit for unit in units}
    old_units = units_of(place, edit.old_text)
    for hunk in edit.hunks:
        for old in dict.fromkeys(innermost(old_units, line) for line in hunk.old):
            if old and old.name not in by_name:
                edited.setdefault(old, set())
            elif old and not hunk.new:
                # Lines were only taken out, so what now stands in their place is watched.
                unit = by_name[old.name]
                line = max(unit.lines[0], min(hunk.new.start, unit.lines[-1]))
                edited.setdefault(unit, set()).add(line)
    # An edit outside every unit, as of an import, may bear on any of them.
    return edited or {unit: set(unit.lines[:1]) for unit in units if unit.within is None or unit.is_method}


def _leads_on(unit: Unit, own: Sequence[Aim], distance: int, user: Unit) -> bool:
    """Whether to go on to a user of the unit. `own` is what the unit is registered as."""
    if aims.holds_every_primitive(user) or any(aim.sort is Sort.PRIMITIVE for aim in own):
        return False
    # An op's branch in a pass still leads to the pass, and one legalization may call another beside it.
    return not own or user is unit.within or (distance == 0 and user.place == unit.place)


def _registrations_above(unit: Unit, sources: Sources, tvm: ProbedInstall) -> dict[Aim, int]:
    """Follows the unit's users, and theirs, as far as the registrations. Gives the distance of each."""
    found: dict[Aim, int] = {}
    waiting, seen = deque([(unit, 0)]), {unit}
    while waiting:
        current, distance = waiting.popleft()
        own = aims.registered_as(current, tvm.survey)
        for aim in (*own, *aims.passes_that_ask_for(current)):
            found.setdefault(aim, distance)
        place = aims.place_of(current.place)
        if place.shared:
            # A GPU's kernels use much that a CPU's do, and a target is a slow way to that.
            for aim in place.aims:
                if distance == 0 or aim.sort is Sort.PATH:
                    found.setdefault(aim, distance)
            continue
        users = sources.users(current)
        if not users and not own and "/frontend/" in current.place:
            # An importer's entry point: every model comes this way, whatever its ops.
            for aim in place.aims:
                found.setdefault(aim, distance)
        for user in users if distance < _FURTHEST else ():
            if user not in seen and _leads_on(current, own, distance, user):
                seen.add(user)
                waiting.append((user, distance + 1))
    return found


def _runs_in_every_build(aim: Aim) -> bool:
    dialect, _, name = aim.name.partition(".")
    return aim.sort is Sort.PASS and passes.named(dialect, name).in_every_build


def _aims_and_obstacles(
    unit: Unit, sources: Sources, tvm: ProbedInstall, tree: Tree, paths: Sequence[str]
) -> tuple[dict[Aim, float], dict[str, str]]:
    distances = _registrations_above(unit, sources, tvm)
    for aim in [aim for aim in distances if _runs_in_every_build(aim)]:
        distances |= dict.fromkeys(aims.EVERY_BUILD, distances.pop(aim))
    # The narrowest way to the code is the quickest: an op of ours before a framework's, and either before a path.
    in_an_importer = "/frontend/" in unit.place
    if any(aim.name in OPS for aim in distances) and not in_an_importer:
        distances = {aim: far for aim, far in distances.items() if not frameworks.of_op(aim.name)}
    reasons = {aim: reach.obstacle(aim, tvm, tree, paths) for aim in distances}
    usable = [aim for aim in distances if reasons[aim] is None]
    if not in_an_importer:
        usable = [aim for aim in usable if aim.sort is not Sort.PATH] or usable
    if not distances:
        reasons = {aim: reach.obstacle(aim, tvm, tree, paths) for aim in aims.place_of(unit.place).aims}
        usable = [aim for aim in reasons if reasons[aim] is None]
    nearest = min((distances.get(aim, 0) for aim in usable), default=0)
    weights = {aim: 0.5 ** (distances.get(aim, 0) - nearest) for aim in usable}
    # A path that another dialect's install would have is no news.
    told = {aim.name: why for aim, why in reasons.items() if why and not (usable and aim.sort is Sort.PATH)}
    return weights, told


def _parts(edit: Edit, sources: Sources, tvm: ProbedInstall, tree: Tree, paths: Sequence[str]) -> list[Part]:
    place = tree.place_of(edit.file)
    if not edit.hunks or not place.startswith(("tvm/", "src/", "include/")):
        return []
    edited = _edited_units(edit, place, sources.units(place, edit.new_text))
    statements = {}
    if place.endswith(PYTHON):
        statements = python_units.statements_at(edit.new_text, set().union(*edited.values()))
    parts = []
    for unit, lines in edited.items():
        # An importer makes its whole table for every model, which says nothing of one entry.
        watched = set() if unit.key else {statements[line] for line in lines if line in statements}
        weights, obstacles = _aims_and_obstacles(unit, sources, tvm, tree, paths)
        part = Part(edit.file, unit.name, weights, obstacles, tuple(sorted(watched)))
        if part not in parts:  # As an overload is.
            parts.append(part)
    return parts


def _unbuilt(tree: Tree, files: Sequence[str], tvm: ProbedInstall) -> list[str]:
    libraries = [file for file in map(Path, tvm.survey.locations) if file.is_file()]
    built = max((library.stat().st_mtime for library in libraries), default=None)
    if built is None:
        return []
    present = [file for file in files if file.endswith(CPP) and (tree.root / file).is_file()]
    return [file for file in present if (tree.root / file).stat().st_mtime > built]


def _tree(tvm: ProbedInstall) -> Tree:
    try:
        return diffs.tree_of(Path(tvm.survey.locations[0]))
    except BadInput as error:
        own = [name for name in installs.names() if name not in (tvm.name, installs.DEFAULT)]
        own = [name for name in own if not installs.find(name).pinned]
        advice = f"Name another, such as {own[0]}" if own else "Register your build with `difftest tvm add`"
        raise BadInput(f"the install {tvm.name!r} has no source tree to compare: {error}. {advice}") from None


def read(tvm: ProbedInstall, revision: str, paths: Sequence[str]) -> Change:
    """`paths` are those that the run may take. An empty `revision` stands for the default."""
    tree = _tree(tvm)
    base, since = diffs.base_of(tree, revision)
    edits = diffs.edits_since(tree, base)
    if not edits:
        advice = "" if revision else ". To take in commits, name an earlier one, such as HEAD~1"
        raise BadInput(f"nothing in {tree.root} differs from {since} ({base[:10]}){advice}")
    sources, files = Sources(tree), [edit.file for edit in edits]
    parts = [part for edit in edits for part in _parts(edit, sources, tvm, tree, paths)]
    with_parts = sorted({part.file for part in parts})
    return Change(tvm.name, tree.root, base, since, files, parts, _unbuilt(tree, with_parts, tvm))

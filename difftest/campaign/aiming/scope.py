"""Chooses the install whose change is searched, and the paths and targets that the search takes."""

from __future__ import annotations

from collections.abc import Sequence

from difftest.campaign.aiming.aims import Sort
from difftest.campaign.aiming.change import Change
from difftest.campaign.checking import PathsByInstall
from difftest.catalog.paths import PATHS, PROGRAMS


def paths_for(change: Change, where: PathsByInstall) -> PathsByInstall:
    """Of the paths at hand, those that take programs, and any other that the change leads to."""
    aimed: Sequence[str] = change.names(Sort.PATH)
    chosen = {}
    for tvm, paths in where.items():
        chosen[tvm] = [path for path in paths if PATHS[path].takes == PROGRAMS or path in aimed] or paths
    return chosen

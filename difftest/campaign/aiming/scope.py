"""Which kinds of case, and so which paths, a search of a change takes."""

from __future__ import annotations

from difftest.campaign.aiming.aims import kinds_for
from difftest.campaign.aiming.change import Change
from difftest.campaign.checking import PathsByInstall
from difftest.catalog.paths import PATHS, PROGRAMS


def _kinds(change: Change) -> set[str]:
    kinds = {kind for aim in change.weights() for kind in kinds_for(aim)}
    # A function that leads to no aim may still be seen to run, through a user that its source does not name.
    if not kinds or any(part.statements and not part.aims for part in change.parts):
        kinds.add(PROGRAMS)
    return kinds


def paths_for(change: Change, where: PathsByInstall) -> PathsByInstall:
    kinds = _kinds(change)
    return {
        tvm: [path for path in paths if PATHS[path].takes in kinds] or paths for tvm, paths in where.items()
    }

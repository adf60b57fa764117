"""Which known bugs a search expects of an own build. Trying every reproducer would take a minute after each edit."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from difftest.bugs import presence
from difftest.bugs.known import KnownBug
from difftest.campaign.aiming.aims import Sort
from difftest.campaign.aiming.change import Change
from difftest.catalog import releases
from difftest.catalog.paths import named
from difftest.runner import probing
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.runner.snapshots import corpora_dir

_MOST_TRIED = 25  # A change that bears on more is so wide that it is no likelier than any other to fix one.


def _is_built_in(bug: KnownBug) -> bool:
    return (corpora_dir() / "known" / f"{bug.name}.json").exists()


def _may_be_fixed_by(bug: KnownBug, change: Change) -> bool:
    matcher = bug.matcher
    source_file = bug.source.partition(":")[0].removeprefix("python/tvm/")
    if source_file and any(file.endswith(source_file) for file in change.files):
        edited = {part.name.rpartition(".")[2] for part in change.parts}
        if any(name in bug.source for name in edited):
            return True
    if all(named(path).in_torch for path in matcher.paths):
        return False  # The converter shares no code with an op or a pass.
    passes = {name.partition(".")[2] for name in change.names(Sort.PASS)}
    return bool(passes.intersection(matcher.passes) or (matcher.ops or set()) & set(change.names(Sort.OP)))


def expected(
    session: Session,
    tvm: ProbedInstall,
    bugs: Sequence[KnownBug],
    say: Callable[[str], None],
    change: Change | None = None,
) -> list[KnownBug]:
    """Only the entries that matter are tried. Any other is expected, as it is of the nearest release.

    That hides nothing where the release is installed, since each failure is then run again on it.
    """
    listed = presence.candidates(tvm, bugs)
    if tvm.release:
        return listed
    release = probing.nearest_release(tvm)
    if release is None and listed:
        say(presence.pattern_only_notice(tvm))
    if release is None and change is None:
        return presence.present(session, tvm, listed, say)
    label = presence.label(release) if release else releases.around(tvm.version)[0].name
    # One that the user promoted from this build names its series too, though the release may not have it.
    doubtful = [bug for bug in listed if label not in bug.versions or not _is_built_in(bug)]
    if change:
        doubtful += [bug for bug in listed if bug not in doubtful and _may_be_fixed_by(bug, change)][
            :_MOST_TRIED
        ]
    gone = set(doubtful) - set(presence.present(session, tvm, doubtful, say))
    return [bug for bug in listed if bug not in gone]

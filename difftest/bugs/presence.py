"""Which known bugs an install has: by the list for a pinned release, by trying them for any other."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from difftest.bugs.known import KnownBug
from difftest.catalog import paths, releases
from difftest.ir.case import digest
from difftest.runner import obstacles, probing
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session

# A reproducer is tiny, so where its bug is fixed it takes a fraction of a second.
_PATIENCE_WITH_A_HANG = 0.1


def label(tvm: ProbedInstall) -> str:
    """What a known bug's `versions` calls this install."""
    return tvm.release or str(releases.series(tvm.version))


def candidates(tvm: ProbedInstall, bugs: Sequence[KnownBug]) -> list[KnownBug]:
    """The bugs of the releases on either side of this version.

    A bug that was fixed before them is left out: if a build has it again, that is news.
    """
    nearby = {label(tvm), *(release.name for release in releases.around(tvm.version))}
    return [bug for bug in bugs if nearby & set(bug.versions) and set(bug.matcher.paths) & set(tvm.paths)]


def pattern_only_notice(tvm: ProbedInstall) -> str:
    """For an own build that has no `probing.nearest_release`."""
    name = releases.around(tvm.version)[0].name
    return (
        f"{tvm.name} is no pinned release, and none near it is installed. So known bugs are matched by pattern "
        f"only, and could hide a new fault. To compare exactly, run `difftest tvm add {name}`."
    )


def cannot_try(tvm: ProbedInstall, bug: KnownBug) -> str | None:
    """Why this machine cannot run the reproducer, if it cannot. That says nothing about a fix."""
    return obstacles.of_target(bug.reproducer.spec.target, tvm)


def path_for(tvm: ProbedInstall, bug: KnownBug) -> str:
    """The path on which to try the reproducer."""
    return next(path for path in bug.matcher.paths if path in tvm.paths)


def may_stray(bug: KnownBug, path: str) -> bool:
    """Whether its reproducer may read or write stray memory. It then needs a process of its own."""
    return not paths.named(path).in_torch and bool(
        {"wrong-value", "crash", "timeout"} & set(bug.matcher.symptoms)
    )


def reproduces(session: Session, tvm: ProbedInstall, bug: KnownBug) -> bool:
    path = path_for(tvm, bug)
    if not may_stray(bug, path):
        return bug.matcher.fits_failure(session.check(tvm, bug.case, [path], "separate")[0])
    patience = _PATIENCE_WITH_A_HANG if "timeout" in bug.matcher.symptoms else 1
    for _ in range(3):  # It may be right by chance.
        (verdict,) = session.check(tvm, bug.case, [path], "alone", patience)
        session.worker(tvm).retire()
        if bug.matcher.fits_failure(verdict):
            return True
    return False


def present(
    session: Session,
    tvm: ProbedInstall,
    bugs: Sequence[KnownBug],
    say: Callable[[str], None],
    probe: bool = False,
) -> list[KnownBug]:
    """The bugs to expect on this install. Those found to be gone are announced as fixed."""
    listed = candidates(tvm, bugs)
    if tvm.release and not probe:
        return listed
    file = probing.cache_file(tvm.install, "known")
    cached = probing.read_cache(file)
    answers = cached["answers"] if cached.get("stamp") == tvm.stamp else {}
    keys = {bug: digest(bug.to_json()) for bug in listed}
    if untried := [bug for bug in listed if probe or keys[bug] not in answers]:
        if len(untried) > 1:
            say(f"Trying the reproducers of {len(untried)} known bugs on {tvm.name} (TVM {tvm.version}).")
        answers |= {keys[bug]: bool(cannot_try(tvm, bug)) or reproduces(session, tvm, bug) for bug in untried}
        probing.write_cache(file, {"stamp": tvm.stamp, "answers": answers})
    for bug in untried:
        if not answers[keys[bug]]:
            say(f"Fixed on {tvm.name}: {bug.name}: {bug.cause}")
    return [bug for bug in listed if answers[keys[bug]]]

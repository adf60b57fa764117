"""Which known bugs an install has: by the list for a pinned release, by trying them for any other."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from difftest.bugs.known import KnownBug
from difftest.ir.case import digest
from difftest.runner import probing
from difftest.runner.environments import APACHE_PINS
from difftest.runner.installs import DEFAULT, RELEASES
from difftest.runner.probing import ProbedInstall
from difftest.runner.refusals import target_refusal
from difftest.runner.session import Session
from difftest.runner.snapshots import version_number


def release_of(tvm: ProbedInstall) -> str | None:
    """The release, if this is the very build that the list was made on."""
    if tvm.install.pinned:
        return tvm.name
    wheels = {wheel: release for release, (wheel, _) in APACHE_PINS.items()}
    return (
        wheels.get(tvm.version)
        if tvm.name == DEFAULT and "site-packages" in tvm.facts["locations"][0]
        else None
    )


def label(tvm: ProbedInstall) -> str:
    """What a known bug's `versions` calls this install."""
    return release_of(tvm) or ".".join(map(str, version_number(tvm.version)))


def candidates(tvm: ProbedInstall, bugs: Sequence[KnownBug]) -> list[KnownBug]:
    """The bugs of the releases on either side of this version.

    A bug that was fixed before them is left out: if a build has it again, that is news.
    """
    number = version_number(tvm.version)
    below = [release for release in RELEASES if version_number(release) <= number][-1:]
    above = [release for release in RELEASES if version_number(release) >= number][:1]
    # A development version comes before the release whose number it bears.
    earlier = (
        [release for release in RELEASES if version_number(release) < number][-1:]
        if "dev" in tvm.version
        else []
    )
    nearby = {label(tvm), *below, *above, *earlier}
    return [bug for bug in bugs if nearby & set(bug.versions) and set(bug.matcher.paths) & set(tvm.paths)]


def cannot_try(tvm: ProbedInstall, bug: KnownBug) -> str | None:
    """Why this machine cannot run the reproducer, if it cannot. That says nothing about a fix."""
    return target_refusal(bug.reproducer.spec.target, tvm)


def reproduces(session: Session, tvm: ProbedInstall, bug: KnownBug) -> bool:
    path = next(path for path in bug.matcher.paths if path in tvm.paths)
    # A bug that reads stale memory can give the right answer by chance.
    tries = 3 if path != "relax.pyfunc" and {"wrong-value", "crash"} & set(bug.matcher.symptoms) else 1
    return any(
        bug.matcher.fits_failure(session.check(tvm, bug.case, [path], "alone")[0]) for _ in range(tries)
    )


def present(
    session: Session,
    tvm: ProbedInstall,
    bugs: Sequence[KnownBug],
    say: Callable[[str], None],
    probe: bool = False,
) -> list[KnownBug]:
    """The bugs to expect on this install. Those found to be gone are announced as fixed."""
    listed = candidates(tvm, bugs)
    if release_of(tvm) and not probe:
        return listed
    file = probing.cache_file(tvm.install, "known")
    cached = {} if probe else probing.read_cache(file)
    answers = cached["answers"] if cached.get("stamp") == tvm.stamp else {}
    keys = {bug: digest(bug.to_json()) for bug in listed}
    if untried := [bug for bug in listed if keys[bug] not in answers]:
        say(f"Trying the reproducers of {len(untried)} known bugs on {tvm.name} (TVM {tvm.version}).")
        answers |= {keys[bug]: bool(cannot_try(tvm, bug)) or reproduces(session, tvm, bug) for bug in untried}
        probing.write_cache(file, {"stamp": tvm.stamp, "answers": answers})
    for bug in untried:
        if not answers[keys[bug]]:
            say(f"Fixed on {tvm.name}: {bug.name}: {bug.cause}")
    return [bug for bug in listed if answers[keys[bug]]]

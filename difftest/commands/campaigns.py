"""The work of `difftest fuzz` and `difftest merge`: from options to a finished campaign."""

from __future__ import annotations

import contextlib
import errno
import secrets
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from difftest.base.errors import BadInput, HarnessError, at
from difftest.bugs import known
from difftest.bugs.known import KnownBug
from difftest.campaign import (
    baseline,
    builds,
    checking,
    cluster,
    expecting,
    faults,
    importing,
    merging,
    results,
    settings,
)
from difftest.campaign.aiming import change as changes
from difftest.campaign.aiming import scope
from difftest.campaign.aiming.account import Account
from difftest.campaign.aiming.change import Change
from difftest.campaign.aiming.plan import AimedPlan
from difftest.campaign.broad import BroadPlan
from difftest.campaign.coordinator import Coordinator
from difftest.campaign.feed import Feed
from difftest.campaign.plan import Plan
from difftest.campaign.pool import Executor, Pool
from difftest.campaign.request import Request
from difftest.campaign.store import Campaign
from difftest.campaign.tally import Tally
from difftest.commands import models, own_passes, setup
from difftest.generate.cases import checked_names
from difftest.inputs import userfiles, userspecs
from difftest.inputs.models import MODELS
from difftest.ir import frameworks
from difftest.ir.spec import Spec
from difftest.ops.registry import OPS
from difftest.report import change as change_report
from difftest.report import terminal
from difftest.runner import installs
from difftest.runner.session import Session
from difftest.runner.workers import Limits
from difftest.triage.triager import Triager

_PLAIN_PROGRESS_SECONDS = 15


@contextlib.contextmanager
def _writing(out: Path, advice: str) -> Iterator[Campaign]:
    try:
        with Campaign(out, terminal.announce, terminal.say) as campaign:
            yield campaign
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise HarnessError(f"{out}: the disk is full ({error.strerror}). Make room, and {advice}") from None


def _paths(request: Request) -> checking.PathsByInstall:
    """All that the run may take."""
    if request.against is not None:
        return setup.choose_pair(request.tvm, request.against, request.path)
    if request.changed is None:
        return setup.choose(request.tvm, request.path)
    if len(set(request.tvm)) > 1:
        raise BadInput("--changed reads the source tree of one install: name only that one with --tvm")
    return setup.choose(request.tvm or [installs.DEFAULT], request.path)


def _change(request: Request, where: checking.PathsByInstall) -> Change | None:
    if request.changed is None:
        return None
    tvm = next(tvm for tvm in where if tvm.name != request.against)
    return changes.read(tvm, request.changed, where[tvm])


def _narrowed(
    request: Request, where: checking.PathsByInstall, change: Change | None
) -> checking.PathsByInstall:
    """The paths that the run does take."""
    is_free = not request.path and not any(map(frameworks.of_op, request.op))
    if is_free and change:
        where = scope.paths_for(change, where)
    elif is_free and not request.everything:
        where = checking.for_programs(where)
    if not request.tvm and request.against is None:
        where = importing.each_importer_once(where)
    if request.op:
        where = importing.paths_for(request.op, where)
    if request.passes:
        has_own = bool(own_passes.split(request.passes)[1])
        where = userspecs.for_passes(where, paths_were_named=bool(request.path), has_own=has_own)
    return setup.with_frameworks(where)


def _known_bugs(
    request: Request, where: checking.PathsByInstall, limits: Limits, change: Change | None
) -> dict[str, list[KnownBug]]:
    if request.no_known or (change and not change.can_be_reached):
        return {tvm.name: [] for tvm in where}
    bugs, expected = known.load(request.known), {}
    with Session(limits) as session:
        for tvm in where:
            own = change if change and change.tvm == tvm.name else None
            expected[tvm.name] = expecting.expected(session, tvm, bugs, terminal.say, own)
    return expected


def _plan(request: Request, seed: int) -> Plan:
    ours = [op.removeprefix("relax.") for op in request.op if not frameworks.of_op(op)]
    ops = checked_names("op", ours, list(OPS))
    framework_ops = importing.checked_names([op for op in request.op if frameworks.of_op(op)])
    spec = userfiles.read_spec(request.spec) if request.spec else None
    where, limits = _paths(request), Limits(request.timeout)
    change = _change(request, where)
    where = _narrowed(request, where, change)
    built_in, own = own_passes.split(request.passes)
    if request.passes:
        spec = userspecs.with_passes(spec or Spec(), built_in, where)
    with at(request.spec):
        for note in userspecs.fuzzing_notes(spec, where) if spec else ():
            terminal.say(note)
    with Session(limits) as session:
        additions = own_passes.load(session, where, own)
    if change:
        for line in change_report.opening(Account(change, Tally()).to_json(), change.since):
            terminal.say(line)
    plan = BroadPlan(
        seed,
        where,
        ops,
        _known_bugs(request, where, limits, change),
        spec,
        shortcuts=not request.no_shortcuts,
        limits=limits,
        against=request.against,
        repeatable=request.programs is not None,
        targets=request.target,
        everything=request.everything,
        framework_ops=framework_ops,
        additions=additions,
    )
    return AimedPlan.of(plan, change) if change else plan


def _note_request(campaign: Campaign, request: Request, plan: Plan) -> None:
    """Record what a later --resume or merge has to know."""
    state, fingerprints = campaign.state, builds.fingerprints(plan.paths)
    if change := builds.difference(fingerprints, state.get("builds", fingerprints)):
        terminal.say(f"{campaign.out} was begun with other builds: {change}. Its results are kept.")
    state |= {"options": request.remembered(), "builds": fingerprints, "against": request.against}
    state["spec"] = plan.spec and plan.spec.to_json()
    state["passes"] = builds.passes(plan.paths)
    state["importer_ops"] = importing.entries(plan.paths, plan.framework_ops)
    state["parts"] = sorted({*state.get("parts", ()), str(request.part)})
    state["until"] = request.seconds and round(state.get("seconds", 0) + request.seconds, 2)
    campaign.save()


def _prepare(campaign: Campaign, request: Request, plan: Plan, earlier: results.Results | None) -> None:
    """What comes before the search, and is done once however often the campaign is resumed."""
    with Session(plan.limits) as session:
        if earlier:
            baseline.carry_over(session, campaign, earlier, plan.paths, plan.known, terminal.say)
        if request.models and request.part.number == 1 and not campaign.tally.totals["model_rounds"]:
            terminal.say("Checking whole models.")
            with campaign.outside_batches():
                triager = Triager(session, plan.known, campaign.record)
                for name in MODELS:
                    with faults.contained(campaign, name):
                        models.check_model(triager, campaign, plan.paths, name)
                campaign.tally.totals["model_rounds"] += 1
            campaign.save()


def _progress(campaign: Campaign) -> Callable[[], None]:
    start = printed = time.monotonic()

    def tick() -> None:
        nonlocal printed
        now, on_terminal = time.monotonic(), terminal.notes.is_terminal
        if now > printed + (0.2 if on_terminal else _PLAIN_PROGRESS_SECONDS):
            printed, known = now, sum(finding.is_old for finding in campaign.findings.values())
            tell = terminal.progress if on_terminal else terminal.say
            tell(
                f"{now - start:.0f}s: {campaign.tally.totals['programs']} programs, "
                f"{len(campaign.new_findings())} new findings, {known} known, {len(campaign.pending)} pending"
            )

    return tick


@contextlib.contextmanager
def _stopping(coordinator: Coordinator) -> Iterator[None]:
    """Ctrl-C and SIGTERM end the run between two commits."""
    usual = {n: signal.signal(n, lambda *_: coordinator.stop()) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        terminal.progress("")
        for number, handler in usual.items():
            signal.signal(number, handler)


def _search(campaign: Campaign, request: Request, plan: Plan) -> None:
    executor: Executor = (
        cluster.Cluster(plan, request.scheduler)
        if request.scheduler
        else Pool(plan, request.jobs or setup.cores())
    )
    feed = Feed(campaign, request.programs, request.part)
    coordinator = Coordinator(plan, campaign, feed, executor, baseline.learned(campaign))
    with _stopping(coordinator):
        coordinator.run(request.seconds, _progress(campaign))


def _aimed_search(campaign: Campaign, request: Request, plan: AimedPlan) -> None:
    if not plan.change.can_be_reached:
        return
    # The flags of a watch are files of this machine, so a cluster's workers go without.
    with contextlib.nullcontext(plan) if request.scheduler else plan.watching() as watched:
        _search(campaign, request, watched)


def _conclude(campaign: Campaign, request: Request, plan: Plan, as_json: bool) -> int:
    if not isinstance(plan, AimedPlan):
        terminal.conclude(campaign, as_json)
        return campaign.exit_code()
    account = Account(plan.change, campaign.tally, watched=not request.scheduler).to_json()
    terminal.conclude(campaign, as_json, changed=account)
    return campaign.exit_code() or (0 if account["reached"] else 3)


def fuzz(flags: dict[str, Any], profile: str | None, out: Path | None, resume: bool, as_json: bool) -> int:
    if resume and out is None:
        raise BadInput("--resume needs --out, the folder of the run to go on with")
    out = out or results.default_dir()
    if resume and not (out / "campaign.json").exists():
        raise BadInput(
            f"{out}: it has no campaign.json, so there is nothing to resume; leave out --resume to begin"
        )
    state = results.read_record(out)["state"] if resume else {}
    if flags["seed"] not in (None, state.get("seed", flags["seed"])):
        raise BadInput(f"{out}: that run has the seed {state['seed']}, not {flags['seed']}")
    request = Request.of(settings.read(profile=profile), state, flags)
    if request.scheduler:
        cluster.require_dask()
    earlier = baseline.read(request.baseline, out) if request.baseline else None
    plan = _plan(request, secrets.randbelow(10**9) if request.seed is None else request.seed)
    with _writing(out, "go on with --resume: all that was saved is whole") as campaign:
        if resume:
            campaign.resume(plan.seed)
        else:
            campaign.begin(plan.seed)
        _note_request(campaign, request, plan)
        names = " and ".join(f"{tvm.name} (TVM {tvm.version})" for tvm in plan.paths)
        terminal.say(f"Fuzzing with seed {plan.seed} on {names}")
        try:
            _prepare(campaign, request, plan, earlier)
            if isinstance(plan, AimedPlan):
                _aimed_search(campaign, request, plan)
            else:
                _search(campaign, request, plan)
        except KeyboardInterrupt:
            campaign.interrupted = True
        own_passes.say_which_never_fired(plan.additions, campaign.tally)
        return _conclude(campaign, request, plan, as_json)


def merge(folders: Sequence[Path], out: Path | None, baseline_dir: Path | None, as_json: bool) -> int:
    out = out or results.default_dir()
    merging.check(folders, out)
    earlier = baseline.read(baseline_dir, out) if baseline_dir else None
    request = Request.of({}, results.read_record(folders[0])["state"], {"baseline": baseline_dir})
    plan = _plan(replace(request, changed=None), 0) if earlier else None
    with _writing(out, "merge again") as campaign:
        merging.merge(folders, campaign)
        if earlier and plan:
            with Session(plan.limits) as session:
                baseline.carry_over(session, campaign, earlier, plan.paths, plan.known, terminal.say)
        if missing := merging.missing_parts(campaign.state):
            terminal.say(f"These shards are missing: {', '.join(map(str, missing))}.")
        terminal.conclude(campaign, as_json, missing_shards=list(map(str, missing)))
    return campaign.exit_code()

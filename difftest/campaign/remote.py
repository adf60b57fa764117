"""What runs on a Dask worker. A task is passed on to a job there, so TVM never runs in Dask's own process."""

from __future__ import annotations

import os
import pickle
import socket
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection

from difftest.base.errors import BadInput, HarnessError
from difftest.campaign import builds, usage
from difftest.campaign.plan import Plan
from difftest.campaign.pool import Job, Lost, serve
from difftest.campaign.tasks import Done, Task
from difftest.campaign.usage import Usage
from difftest.runner import installs, probing
from difftest.triage.findings import Finding

_IDLE_SECONDS = 30  # A job that gets no task for this long ends, since its coordinator may have been killed.
_PIPE = 99


@dataclass(frozen=True)
class Order:
    """A plan whose installs are only named, for each machine to look up in its own home."""

    plan: Plan
    paths: Mapping[str, Sequence[str]]
    fingerprints: Mapping[str, str]

    @staticmethod
    def of(plan: Plan) -> Order:
        paths = {tvm.name: own for tvm, own in plan.paths.items()}
        return Order(replace(plan, paths={}), paths, builds.fingerprints(plan.paths))

    def local_plan(self) -> Plan:
        worker = f"a Dask worker on {socket.gethostname()}"
        try:
            where = {probing.probe(installs.find(name)): own for name, own in self.paths.items()}
        except (BadInput, HarnessError) as error:
            raise HarnessError(f"{worker}: {error}") from None
        if difference := builds.difference(self.fingerprints, builds.fingerprints(where)):
            raise HarnessError(f"{worker} does not match this machine: {difference}")
        return replace(self.plan, paths=where)


@dataclass(eq=False)
class _Resident:
    campaign: str
    job: Job
    timer: threading.Timer | None = None  # Set while it is idle.
    reported: float = 0


@dataclass(frozen=True)
class Reply:
    """`used` holds the CPU time since the last reply of the job, and its memory now."""

    answer: Done | Lost
    job: str = ""
    used: Usage = field(default_factory=Usage)


_lock = threading.Lock()
_residents: list[_Resident] = []


def _spawn(pipe: Connection) -> int:
    """Dask's process has threads, so it cannot be forked."""
    code = f"import sys; sys.path[:] = {sys.path!r}; from difftest.campaign import remote; remote.main()"
    actions = [(os.POSIX_SPAWN_DUP2, pipe.fileno(), _PIPE)] if pipe.fileno() != _PIPE else []
    os.set_inheritable(pipe.fileno(), not actions)
    return os.posix_spawn(sys.executable, [sys.executable, "-c", code], os.environ, file_actions=actions)


def main() -> None:
    os.set_inheritable(_PIPE, False)
    pipe = Connection(_PIPE)
    serve(pipe, lambda: pickle.loads(pipe.recv()).local_plan())


def _engage(campaign: str, order: bytes) -> _Resident:
    with _lock:
        for resident in _residents:
            if resident.campaign == campaign and resident.timer:
                resident.timer.cancel()
                resident.timer = None
                return resident
        _residents.append(resident := _Resident(campaign, Job(_spawn)))
    resident.job.send(order)
    return resident


def _dismiss(resident: _Resident, if_idle: bool = False) -> None:
    with _lock:
        if resident not in _residents or (if_idle and not resident.timer):
            return
        _residents.remove(resident)
    resident.job.close()


def _release(resident: _Resident) -> None:
    with _lock:
        resident.timer = threading.Timer(_IDLE_SECONDS, _dismiss, (resident, True))
        resident.timer.daemon = True
        resident.timer.start()


def run(campaign: str, order: bytes, task: bytes) -> Reply:
    """Both arguments come pickled, so that Dask does not search them."""
    resident, answer = _engage(campaign, order), None
    try:
        work: Task = pickle.loads(task)
        resident.job.send(work)
        while isinstance(answer := resident.job.receive(), Finding):
            pass  # It is in the result too.
        now = usage.measure(resident.job.pid)
        used = Usage(max(now.cpu_seconds - resident.reported, 0), now.memory_mib)
        resident.reported += used.cpu_seconds
        return Reply(answer, f"{socket.gethostname()}/{resident.job.pid}", used)
    finally:
        if isinstance(answer, Done):
            _release(resident)
        else:
            _dismiss(resident)


def end(campaign: str) -> None:
    """A busy job is only told to stop. The thread that waits for it then sees it off."""
    with _lock:
        own = [resident for resident in _residents if resident.campaign == campaign]
    for resident in own:
        resident.job.stop()
        threading.Thread(target=_dismiss, args=(resident, True), daemon=True).start()

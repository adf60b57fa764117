"""Jobs: processes that run tasks, each with workers of its own. A pool has several on this machine."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import struct
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn, Protocol

import psutil

from difftest.base.errors import BadInput, HarnessError
from difftest.base.processes import die_with_parent
from difftest.campaign.plan import Plan
from difftest.campaign.tasks import Done, Generate, Task, TaskRunner, session_for
from difftest.campaign.usage import Usage
from difftest.triage.findings import Finding

_PARTING_SECONDS = 5
_WAKING_SECONDS = 3  # A job that is silent for this long may have been stopped.
_STALL_SECONDS = 120  # For a job that stops in the middle of a message. It is then replaced.


@dataclass(frozen=True)
class Lost:
    """The job died, and nothing of its task counts."""

    reason: str


# A finding comes ahead of the result of the task that made it.
Answer = Done | Lost | Finding


class Executor(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks to keep under way."""

    def submit(self, task: Task) -> None: ...

    def collect(self, seconds: float) -> list[tuple[Task, Answer]]:
        """What has come back, after waiting at most this long. Each task ends once, as `Done` or `Lost`."""

    def elsewhere(self) -> Usage:
        """What has been used by processes that are not below this one."""

    def close(self) -> None: ...


def serve(pipe: Connection, get_plan: Callable[[], Plan]) -> NoReturn:
    """The life of a job. Whoever started it answers Ctrl-C, and ends it with SIGTERM."""
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        die_with_parent()
        plan = get_plan()
        with session_for(plan) as session:
            try:
                for tvm in plan.paths:
                    session.worker(tvm).start()
                task_runner = TaskRunner(plan, session, pipe.send)
                while True:
                    pipe.send(task_runner.run(pipe.recv()))
            finally:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
    except (HarnessError, BadInput, OSError) as error:
        _last_words(pipe, str(error))
    except Exception:
        _last_words(pipe, f"a fault in difftest itself:\n{traceback.format_exc()}")
    finally:
        os._exit(0)


def _last_words(pipe: Connection, message: str) -> None:
    """The job then reads on, so that a large task on its way cannot block the sender."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with contextlib.suppress(OSError, EOFError):
        pipe.send(HarnessError(message))
        pipe.recv_bytes()


class Job:
    """The near end of a job. `start` is given the far end of its pipe, and returns its pid."""

    def __init__(self, start: Callable[[Connection], int]) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            self.pid = start(theirs)
        self._ending: str | None = None
        self._awake_at = time.monotonic()
        # A Connection has no time limit of its own, but it is a socket.
        with socket.fromfd(self.pipe.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as same:
            for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
                same.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", _STALL_SECONDS, 0))

    def _wake(self) -> None:
        """Undo any SIGSTOP of the job or of its workers. Their work is whole, so they only have to go on."""
        self._awake_at = time.monotonic()
        with contextlib.suppress(psutil.Error):
            job = psutil.Process(self.pid)
            for process in (job, *job.children(recursive=True)):
                with contextlib.suppress(psutil.Error):  # It may end at any moment.
                    if process.status() == psutil.STATUS_STOPPED:
                        process.resume()

    def wake_if_silent(self) -> None:
        if time.monotonic() > self._awake_at + _WAKING_SECONDS:
            self._wake()

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # Its end is noticed when the pipe is next read.
            os.kill(
                self.pid, signal.SIGCONT
            )  # A large task would block on a job that was stopped while idle.
            try:
                self.pipe.send(message)
            except BlockingIOError:
                os.kill(self.pid, signal.SIGKILL)  # It has half of the message.

    def receive(self) -> Answer:
        try:
            while not self.pipe.poll(_WAKING_SECONDS):
                self._wake()
            answer: Answer | HarnessError = self.pipe.recv()
        except (EOFError, OSError):
            return Lost(f"its job ended with {self.close()}")
        if isinstance(answer, HarnessError):
            raise answer
        self._awake_at = time.monotonic()
        return answer

    def stop(self) -> None:
        if self._ending is None:
            self._wake()  # A stopped worker would not notice that its job has ended.
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)

    def close(self) -> str:
        """End it, and say how it ended."""
        if self._ending is None:
            self.stop()
            deadline = time.monotonic() + _PARTING_SECONDS
            while not (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
                if time.monotonic() > deadline:
                    os.kill(self.pid, signal.SIGKILL)
                time.sleep(0.01)
            self._ending = f"code {os.waitstatus_to_exitcode(ended[1])}"
            self.pipe.close()
        return self._ending


class Pool:
    """Jobs are forked as they are needed, and one that dies is replaced.

    A job that starts keeps a core busy for each install, so some wait until the first program has been checked.
    """

    def __init__(self, plan: Plan, jobs: int) -> None:
        self.plan, self.jobs = plan, jobs
        self.slots = max(jobs // len(plan.paths), 1)
        self._idle: list[Job] = []
        self._busy: dict[Job, Task] = {}

    def _fork(self, pipe: Connection) -> int:
        if pid := os.fork():
            return pid
        serve(pipe, lambda: self.plan)

    def submit(self, task: Task) -> None:
        job = self._idle.pop() if self._idle else Job(self._fork)
        self._busy[job] = task
        job.send(task)

    def collect(self, seconds: float) -> list[tuple[Task, Answer]]:
        for job in self._busy:
            job.wake_if_silent()
        ready, answers = wait([job.pipe for job in self._busy], seconds), []
        for job in [job for job in self._busy if job.pipe in ready]:
            answer = job.receive()
            answers.append((self._busy[job], answer))
            if not isinstance(self._busy[job], Generate):
                self.slots = self.jobs
            if not isinstance(answer, Finding):
                del self._busy[job]
                if isinstance(answer, Done):
                    self._idle.append(job)
        return answers

    def elsewhere(self) -> Usage:
        return Usage()

    def close(self) -> None:
        jobs, self._idle, self._busy = [*self._idle, *self._busy], [], {}
        for job in jobs:
            job.stop()
        for job in jobs:
            job.close()

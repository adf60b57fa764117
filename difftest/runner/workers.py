"""The harness's end of a worker: starts it, sends requests, and survives whatever TVM does in it."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, TypeVar

import difftest.worker
from difftest.base.errors import HarnessError
from difftest.ir.outcome import Outcome
from difftest.ir.stages import Stage
from difftest.runner import tools
from difftest.runner.installs import FINDING_TVM, Install
from difftest.worker.messages import Done, Request, StageBegan
from difftest.worker.protocol import Channel, Journal

# Without the first, every Relay build tries to download tuning logs.
ENVIRONMENT = {
    "TOPHUB_LOCATION": "NONE",
    "TVM_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}

Note = TypeVar("Note")

_START_SECONDS = 300
_WATCH_SECONDS = 0.25
_REQUESTS_PER_CHILD = 240  # TVM leaks, and a wild write should not outlive many cases.


@dataclass(frozen=True)
class Limits:
    """seconds: for any one stage. memory: address space beyond what importing TVM takes."""

    seconds: float = 30
    memory: int = 4 * 2**30


@dataclass(frozen=True)
class Reply:
    """The notes that came back. `ending` is set if the request stopped short."""

    notes: list[object]
    ending: Outcome | None

    def find(self, kind: type[Note]) -> Note | None:
        """The last note of this kind."""
        return next((note for note in reversed(self.notes) if isinstance(note, kind)), None)

    def the(self, kind: type[Note]) -> Note:
        """A note that every whole answer to the request has."""
        note = self.find(kind)
        assert note is not None, self.ending
        return note


def _appended() -> IO[bytes]:
    """A file that every process writes at the end of, so that truncating it starts it afresh."""
    file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
    fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
    return file


class Worker:
    """One server process, and at most one child of it."""

    def __init__(self, install: Install, limits: Limits) -> None:
        self.install, self.limits = install, limits
        self.child_pid = 0
        self._server: subprocess.Popen[bytes] | None = None
        self._child: Channel | None = None
        self._served = 0
        self._frameworks: dict[str, bool] = {}  # Those asked for, and whether the server has loaded each.

    def start(self) -> None:
        """Begin importing TVM, without waiting for it."""
        if self._server is not None:
            return
        self._scratch = Path(tempfile.mkdtemp(prefix="difftest-"))
        self._log, self._journal = _appended(), Journal(_appended())
        ours, theirs = socket.socketpair()
        shared = theirs.fileno(), self._journal.file.fileno()
        env = {name: value for name, value in os.environ.items() if name not in FINDING_TVM}
        env |= {**self.install.env, **ENVIRONMENT, "TMPDIR": str(self._scratch), "PYTHONHASHSEED": "0"}
        env = tools.with_tools(env)
        boot = Path(difftest.worker.__file__).with_name("boot.py")
        self._control, self._ready = Channel(ours), False
        self._frameworks = dict.fromkeys(self._frameworks, False)
        with theirs:
            try:
                self._server = subprocess.Popen(
                    [self.install.python, boot, *map(str, shared), self._scratch],
                    pass_fds=shared,
                    env=env,
                    cwd=self._scratch,
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    start_new_session=True,
                )
            except OSError as error:
                self._release()
                raise HarnessError(f"cannot start {self.install.python}: {error.strerror}") from None

    def _await_server(self) -> None:
        self.start()
        if self._ready:
            return
        try:
            problem = self._control.receive(_START_SECONDS).problem
        except (EOFError, TimeoutError):
            problem = self.output() or "the process ended or hung"
        if problem:
            self.close()
            raise HarnessError(f"{self.install.python} cannot import TVM: {problem}")
        self._ready = True

    def will_need(self, framework: str) -> None:
        """Have the server load it, so that each child need not."""
        if framework not in self._frameworks:
            self._frameworks[framework] = False
            self.retire()

    def _load_frameworks(self) -> None:
        for framework, is_loaded in self._frameworks.items():
            if not is_loaded:
                self._control.socket.sendall(b"warm" + framework.encode())
                self._control.receive(_START_SECONDS)
                self._frameworks[framework] = True

    def _fork(self) -> Channel:
        for _ in range(2):
            self._await_server()
            ours, theirs = socket.socketpair()
            try:
                with theirs:
                    self._load_frameworks()
                    socket.send_fds(self._control.socket, [b"fork%d" % self.limits.memory], [theirs.fileno()])
                self.child_pid, self._served = self._control.receive(_START_SECONDS).pid, 0
                return Channel(ours)
            except (OSError, EOFError):
                ours.close()
                self.close()
        raise HarnessError(f"the worker of {self.install.name} keeps dying")

    def retire(self) -> int | None:
        """End the child, so that the next request gets a fresh one. Returns its exit code."""
        if self._child is None:
            return None
        child, self._child, self.child_pid = self._child, None, 0
        try:
            self._control.socket.sendall(b"reap")
            return int(self._control.receive(_START_SECONDS).code)
        except (OSError, EOFError):
            return -signal.SIGKILL  # The server is gone too; the next fork replaces it.
        finally:
            child.socket.close()

    def request(self, request: Request, patience: float = 1) -> Reply:
        if self._served >= _REQUESTS_PER_CHILD:
            self.retire()
        self._child = child = self._child or self._fork()
        self._served += 1
        self._log.truncate(0)
        self._journal.file.truncate(0)
        seconds, ending, stopped = self.limits.seconds * patience, None, None
        try:
            child.socket.settimeout(seconds)
            child.send(request)
            ending = self._await_answer(child, seconds).ending
        except TimeoutError:
            self.retire()
            stopped = Outcome("timeout", message=f"no answer within {seconds:g} s")
        except (EOFError, ConnectionError):
            code = self.retire() or 0
            how = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            stopped = Outcome("crash", message=f"{how}\n{self.output()}".strip())
        notes = self._journal.read()
        if stopped:
            last = Reply(notes, None).find(StageBegan)
            ending = replace(stopped, stage=last.name if last else Stage.START.value)
        return Reply(notes, ending)

    def _await_answer(self, child: Channel, seconds: float) -> Done:
        """The time limit starts again whenever the journal has grown."""
        size, since = 0, time.monotonic()
        while True:
            try:
                done: Done = child.receive(min(seconds, _WATCH_SECONDS))
                return done
            except TimeoutError:
                if self._journal.size() != size:
                    size, since = self._journal.size(), time.monotonic()
                elif time.monotonic() - since >= seconds:
                    raise

    def output(self, most: int = 4000) -> str:
        """The end of what TVM printed during the last request."""
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), most, max(size - most, 0)).decode(errors="replace").strip()

    def close(self) -> None:
        if self._server is None:
            return
        server, self._server = self._server, None
        if self._child is not None:
            self._child.socket.close()
        self._child, self.child_pid = None, 0
        # A server that is ready ends its child when the socket closes, so that its CPU time is counted.
        self._control.socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(2 if self._ready else 0)
        server.kill()
        server.wait()
        self._release()

    def _release(self) -> None:
        self._control.socket.close()
        self._log.close()
        self._journal.file.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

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
from typing import IO, Any, TypeVar

import difftest.worker
from difftest.base.errors import HarnessError
from difftest.ir.outcome import Outcome
from difftest.ir.stages import Stage
from difftest.runner import tools
from difftest.runner.installs import FINDING_TVM, Install
from difftest.worker.messages import Done, Request, StageBegan
from difftest.worker.protocol import Channel, Journal

ENVIRONMENT = {
    "TOPHUB_LOCATION": "NONE",  # Otherwise every Relay build tries to download tuning logs.
    "ORT_DISABLE_TELEMETRY": "1",  # A user's script may import onnxruntime.
    "TVM_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}

Note = TypeVar("Note")

_START_SECONDS = 300
_STARTS = 3  # Of a server that is killed before its child is ready.
_WATCH_SECONDS = 0.25
# TVM never ends a process with these, so they come from outside.
_KILLS = (signal.SIGKILL.name, signal.SIGTERM.name)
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


def _how_it_ended(code: int) -> str:
    return signal.Signals(-code).name if code < 0 else f"exit code {code}"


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

    def _wake(self) -> None:
        """Undo any SIGSTOP of the server or of the child's group. A process that is running takes no notice."""
        if self._server is not None:
            self._server.send_signal(signal.SIGCONT)
        if self.child_pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child_pid, signal.SIGCONT)

    def _hear_from_server(self) -> Any:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            try:
                return self._control.receive(_WATCH_SECONDS)
            except TimeoutError:
                if time.monotonic() > deadline:
                    raise
                self._wake()

    def _await_server(self) -> None:
        """Raises EOFError if it was killed from outside."""
        self.start()
        if self._ready:
            return
        assert self._server is not None
        try:
            problem = self._hear_from_server().problem
        except TimeoutError:
            problem = self.output() or "the process hung"
        except EOFError:
            if _how_it_ended(self._server.wait()) in _KILLS:
                raise
            problem = self.output() or "the process ended"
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
                self._hear_from_server()
                self._frameworks[framework] = True

    def _fork(self) -> Channel:
        for _ in range(_STARTS):
            ours, theirs = socket.socketpair()
            try:
                with theirs:
                    self._await_server()
                    self._load_frameworks()
                    socket.send_fds(self._control.socket, [b"fork%d" % self.limits.memory], [theirs.fileno()])
                self.child_pid, self._served = self._hear_from_server().pid, 0
                return Channel(ours)
            except (OSError, EOFError):
                ours.close()
                self.close()
            except HarnessError:
                ours.close()
                raise
        raise HarnessError(f"the worker of {self.install.name} keeps dying")

    def retire(self) -> int | None:
        """End the child, so that the next request gets a fresh one. Returns its exit code."""
        if self._child is None:
            return None
        child, self._child, self.child_pid = self._child, None, 0
        try:
            self._control.socket.sendall(b"reap")
            return int(self._hear_from_server().code)
        except (OSError, EOFError):
            return -signal.SIGKILL  # The server is gone too; the next fork replaces it.
        finally:
            child.socket.close()

    def request(self, request: Request, patience: float = 1) -> Reply:
        """A child that was killed from outside has said nothing about TVM, so another gets a second try."""
        reply = self._ask(request, patience)
        if reply.ending and reply.ending.status == "crash" and reply.ending.message.startswith(_KILLS):
            return self._ask(request, patience)
        return reply

    def _ask(self, request: Request, patience: float) -> Reply:
        if self._served >= _REQUESTS_PER_CHILD:
            self.retire()
        self._child = child = self._child or self._fork()
        self._served += 1
        self._log.truncate(0)
        self._journal.file.truncate(0)
        seconds, ending, stopped = self.limits.seconds * patience, None, None
        try:
            self._wake()  # A large request would block on a child that was stopped while idle.
            child.socket.settimeout(seconds)
            child.send(request)
            ending = self._await_answer(child, seconds).ending
        except TimeoutError:
            self.retire()
            stopped = Outcome("timeout", message=f"no answer within {seconds:g} s")
        except (EOFError, ConnectionError):
            how = _how_it_ended(self.retire() or 0)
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
                self._wake()

    def output(self, most: int = 4000) -> str:
        """The end of what TVM printed during the last request."""
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), most, max(size - most, 0)).decode(errors="replace").strip()

    def close(self) -> None:
        if self._server is None:
            return
        self._wake()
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

"""Runs a framework's code in a process of its own. On odd operands, onnxruntime and torch crash too."""

from __future__ import annotations

import faulthandler
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from difftest.base.errors import BadInput, Undefined
from difftest.base.processes import wake_when_parent_dies

T = TypeVar("T")
_MOST_SECONDS = 300


def _serve(connection: Connection) -> None:
    """Until the parent closes the connection, as it does by dying."""
    # A worker ends when its socket closes, and a lock when its file does, so no copy of either may stay open here.
    os.closerange(3, connection.fileno())
    os.closerange(connection.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    wake_when_parent_dies()
    faulthandler.disable()
    while True:
        function, args = connection.recv()
        try:
            connection.send((function(*args), None))
        except (BadInput, MemoryError) as error:
            connection.send((None, error))
        except Exception as error:  # Each framework has dozens of ways to refuse a call.
            said = " ".join(str(error).split())
            connection.send((None, Undefined(f"its framework refuses it: {said[:300]}")))


class _Child:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        self.parent, self.pid = os.getpid(), os.fork()
        if self.pid == 0:
            try:
                _serve(theirs)
            finally:
                os._exit(0)
        theirs.close()

    def end(self) -> None:
        self.connection.close()
        if self.parent == os.getpid():  # A job has only a copy of the coordinator's handle.
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)


# By the module of the functions that each runs, which it has from its parent, framework and all.
_children: dict[str, _Child] = {}
_lock = threading.Lock()


def _ask(child: _Child, function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, Exception | None]:
    """The child is continued now and then, in case it was stopped from outside."""
    os.kill(child.pid, signal.SIGCONT)
    child.connection.send((function, args))
    for _ in range(_MOST_SECONDS):
        if child.connection.poll(1):
            answer: tuple[Any, Exception | None] = child.connection.recv()
            return answer
        os.kill(child.pid, signal.SIGCONT)
    raise EOFError


def call(function: Callable[..., T], *args: Any) -> T:
    """Raises Undefined if the framework refuses the call, crashes or hangs."""
    home = function.__module__
    with _lock:
        for _ in range(2):  # The first child may have been killed from outside, or harmed by an earlier call.
            child = _children.pop(home, None)
            if child is None or child.parent != os.getpid():
                child = _Child()
            try:
                result, error = _ask(child, function, args)
            except (EOFError, OSError):
                child.end()
                continue
            except BaseException:
                child.end()  # Its answer would be taken for that of the next call.
                raise
            _children[home] = child
            if error:
                raise error
            value: T = result
            return value
    raise Undefined("its framework crashes or hangs on it")


def close() -> None:
    """A descendant's CPU time is known only once it has ended."""
    while _children:
        _children.popitem()[1].end()

"""The long-lived part of a worker: it imports TVM, then forks a child whenever one is needed."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import resource
import shutil
import signal
import socket
import traceback
from collections.abc import Callable

from difftest.base.processes import die_with_parent, wake_when_parent_dies
from difftest.worker.messages import Forked, Ready, Reaped
from difftest.worker.protocol import Channel, Journal


def _limit_memory(extra_bytes: int) -> None:
    """Cap the address space at what the imports have taken, plus `extra_bytes`."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError, ValueError), open("/proc/self/statm") as sizes:
        cap = int(sizes.read().split()[0]) * resource.getpagesize() + extra_bytes
        # Only the soft limit, so that a sanitizer can be let off it.
        resource.setrlimit(resource.RLIMIT_AS, (cap, resource.getrlimit(resource.RLIMIT_AS)[1]))


def _child(descriptor: int, journal: int, memory: int, serve: Callable[[Channel, Journal], None]) -> None:
    try:
        os.setpgid(0, 0)
        die_with_parent()
        _limit_memory(memory)
        gc.set_threshold(100_000)  # Parsing makes many small objects, and a child is short-lived.
        gc.enable()
        os.set_inheritable(descriptor, False)
        os.set_inheritable(journal, False)
        serve(Channel(socket.socket(fileno=descriptor)), Journal(os.fdopen(journal, "ab")))
    except EOFError:
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _reap(pid: int) -> int:
    """End the child and whatever it started, and return its exit code."""
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def main(descriptor: int, journal: int, scratch: str) -> None:
    """Serve until the harness closes the socket, as it does by dying."""
    wake_when_parent_dies()
    control = socket.socket(fileno=descriptor)
    channel, child, forks = Channel(control), 0, 0
    gc.disable()  # The imports make little garbage, and collecting would take a tenth of their time.
    try:
        try:
            serve = importlib.import_module("difftest.worker.requests").serve
        except BaseException as error:
            channel.send(Ready(problem=f"{type(error).__name__}: {error}"))
            return
        gc.freeze()  # The collector would otherwise touch, and so copy, every page in every child.
        channel.send(Ready())
        while True:
            command, descriptors, _, _ = socket.recv_fds(control, 64, 1)
            if command.startswith(b"fork"):
                forks += 1
                if forks == 2:  # Many commands need only one child.
                    importlib.import_module("difftest.worker.warming").warm_compiler()
                    gc.freeze()
                child = os.fork()
                if child == 0:
                    control.close()
                    _child(descriptors[0], journal, int(command[4:]), serve)
                os.close(descriptors[0])
                channel.send(Forked(child))
            elif command.startswith(b"warm"):
                importlib.import_module("difftest.worker.frontends").warm(command[4:].decode())
                gc.freeze()
                channel.send(Ready())
            elif command == b"reap":
                code, child = _reap(child), 0
                channel.send(Reaped(code))
            else:
                return
    except ConnectionError:
        pass
    finally:
        if child:
            _reap(child)
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

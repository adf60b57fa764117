"""Runs a command of difftest's in the test's own process, on workers that have TVM imported already.

Starting Python twice and importing TVM takes most of the time of a short command.
"""

import io
import signal
import subprocess
import sys

import pytest

from difftest.cli.main import main
from difftest.runner.dispatch import Dispatcher
from difftest.runner.workers import Worker


class WarmWorkers:
    """Each command still gets fresh children. Only the server that forks them is kept."""

    def __init__(self):
        self._workers = {}

    def close(self):
        for worker in self._workers.values():
            worker.close()

    def _retire(self):
        for worker in self._workers.values():
            worker.retire()

    def _worker(self, dispatcher, tvm):
        key = tvm.install.python, repr(tvm.install.env)
        if key not in self._workers:
            self._workers[key] = Worker(tvm.install, dispatcher.limits)
        self._workers[key].limits = dispatcher.limits
        return self._workers[key]

    def run(self, args, folder, env):
        stdout, stderr, on_term = io.StringIO(), io.StringIO(), signal.getsignal(signal.SIGTERM)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            for name, value in env.items():
                patch.setenv(name, value)
            patch.setattr(sys, "argv", ["difftest", *args])
            patch.setattr(Dispatcher, "worker", lambda dispatcher, tvm: self._worker(dispatcher, tvm))
            patch.setattr(sys, "stdout", stdout)
            patch.setattr(sys, "stderr", stderr)
            with pytest.raises(SystemExit) as leaving:
                main()
        signal.signal(signal.SIGTERM, on_term)
        self._retire()
        return subprocess.CompletedProcess(
            args, leaving.value.code or 0, stdout.getvalue(), stderr.getvalue()
        )

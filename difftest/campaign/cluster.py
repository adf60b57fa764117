"""Runs a campaign's tasks on a Dask cluster. Only this machine writes to the campaign's folder."""

from __future__ import annotations

import contextlib
import logging
import pickle
import queue
import secrets
import time
from itertools import count
from typing import Any

from difftest.base.errors import BadInput, HarnessError
from difftest.campaign import remote
from difftest.campaign.plan import Plan
from difftest.campaign.pool import Answer, Lost
from difftest.campaign.tasks import Task
from difftest.campaign.usage import Usage

_PATIENCE_SECONDS = 600  # For a cluster with no worker.
_CENSUS_SECONDS = 2
_MEMORY_SECONDS = 60  # A job that has not answered for this long no longer counts.


def require_dask() -> Any:
    try:
        import distributed
    except ImportError:
        raise BadInput(
            "--scheduler needs Dask: install it with `pip install distributed` (the extra difftest[dask])"
        ) from None
    return distributed


class Cluster:
    """An `Executor`. Dask runs a lost worker's task again, and its one result is taken once."""

    def __init__(self, plan: Plan, address: str) -> None:
        self._dask, self._address = require_dask(), address
        try:
            self._client = self._dask.Client(address, set_as_default=False)
        except (ValueError, TypeError) as error:
            raise BadInput(f"--scheduler {address}: {error}") from None
        except Exception as error:
            raise HarnessError(f"cannot reach the Dask scheduler at {address}: {error}") from None
        self._name = f"difftest-{secrets.token_hex(6)}"
        # As a task and not as scattered data, since Dask can then make it again when its workers are lost.
        self._order = self._client.submit(bytes, pickle.dumps(remote.Order.of(plan)), key=self._name)
        self._numbers = count()
        self._futures: dict[Any, Task] = {}
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._cpu_seconds, self._memory = 0.0, dict[str, tuple[float, float]]()
        self._counted = self._manned = time.monotonic()
        self.slots = 1
        self._census()

    def _census(self) -> None:
        """Workers come and go. With none, one task waits for the first."""
        self._counted = time.monotonic()
        try:
            threads = sum(self._client.nthreads().values()) if self._client.status == "running" else None
        except Exception:
            threads = None
        if threads is None:
            raise HarnessError(f"the Dask scheduler at {self._address} is gone; go on with --resume")
        self.slots = max(threads, 1)
        if threads:
            self._manned = self._counted
        elif self._counted > self._manned + _PATIENCE_SECONDS:
            raise HarnessError(
                f"the Dask scheduler at {self._address} has had no worker for {_PATIENCE_SECONDS} s"
            )

    def submit(self, task: Task) -> None:
        key = f"{self._name}-{next(self._numbers)}"
        try:
            future = self._client.submit(remote.run, self._name, self._order, pickle.dumps(task), key=key)
        except Exception as error:
            raise HarnessError(f"the Dask scheduler at {self._address} takes no task: {error}") from None
        self._futures[future] = task
        future.add_done_callback(self._finished.put)

    def collect(self, seconds: float) -> list[tuple[Task, Answer]]:
        if time.monotonic() > self._counted + _CENSUS_SECONDS:
            self._census()
        finished = []
        with contextlib.suppress(queue.Empty):
            finished.append(self._finished.get(timeout=seconds))
            while True:
                finished.append(self._finished.get_nowait())
        answers = [(future, self._answer(future)) for future in finished]
        return [(self._futures.pop(future), answer) for future, answer in answers if answer]

    def _answer(self, future: Any) -> Answer | None:
        """None if the worker was lost between finishing and handing over, so that Dask is at it again."""
        try:
            reply: remote.Reply = future.result(timeout=_MEMORY_SECONDS)
        except HarnessError:
            raise
        except TimeoutError:
            future.add_done_callback(self._finished.put)
            return None
        except ImportError as error:
            raise HarnessError(f"a Dask worker cannot import difftest: {error}") from None
        except Exception as error:
            self._census()
            return Lost(f"Dask said {type(error).__name__}: {error}")
        self._cpu_seconds += reply.used.cpu_seconds
        self._memory[reply.job] = time.monotonic(), reply.used.memory_mib
        return reply.answer

    def elsewhere(self) -> Usage:
        recent = time.monotonic() - _MEMORY_SECONDS
        self._memory = {job: entry for job, entry in self._memory.items() if entry[0] > recent}
        return Usage(self._cpu_seconds, sum(size for _, size in self._memory.values()))

    def close(self) -> None:
        """Jobs that cannot be reached end by themselves."""
        with contextlib.suppress(Exception):
            if self._client.status == "running":
                self._client.cancel(list(self._futures))
                self._client.run(remote.end, self._name, on_error="ignore")
        # Dask logs a traceback if it was trying to reconnect.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        with contextlib.suppress(Exception):
            self._client.close(timeout=5)

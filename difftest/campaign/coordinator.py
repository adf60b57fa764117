"""Runs the jobs of a fuzzing run: hands out batches, skips repeated programs, and saves results."""

from __future__ import annotations

import math
import multiprocessing
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from difftest.campaign.jobs import Plan, run_job
from difftest.campaign.results import Results
from difftest.ir.errors import HarnessError

_GRACE_SECONDS = 30  # For a reduction that is under way when time runs out.
_BARREN_BATCHES = 200  # In a row with no new program: the ops chosen allow no more.
_SAVE_SECONDS = 2
_RESTARTS = 3


@dataclass
class _Slot:
    process: BaseProcess
    batch: int | None = None
    offer: list[str] | None = None
    todo: list[int] = field(default_factory=list)
    told: int = 0  # How many findings it has heard of.


class Coordinator:
    """Offers are answered in the order of their batches, so the programs do not depend on the number of jobs."""

    def __init__(self, plan: Plan, results: Results, seconds: float | None, programs: int | None) -> None:
        self.plan, self.results = plan, results
        self.deadline = time.monotonic() + seconds if seconds is not None else math.inf
        self.room = math.inf if programs is None else programs - results.tally.totals["programs"]
        self.slots: dict[Connection, _Slot] = {}
        state = results.state
        # `open` maps each batch that was begun but not finished to the positions already checked.
        state |= {"seed": plan.seed, "next": state.get("next", 0), "open": state.get("open", {})}
        self.backlog = sorted(map(int, state["open"]))
        self.seen: set[str] = set()
        self.barren = self.restarts = 0

    def run(self, jobs: int, tick: Callable[[], None] = lambda: None) -> None:
        saved = 0.0
        try:
            for _ in range(jobs):
                self._start()
            while self.slots and time.monotonic() < self.deadline + _GRACE_SECONDS:
                for pipe in wait(list(self.slots), timeout=0.25):
                    self._serve(pipe)  # type: ignore[arg-type]
                self._answer_offers()
                tick()
                if time.monotonic() > saved + _SAVE_SECONDS:
                    self.results.save()
                    saved = time.monotonic()
        except KeyboardInterrupt:
            self.results.interrupted = True
        finally:
            for slot in self.slots.values():
                slot.process.terminate()
            for slot in self.slots.values():
                slot.process.join(5)
                slot.process.kill()

    def _start(self) -> None:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        process = context.Process(target=run_job, args=(self.plan, theirs), daemon=True)
        process.start()
        theirs.close()
        self.slots[ours] = _Slot(process)

    def _reply(self, pipe: Connection, answer: Any) -> None:
        slot, findings = self.slots[pipe], list(self.results.findings.values())
        try:
            pipe.send((answer, findings[slot.told :]))
        except OSError:
            return  # Its end is noticed when the pipe is next read.
        slot.told = len(findings)

    def _serve(self, pipe: Connection) -> None:
        slot, state = self.slots[pipe], self.results.state
        try:
            kind, content = pipe.recv()
        except (EOFError, OSError):
            return self._ended(pipe)
        in_time = time.monotonic() < self.deadline
        match kind:
            case "ready":
                slot.batch = (
                    self._next_batch()
                    if in_time and self.room > 0 and self.barren < _BARREN_BATCHES
                    else None
                )
                slot.todo = [-1] * (slot.batch is not None)  # Until its offer is answered.
                self._reply(pipe, slot.batch)
            case "offer":
                slot.offer = content[1]
            case "done":
                index, position, counts = content
                self.results.tally.add(counts)
                slot.todo.remove(position)
                state["open"][str(index)].append(position)
                self._close_if_done(slot)
                self._reply(pipe, in_time)
            case "event":
                self.results.record(content)
            case "error":
                self.results.keep("harness_errors", *content)
            case "fatal":
                raise HarnessError(content)

    def _next_batch(self) -> int:
        state = self.results.state
        if self.backlog:
            return self.backlog.pop(0)
        state["next"] += 1
        state["open"][str(state["next"] - 1)] = []
        return int(state["next"] - 1)

    def _close_if_done(self, slot: _Slot) -> None:
        if not slot.todo and self.room > 0:
            del self.results.state["open"][str(slot.batch)]

    def _answer_offers(self) -> None:
        waiting = sorted(
            (item for item in self.slots.items() if item[1].todo == [-1]), key=lambda item: item[1].batch or 0
        )
        for pipe, slot in waiting:
            if slot.offer is None:
                return
            slot.todo, checked = [], self.results.state["open"][str(slot.batch)]
            for position, program in enumerate(slot.offer):
                if program not in self.seen and position not in checked and self.room > 0:
                    slot.todo.append(position)
                    self.seen.add(program)
                    self.room -= 1
            self.barren, slot.offer = 0 if slot.todo else self.barren + 1, None
            self._close_if_done(slot)
            self._reply(pipe, slot.todo)

    def _ended(self, pipe: Connection) -> None:
        slot = self.slots.pop(pipe)
        slot.process.join()
        pipe.close()
        if slot.process.exitcode:
            self.restarts += 1
            if self.restarts > _RESTARTS:
                raise HarnessError(f"jobs keep dying; the last one ended with code {slot.process.exitcode}")
            self.room += sum(position >= 0 for position in slot.todo)
            self._start()

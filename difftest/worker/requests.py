"""The life of a worker's child: it takes requests, and notes what comes of each."""

from __future__ import annotations

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from difftest.ir.stages import Stage
from difftest.worker import (
    checking,
    failures,
    measuring,
    messages,
    modules,
    oplist,
    probe,
    reading,
    recording,
    warming,
)
from difftest.worker.protocol import Channel, Journal
from difftest.worker.stages import current, stage


def _run_script(request: messages.RunScript) -> Iterator[object]:
    """Run a repro script as `python` would."""
    stage(Stage.SCRIPT)
    try:
        modules.execute(request.code, "__main__")
    except SystemExit as leaving:
        if leaving.code:
            raise AssertionError(leaving.code) from None
    yield from ()


def _run_model(request: messages.RunModel) -> Iterator[object]:
    stage(Stage.REFERENCE)
    model = modules.execute(request.code)["model"]
    yield messages.ModelResults(model.inputs, model.reference("float64"), model.reference("float32"))


_HANDLERS: dict[type, Callable[[Any], Iterator[object]]] = {
    messages.Check: checking.check,
    messages.Measure: measuring.measure,
    messages.RunScript: _run_script,
    messages.Probe: probe.probe,
    messages.Read: reading.read,
    messages.Record: recording.record,
    messages.RunModel: _run_model,
    messages.Export: oplist.serve_export,
    messages.Import: oplist.serve_import,
}


warming.warm_parser()


def serve(channel: Channel, journal: Journal) -> None:
    current.note = journal.note
    root = tempfile.gettempdir()
    while True:
        request = channel.receive()
        tempfile.tempdir = scratch = tempfile.mkdtemp(dir=root)
        ending = None
        try:
            for note in _HANDLERS[type(request)](request):
                journal.note(note)
        except Exception as error:
            ending = failures.outcome_of(error)
        current.builds = None
        sys.stdout.flush()
        shutil.rmtree(scratch, ignore_errors=True)
        channel.send(messages.Done(ending))

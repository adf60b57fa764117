"""Carries `worker.messages` between the harness and a worker: one JSON object a line, over a socket of their own.

The harness talks to a *server*, which imports TVM once and then only forks. It sends `fork` with a
new socket, and the child answers requests on that one. `warm` has it load a framework. `reap` ends the child and tells how it ended.

The child notes each stage in the journal before starting it, and results as they come, so that both
outlive a crash. Then it answers `Done`.
"""

from __future__ import annotations

import base64
import json
import os
import socket
import time
from dataclasses import is_dataclass
from typing import IO, Any

import numpy as np

from difftest.ir import description
from difftest.ir.dtypes import name_of, numpy_dtype
from difftest.worker import messages

# Only these classes are ever made from what the other side sends.
_CLASSES = {
    name: kind
    for module in (messages, description)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and is_dataclass(kind)
}


def _encode(value: Any) -> dict[str, Any]:
    if is_dataclass(value):
        return {"__class__": type(value).__name__, **vars(value)}
    return {
        "__array__": base64.b64encode(value.tobytes()).decode(),
        "dtype": name_of(value.dtype),
        "shape": value.shape,
    }


def _decode(fields: dict[str, Any]) -> Any:
    if "__array__" in fields:
        raw = bytearray(base64.b64decode(fields["__array__"]))
        return np.frombuffer(raw, numpy_dtype(fields["dtype"])).reshape(fields["shape"])
    if "__class__" in fields:
        return _CLASSES[fields.pop("__class__")](**fields)
    return fields


_ENCODER, _DECODER = json.JSONEncoder(default=_encode), json.JSONDecoder(object_hook=_decode)


def _line(message: object) -> bytes:
    return _ENCODER.encode(message).encode() + b"\n"


class Journal:
    """The messages of one request. It is a file, opened to append, since a socket would wake the harness for each."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def note(self, message: object) -> None:
        self.file.write(_line(message))
        self.file.flush()

    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def read(self) -> list[Any]:
        """A last line that a crash cut short is dropped."""
        self.file.seek(0)
        lines = self.file.read().decode().split("\n")[:-1]
        return [_DECODER.decode(line) for line in lines]


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._buffer = bytearray()

    def send(self, message: object) -> None:
        self.socket.sendall(_line(message))

    def receive(self, timeout: float | None = None) -> Any:
        """Raises EOFError if the other side is gone, and TimeoutError if it says nothing in time."""
        deadline = None if timeout is None else time.monotonic() + timeout
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            self.socket.settimeout(None if deadline is None else max(deadline - time.monotonic(), 1e-3))
            try:
                chunk = self.socket.recv(1 << 16)
            except ConnectionError:
                chunk = b""
            if not chunk:
                raise EOFError
            self._buffer += chunk
        message = _DECODER.decode(self._buffer[:end].decode())
        del self._buffer[: end + 1]
        return message

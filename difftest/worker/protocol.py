"""Messages between the harness and a worker: one JSON object a line, over a socket of their own.

The harness talks to a *server*, which imports TVM once and then only forks. It sends `fork` with a
new socket, and the child answers requests on that one. `reap` ends the child and tells how it ended.

A request has a `kind`. The child notes each `stage` in the journal before starting it, and results
as they come, so that both outlive a crash. Then it answers `done`.
"""

from __future__ import annotations

import base64
import json
import os
import socket
import time
from typing import IO, Any

import numpy as np

from difftest.ir.dtypes import name_of, numpy_dtype

Message = dict[str, Any]


def _encode(array: Any) -> Message:
    return {
        "__array__": base64.b64encode(array.tobytes()).decode(),
        "dtype": name_of(array.dtype),
        "shape": array.shape,
    }


def _decode(message: Message) -> Any:
    if "__array__" not in message:
        return message
    return np.frombuffer(
        bytearray(base64.b64decode(message["__array__"])), numpy_dtype(message["dtype"])
    ).reshape(message["shape"])


_ENCODER, _DECODER = json.JSONEncoder(default=_encode), json.JSONDecoder(object_hook=_decode)


def _line(message: Message) -> bytes:
    return _ENCODER.encode(message).encode() + b"\n"


class Journal:
    """The messages of one request. It is a file, opened to append, since a socket would wake the harness for each."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def note(self, **message: Any) -> None:
        self.file.write(_line(message))
        self.file.flush()

    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def read(self) -> list[Message]:
        """A last line that a crash cut short is dropped."""
        self.file.seek(0)
        lines = self.file.read().decode().split("\n")[:-1]
        return [_DECODER.decode(line) for line in lines]


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._buffer = bytearray()

    def send(self, **message: Any) -> None:
        self.socket.sendall(_line(message))

    def receive(self, timeout: float | None = None) -> Message:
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
        message: Message = _DECODER.decode(self._buffer[:end].decode())
        del self._buffer[: end + 1]
        return message

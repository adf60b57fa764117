"""Messages between the harness and a worker: one JSON object a line, over a socket of their own.

The harness talks to a *server*, which imports TVM once and then only forks. It sends `fork` with a
new socket, and the child answers requests on that one. `reap` ends the child and tells how it ended.

A request has a `kind`. The child announces each `stage` before starting it, sends results as they
come, and ends with `done`.
"""

from __future__ import annotations

import base64
import json
import socket
import time
from typing import Any

import numpy as np

from difftest.ir.dtypes import numpy_dtype

Message = dict[str, Any]


def _encode(array: Any) -> Message:
    return {
        "__array__": base64.b64encode(array.tobytes()).decode(),
        "dtype": array.dtype.name,
        "shape": array.shape,
    }


def _decode(message: Message) -> Any:
    if "__array__" not in message:
        return message
    return np.frombuffer(
        bytearray(base64.b64decode(message["__array__"])), numpy_dtype(message["dtype"])
    ).reshape(message["shape"])


_ENCODER, _DECODER = json.JSONEncoder(default=_encode), json.JSONDecoder(object_hook=_decode)


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._buffer = bytearray()

    def send(self, **message: Any) -> None:
        self.socket.sendall(_ENCODER.encode(message).encode() + b"\n")

    def receive(self, timeout: float | None = None) -> Message:
        """Raises EOFError if the other side is gone, and TimeoutError if it says nothing in time."""
        deadline = None if timeout is None else time.monotonic() + timeout
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            self.socket.settimeout(None if deadline is None else max(deadline - time.monotonic(), 1e-3))
            try:
                chunk = self.socket.recv(1 << 20)
            except ConnectionError:
                chunk = b""
            if not chunk:
                raise EOFError
            self._buffer += chunk
        message: Message = _DECODER.decode(self._buffer[:end].decode())
        del self._buffer[: end + 1]
        return message

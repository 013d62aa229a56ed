"""Messages between the worker and its parent: a header in JSON, then an `.npy` file for each array."""

import io
import json
import socket
from typing import Any

import numpy as np

Message = dict[str, Any]  # has a "kind"


class Channel:
    """One end of a socket pair. The standard streams will not do, since CARLA's client prints to them."""

    def __init__(self, end: socket.socket) -> None:
        self.end = end

    def send(self, kind: str, **fields: Any) -> None:
        arrays = {name: _as_npy(value) for name, value in fields.items() if isinstance(value, np.ndarray)}
        plain = {name: value for name, value in fields.items() if name not in arrays}
        sizes = {name: len(content) for name, content in arrays.items()}
        header = json.dumps({"kind": kind, "arrays": sizes, **plain}).encode()
        for part in (len(header).to_bytes(8), header, *arrays.values()):
            self.end.sendall(part)

    def receive(self) -> Message:
        message: Message = json.loads(self._read(int.from_bytes(self._read(8))))
        for name, size in message.pop("arrays").items():
            message[name] = np.load(io.BytesIO(self._read(size)))
        return message

    def _read(self, size: int) -> bytearray:
        content = bytearray(size)
        rest = memoryview(content)
        while rest:
            count = self.end.recv_into(rest)
            if not count:
                raise EOFError
            rest = rest[count:]
        return content


def _as_npy(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()

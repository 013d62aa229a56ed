"""msgpack-RPC on one port, and the sensors' streams on the next."""

import selectors
import socket
import struct
from collections import defaultdict
from contextlib import suppress

import msgpack

REQUEST = 0  # the other kind of message, a notification, gets no answer
RESPONSE = 1


class Refusal(Exception):
    """An error that the client raises, or reports, with this message."""


class Transport:
    def __init__(self, port):
        self.stream_port = port + 1
        self.subscribers = defaultdict(list)
        self.selector = selectors.DefaultSelector()
        for own_port, role in ((port, "rpc port"), (self.stream_port, "stream port")):
            self.selector.register(socket.create_server(("127.0.0.1", own_port)), selectors.EVENT_READ, role)

    def token(self, stream):
        """What a client subscribes with: the stream, its port, TCP, and no address but the server's own."""
        return struct.pack("<IHBB16x", stream, self.stream_port, 1, 0)

    def publish(self, stream, message):
        for subscriber in self.subscribers[stream]:
            with suppress(OSError):
                subscriber.sendall(struct.pack("<I", len(message)) + message)

    def serve(self, handler, seconds):
        for key, _ in self.selector.select(seconds):
            if key.data in ("rpc port", "stream port"):
                connection = key.fileobj.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                role = msgpack.Unpacker(strict_map_key=False) if key.data == "rpc port" else "subscriber"
                self.selector.register(connection, selectors.EVENT_READ, role)
            elif key.data == "subscriber":
                self.selector.unregister(key.fileobj)
                self.subscribers[int.from_bytes(key.fileobj.recv(4), "little")].append(key.fileobj)
            else:
                self._answer(key.fileobj, key.data, handler)

    def _answer(self, connection, unpacker, handler):
        received = b""
        with suppress(OSError):
            received = connection.recv(2**20)
        if not received:
            self.selector.unregister(connection)
            connection.close()
        unpacker.feed(received)
        for message in unpacker:
            name, (_metadata, *arguments) = message[-2:]
            result = handler.call(name, arguments)
            if message[0] == REQUEST:
                with suppress(OSError):
                    connection.sendall(msgpack.packb([RESPONSE, message[1], None, result]))


def response(function, *arguments):
    """CARLA's wrapping of a value, of no value, or of an error."""
    try:
        value = function(*arguments)
    except Refusal as refusal:
        return [[0, [str(refusal)]]]
    return [[False]] if value is None else [[1, value]]

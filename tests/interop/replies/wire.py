"""Requests and replies on a socket, encoded and decoded by Kafka's own classes (Codec.java).

Messages are dicts with the field names of Kafka's schemas; a field left out has its default.
"""

import base64
import json
import re
import socket
import struct
import subprocess
from pathlib import Path
from typing import Any

from brokers import HOST, java_command

Message = dict[str, Any]

REPLY_TIMEOUT_S = 30.0


class InexpressibleError(Exception):
    """The request sets a field that its version does not have."""


class Codec:
    def __init__(self) -> None:
        command = java_command(str(Path(__file__).with_name("Codec.java")))
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def close(self) -> None:
        self._process.communicate()

    def run(self, api: str, version: int, **job: object) -> Message:
        assert self._process.stdin and self._process.stdout
        constant = re.sub(r"(?<!^)(?=[A-Z])", "_", api).upper()
        line = json.dumps(
            {"api": constant, "version": version, **job},
            default=lambda data: base64.b64encode(data).decode(),
        )
        self._process.stdin.write(line.encode() + b"\n")
        self._process.stdin.flush()
        answer: Message = json.loads(self._process.stdout.readline())
        if "inexpressible" in answer:
            raise InexpressibleError(answer["inexpressible"])
        if "error" in answer:
            raise ValueError(f"{api} v{version}: {answer['error']}")
        return answer


class Connection:
    """A connection that opens itself again after the broker has closed it."""

    def __init__(self, codec: Codec, port: int, source: str = HOST) -> None:
        self._source = source
        self._codec = codec
        self._port = port
        self._socket: socket.socket | None = None
        self._last_correlation_id = 0

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def send(self, api: str, version: int, body: Message) -> int:
        """Returns the request's correlation id."""
        self._last_correlation_id += 1
        encoded = self._codec.run(api, version, correlationId=self._last_correlation_id, body=body)
        self.send_frame(base64.b64decode(encoded["frame"]))
        return self._last_correlation_id

    def receive(self, api: str, version: int, correlation_id: int) -> Message | None:
        """The next reply, or None if the broker closed the connection instead."""
        frame = self.receive_frame()
        if frame is None:
            return None
        decoded = self._codec.run(api, version, frame=frame)
        assert decoded["correlationId"] == correlation_id, "a reply to another request"
        body: Message = decoded["body"]
        return body

    def send_frame(self, frame: bytes) -> None:
        if self._socket is None:
            self._socket = socket.create_connection(
                (HOST, self._port), REPLY_TIMEOUT_S, (self._source, 0)
            )
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.sendall(struct.pack(">i", len(frame)) + frame)

    def receive_frame(self) -> bytes | None:
        try:
            return self._read(struct.unpack(">i", self._read(4))[0])
        except ConnectionError:
            self.close()
            return None

    def _read(self, size: int) -> bytes:
        assert self._socket is not None
        data = bytearray()
        while len(data) < size:
            chunk = self._socket.recv(size - len(data))
            if not chunk:
                raise ConnectionError("closed by the broker")
            data += chunk
        return bytes(data)

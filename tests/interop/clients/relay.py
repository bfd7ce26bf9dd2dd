"""A loopback relay in front of a broker that can lose the broker's replies."""

import socket
import threading
from contextlib import suppress

from brokers import HOST

CHUNK_BYTES = 65536


class Relay:
    def __init__(self) -> None:
        self._listener = socket.create_server((HOST, 0))
        self.address = f"{HOST}:{self._listener.getsockname()[1]}"
        self.lost_a_reply = threading.Event()
        self._upstreams: list[socket.socket] = []
        self._muted: list[socket.socket] = []

    def forward_to(self, port: int) -> None:
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def lose_replies(self) -> None:
        """From now on, on the connections that are open now. Requests still get through."""
        self.lost_a_reply.clear()
        self._muted = list(self._upstreams)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self, port: int) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client, port), daemon=True).start()

    def _serve(self, client: socket.socket, port: int) -> None:
        with client, suppress(OSError), socket.create_connection((HOST, port)) as upstream:
            self._upstreams.append(upstream)
            requests = threading.Thread(target=self._copy, args=(client, upstream), daemon=True)
            requests.start()
            self._copy(upstream, client)
            requests.join()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(CHUNK_BYTES):
                if source in self._muted:
                    self.lost_a_reply.set()
                else:
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

"""Lets a kubelet in its own network namespace reach the API server."""

import socket
from contextlib import suppress
from pathlib import Path
from threading import Thread

from moorage.sandbox.processes import LOOPBACK


class Relay:
    """Receives a listening socket from the launcher on `path`, and joins its connections to `port`."""

    def __init__(self, path: Path, port: int) -> None:
        self._port = port
        self._listeners = [socket.create_server(str(path), family=socket.AF_UNIX)]
        Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            with self._listeners[0].accept()[0] as launcher:
                _, received, _, _ = socket.recv_fds(launcher, 1, 1)
            for descriptor in received:
                self._listeners.append(socket.socket(fileno=descriptor))
                while True:
                    Thread(target=self._join, args=(self._listeners[1].accept()[0],), daemon=True).start()

    def _join(self, kubelet: socket.socket) -> None:
        with suppress(OSError), kubelet, socket.create_connection((LOOPBACK, self._port)) as server:
            for end in (kubelet, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers = Thread(target=_copy, args=(server, kubelet), daemon=True)
            answers.start()
            _copy(kubelet, server)
            answers.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)

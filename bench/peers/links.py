"""What a sync between hosts is held against: a plain TCP stream, and a slow link."""

import socket
import threading
import time
from collections.abc import Iterable

import numpy as np

from bench.workspace import MIB

GIGABIT = 125_000_000  # Bytes in a second.


def bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def send_plainly(port: int, arrays: Iterable[np.ndarray]) -> None:
    with socket.create_connection(("127.0.0.1", port)) as connection:
        for array in arrays:
            connection.sendall(bytes_of(array).data)
        connection.recv(1)


def receive_plainly(listener: socket.socket, arrays: Iterable[np.ndarray]) -> None:
    with listener.accept()[0] as connection:
        for array in arrays:
            rest = bytes_of(array).data
            while rest:
                rest = rest[connection.recv_into(rest) :]
        connection.sendall(b"!")


def relay(source: socket.socket, target: socket.socket) -> None:
    """An idle link saves up a hundredth of a second at the most."""
    buffer, free_at = memoryview(bytearray(MIB // 4)), 0.0
    while count := source.recv_into(buffer):
        free_at = max(free_at, time.perf_counter() - 0.01) + count / GIGABIT
        time.sleep(max(0, free_at - time.perf_counter()))
        target.sendall(buffer[:count])
    target.shutdown(socket.SHUT_WR)


def limit_to_a_gigabit(port: int) -> int:
    """The port of a relay to this one."""
    listener = socket.create_server(("127.0.0.1", 0))

    def serve() -> None:
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for source, target in (ends, ends[::-1]):
                target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=relay, args=(source, target), daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    return listener.getsockname()[1]

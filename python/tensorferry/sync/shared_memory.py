"""One host: tensors go through a ring of shared memory, and messages through a Unix socket.

The ring has no name and is passed as a descriptor, so it vanishes however the processes end. Both
ends keep it from one sync to the next, because touching new pages costs more than the copy.
"""

import contextlib
import errno
import json
import mmap
import os
import socket
import stat
import struct
import time
import weakref

import numpy as np

from tensorferry import _core
from tensorferry.arrays import ALIGNMENT, empty
from tensorferry.errors import InputError, MachineError, SyncError
from tensorferry.sync.digest import digest
from tensorferry.sync.forks import keep_from_children
from tensorferry.sync.link import (
    LONGEST_MESSAGE,
    WINDOW_BYTES,
    WRONG_TOKEN,
    Message,
    Options,
    Outgoing,
    Use,
    as_tensor,
    bytes_of,
    has_hung_up,
)

SMALLEST_LOAN = 2**16  # Smaller tensors are cheaper to copy than to lend.
GREETING_SECONDS = 5


def socket_name(address: str) -> str:
    """A name that starts with / is a socket file, which containers can share."""
    name = address.removeprefix("shm://")
    if not 0 < len(name.encode()) <= 90:
        raise InputError(f"{address}: the name after shm:// must have 1 to 90 characters.")
    return name if name.startswith("/") else f"\0tensorferry/{name}"


def new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def is_same_user(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return struct.unpack("iII", credentials)[1] == os.geteuid()


def put(connection: socket.socket, message: Message, descriptors: list[int]) -> None:
    """If the other end has gone, the next read says so, or finds its last words."""
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", d)) for d in descriptors]
    with contextlib.suppress(ConnectionError):
        connection.sendmsg([json.dumps(message).encode()], rights, socket.MSG_NOSIGNAL)


def get(connection: socket.socket, timeout: float) -> tuple[Message, list[int]]:
    connection.settimeout(timeout)
    try:
        data, descriptors, _, _ = socket.recv_fds(connection, LONGEST_MESSAGE, 1)
    except ConnectionResetError:  # Reported once, ahead of what the other end had already sent.
        return get(connection, timeout)
    if not data:
        raise EOFError
    return json.loads(data), descriptors


class Ring:
    def __init__(self, size: int) -> None:
        self.descriptor = _core.sync.memory_file()
        weakref.finalize(self, os.close, self.descriptor)
        os.ftruncate(self.descriptor, size)
        self.bytes = np.frombuffer(mmap.mmap(self.descriptor, size), np.uint8)


class RingDialer:
    def __init__(self, address: str, options: Options) -> None:
        self.address = address
        self.name = socket_name(address)
        self.options = options
        self.ring: Ring | None = None

    def dial(self) -> Outgoing:
        connection = new_socket()
        connection.settimeout(self.options.timeout)
        try:
            connection.connect(self.name)
        except OSError as error:
            connection.close()
            raise ConnectionError(error.strerror) from None
        if not is_same_user(connection) and self.options.token is None:
            connection.close()
            raise SyncError(f"another user listens at {self.address}. Give both ends a token.")
        put(connection, {"credential": self.options.credential}, [])
        return RingWriter(self, connection)

    def close(self) -> None:
        self.ring = None


class RingWriter(Outgoing):
    def __init__(self, dialer: RingDialer, connection: socket.socket) -> None:
        super().__init__()
        self.dialer = dialer
        self.connection = connection
        self.announced: Ring | None = None
        self.position = 0
        keep_from_children(self)

    def leave_to_parent(self) -> None:
        self.connection.close()

    def say(self, message: Message) -> None:
        put(self.connection, message, [])

    def say_tensor(self, message: Message, array: np.ndarray) -> None:
        ring, place = self.make_room(array.nbytes)
        target = ring.bytes[place.start : place.stop]
        threads = self.dialer.options.threads
        message["digest"] = digest(message["name"], array, threads=threads, copy_to=target)
        self.unanswered.append(place)
        descriptors = [] if ring is self.announced else [ring.descriptor]
        put(self.connection, message | {"offset": place.start}, descriptors)
        self.announced = ring

    def make_room(self, size: int) -> tuple[Ring, range]:
        # Small tensors go round the start of a large ring, where they stay in the cache.
        start = self.position if self.position + size <= WINDOW_BYTES else 0
        place = range(start, start + size)
        self.wait_while(
            lambda: any(p.start < place.stop and place.start < p.stop for p in self.unanswered)
        )
        if self.dialer.ring is None or self.dialer.ring.bytes.size < size:
            self.dialer.ring = Ring(max(size, WINDOW_BYTES))
        self.position = place.stop + -place.stop % ALIGNMENT
        return self.dialer.ring, place

    def hear(self) -> Message:
        answer, _ = get(self.connection, self.dialer.options.timeout)
        if answer.get("kept"):
            self.dialer.ring = None
        return answer

    def close(self, succeeded: bool) -> None:
        self.connection.close()
        if not succeeded:
            self.dialer.ring = None  # The receiver may still be reading it.


class RingListener:
    def __init__(self, address: str, options: Options) -> None:
        self.address = address
        self.name = socket_name(address)
        self.options = options
        self.ring: tuple[int, mmap.mmap] | None = None  # By its inode.
        self.copies = False
        self.listen()
        keep_from_children(self)

    def listen(self) -> None:
        self.socket = new_socket()
        try:
            self.remove_dead_file()
            self.socket.bind(self.name)
        except OSError as error:
            self.socket.close()
            raise MachineError(
                f"cannot listen at {self.address}: {error.strerror}. Choose another name."
            ) from None
        self.socket.listen()
        self.is_parents = False

    def leave_to_parent(self) -> None:
        self.is_parents = self.is_parents or self.socket.fileno() >= 0
        self.socket.close()

    def remove_dead_file(self) -> None:
        if self.name[0] == "/" and os.path.exists(self.name):
            with new_socket() as probe:
                refused = probe.connect_ex(self.name) == errno.ECONNREFUSED
            if refused and stat.S_ISSOCK(os.stat(self.name).st_mode):
                os.unlink(self.name)

    def accept(self, timeout: float | None) -> "RingReader":
        if self.is_parents:
            self.listen()  # A child takes the address once its parent has let go of it.
        start = time.monotonic()
        while True:
            waited = time.monotonic() - start
            self.socket.settimeout(None if timeout is None else max(timeout - waited, 1e-6))
            connection, _ = self.socket.accept()
            if not has_hung_up(connection) and self.admit(connection):
                return RingReader(self, connection)
            connection.close()

    def admit(self, connection: socket.socket) -> bool:
        if self.options.token is None and not is_same_user(connection):
            put(connection, {"error": "it runs as another user. Give both ends a token."}, [])
            return False
        try:
            if self.options.admits(get(connection, GREETING_SECONDS)[0]["credential"]):
                return True
        except (EOFError, OSError, ValueError, LookupError, TypeError, AttributeError):
            return False
        put(connection, {"error": WRONG_TOKEN}, [])
        return False

    def map(self, descriptor: int) -> None:
        try:
            inode = os.fstat(descriptor).st_ino
            if self.ring is None or self.ring[0] != inode:
                self.ring = inode, mmap.mmap(descriptor, 0, prot=mmap.PROT_READ)
        finally:
            os.close(descriptor)

    def close(self) -> None:
        if self.name[0] == "/" and not self.is_parents:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.name)
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # Wakes a thread that is in `accept`.
        self.socket.close()
        self.ring = None


class RingReader:
    def __init__(self, listener: RingListener, connection: socket.socket) -> None:
        self.listener = listener
        self.connection = connection
        self.kept = False
        keep_from_children(self)

    def leave_to_parent(self) -> None:
        self.connection.close()

    def hear(self, timeout: float) -> Message:
        message, descriptors = get(self.connection, timeout)
        for descriptor in descriptors:
            self.listener.map(descriptor)
        return message

    def lend(self, message: Message, use: Use, into: np.ndarray | None) -> None:
        """Lends the ring itself. If a view outlives `use`, the sender gives that ring up."""
        listener, name, size = self.listener, message["name"], bytes_of(message)
        if listener.ring is None:
            raise SyncError(f"{name} came without its shared memory.")
        data = np.frombuffer(listener.ring[1], np.uint8, size, message["offset"])
        threads = listener.options.threads
        if into is None and (listener.copies or size < SMALLEST_LOAN):
            into = empty(message["shape"], message["dtype"])
        if into is not None:
            use(into, digest(name, as_tensor(data, message), threads=threads, copy_to=into))
            return
        base_of_views = weakref.ref(data)
        use(as_tensor(data, message), digest(name, as_tensor(data, message), threads=threads))
        del data
        if base_of_views() is not None:
            self.kept = listener.copies = True

    def answer(self, message: Message) -> None:
        put(self.connection, message | {"kept": self.kept}, [])
        self.kept = False

    def close(self) -> None:
        self.connection.close()


listen = RingListener
dialer = RingDialer

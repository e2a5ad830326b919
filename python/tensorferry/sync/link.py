"""What the two ends of a sync ask of a transport.

The sender says `begin`, `tensor` for each tensor, and `commit`. The receiver answers each message
in turn; an answer with `error` ends the sync. `wait` says that another receiver is slow.

A `begin` with `offers_delta` is answered with the `base` that the receiver holds, as a digest. A
delta travels as a tensor of bytes, whose message has the whole tensor's as `patches`.
"""

import hmac
import math
import select
import socket
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tensorferry.arrays import to_dtype
from tensorferry.errors import InputError, SyncError

Message = dict[str, Any]
Use = Callable[[np.ndarray, str], None]

LONGEST_MESSAGE = 2**16
MOST_UNANSWERED = 64  # So few messages never fill a socket's buffer.
WINDOW_BYTES = 64 * 2**20  # In flight at once, unless one tensor is larger.
WRONG_TOKEN = "the token is missing or wrong. Give the sender and the receiver the same one."


@dataclass(frozen=True)
class Receipt:
    """A sync that was applied.

    Attributes:
        bytes: The size of its tensors.
        sent_bytes: What was sent of them, which is less for a delta. With several receivers, it is
            the most that any of them was sent.
    """

    version: int
    digests: dict[str, str]
    bytes: int
    seconds: float
    sent_bytes: int = 0

    def __repr__(self) -> str:
        return (
            f"Receipt(version={self.version}, {len(self.digests)} tensors, "
            f"bytes={self.bytes}, sent_bytes={self.sent_bytes}, seconds={self.seconds:.3f})"
        )


class Outgoing:
    """The sender's end of one sync."""

    def __init__(self) -> None:
        self.unanswered: deque[range] = deque()  # The bytes that each message holds on to.
        self.last_answer: Message = {}

    def say(self, message: Message) -> None:
        raise NotImplementedError

    def say_tensor(self, message: Message, array: np.ndarray) -> None:
        """Adds the digest. The array may be changed as soon as this returns."""
        raise NotImplementedError

    def hear(self) -> Message:
        raise NotImplementedError

    def close(self, succeeded: bool) -> None:
        raise NotImplementedError

    def take_answer(self) -> None:
        self.last_answer = self.hear()
        if "error" in self.last_answer:
            raise SyncError(f"the receiver refused the sync: {self.last_answer['error']}")
        self.unanswered.popleft()

    def wait_while(self, is_full: Callable[[], bool]) -> None:
        while self.unanswered and (len(self.unanswered) >= MOST_UNANSWERED or is_full()):
            self.take_answer()

    def ask(self, message: Message) -> Message:
        """Returns when this and all earlier messages have been accepted."""
        self.unanswered.append(range(0))
        self.say(message)
        self.wait_while(lambda: True)
        return self.last_answer


class Incoming(Protocol):
    """The receiver's end of one sync."""

    def hear(self, timeout: float) -> Message:
        """Raises EOFError if the sender has gone, and TimeoutError if it is silent."""

    def lend(self, message: Message, use: Use, into: np.ndarray | None) -> None:
        """Calls `use` with the message's tensor and the digest of what arrived.

        With `into`, the tensor is written there first. Either way, `use` may hold on to it.
        """

    def answer(self, message: Message) -> None:
        """Does nothing if the sender has gone."""

    def close(self) -> None: ...


class Listener(Protocol):
    address: str

    def accept(self, timeout: float | None) -> Incoming:
        """Raises TimeoutError if no sender comes."""

    def close(self) -> None: ...


class Dialer(Protocol):
    def dial(self) -> Outgoing:
        """Raises ConnectionError while nothing listens."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Options:
    """Has no repr, since it holds secrets."""

    token: str | None
    threads: int | None
    timeout: float
    certificate: bytes | None
    key: bytes | None = None

    def __post_init__(self) -> None:
        if self.token is not None and not (isinstance(self.token, str) and self.token):
            raise InputError("the token is empty or not text. Give `secrets.token_hex()`, or none.")
        if not self.timeout > 0:
            raise InputError(f"timeout must be a number of seconds above 0, not {self.timeout}.")
        if self.threads is not None and self.threads < 1:
            raise InputError(f"threads must be above 0, not {self.threads}.")

    def __repr__(self) -> str:
        return "Options(...)"

    @property
    def credential(self) -> str:
        """The token in ASCII."""
        return (self.token or "").encode().hex()

    def admits(self, credential: str) -> bool:
        return self.token is None or hmac.compare_digest(
            self.credential.encode(), credential.encode()
        )


def has_hung_up(connection: socket.socket) -> bool:
    """As a sender has that gave up waiting for `receive`."""
    poll = select.poll()
    poll.register(connection, select.POLLRDHUP)
    return bool(poll.poll(0))


def bytes_of(message: Message) -> int:
    return math.prod(message["shape"]) * to_dtype(message["dtype"]).itemsize


def as_tensor(data: np.ndarray, message: Message) -> np.ndarray:
    return data.view(to_dtype(message["dtype"])).reshape(message["shape"])

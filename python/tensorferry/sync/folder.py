"""Through a folder or a bucket: the sender publishes each version, and any receiver takes it later.

The folder answers the sender in a receiver's place. To a receiver it plays the last full sync and
the deltas since, or only those that the receiver lacks. Each but the last ends with `more`.
"""

import contextlib
import threading
import time

import numpy as np

from tensorferry.errors import Error, InputError, SyncError
from tensorferry.sync.digest import digest_of_all
from tensorferry.sync.framing import TensorReader, read_message, write_message, write_tensor
from tensorferry.sync.link import Message, Options, Outgoing, Use
from tensorferry.sync.messages import require_kind
from tensorferry.sync.published import Manifest, PartReader, PartWriter, Published
from tensorferry.sync.stores import store_at

MOST_DELTAS = 15  # In a row, so that a late receiver has little to catch up on.
POLL_SECONDS = {"file": 0.05, "gs": 1.0}


def published_at(address: str, options: Options) -> Published:
    if options.token is not None:
        raise InputError(
            f"{address} is guarded by its own permissions, and not by a token. Leave that out."
        )
    return Published(store_at(address), address)


class FolderDialer:
    def __init__(self, address: str, options: Options) -> None:
        self.published = published_at(address, options)

    def dial(self) -> Outgoing:
        return FolderWriter(self.published)

    def close(self) -> None:
        pass


class FolderWriter(Outgoing):
    def __init__(self, published: Published) -> None:
        super().__init__()
        self.published = published
        self.before: Manifest | None = None
        self.stream: PartWriter | None = None
        self.digests: dict[str, str] = {}
        self.has_delta = False
        self.is_committing = False

    def ask(self, message: Message) -> Message:
        if message["kind"] == "wait":
            return {}
        return self.begin(message) if message["kind"] == "begin" else self.commit(message)

    def begin(self, message: Message) -> Message:
        version, latest = message["version"], self.published.latest()
        if latest is not None:
            if version <= latest:
                raise SyncError(
                    f"version {version} is stale: {self.published.address} has version {latest}."
                )
            with contextlib.suppress(SyncError):  # A full sync is the remedy for a damaged one.
                self.before = self.published.manifest(latest)
        self.stream = PartWriter(self.published.store, version)
        takes_delta = self.before is not None and self.before.deltas < MOST_DELTAS
        return {"base": self.before.digest} if self.before and takes_delta else {}

    def say_tensor(self, message: Message, array: np.ndarray) -> None:
        assert self.stream is not None
        if message["name"] in self.digests:
            raise SyncError(f"{message['name']} was given twice.")
        write_tensor(self.stream.write, message, array)
        self.digests[message["name"]] = message.get("patches", message)["digest"]
        self.has_delta |= "patches" in message

    def commit(self, message: Message) -> Message:
        stream = self.stream
        assert stream is not None
        if not self.digests:
            raise SyncError("the sync has no tensors. An iterator can be sent only once.")
        write_message(stream.write, message)
        stream.finish()
        base = self.before if self.has_delta else None
        self.is_committing = True
        self.published.add(
            Manifest(
                stream.version,
                stream.tag,
                stream.parts,
                digest_of_all(self.digests),
                base.version if base else None,
                base.digest if base else None,
                base.deltas + 1 if base else 0,
            )
        )
        if base is None and self.before is not None:
            # A receiver may still be reading the full sync before this one, or its deltas.
            with contextlib.suppress(SyncError):
                self.published.remove_before(chain_to(self.published, self.before, None)[0].version)
        return {}

    def close(self, succeeded: bool) -> None:
        if self.stream is not None:
            with contextlib.suppress(Error):  # The next full sync clears what is left.
                self.stream.close(keeps_parts=self.is_committing)


def chain_to(published: Published, last: Manifest, base: str | None) -> list[Manifest]:
    """The syncs that lead from the weights with this digest, or else from nothing, to `last`."""
    chain = [last]
    while chain[0].base_version is not None and chain[0].base != base:
        chain.insert(0, published.manifest(chain[0].base_version))
    return chain


class FolderReader:
    def __init__(self, listener: "FolderListener", version: int) -> None:
        self.listener, self.published = listener, listener.published
        self.last = self.published.manifest(version)
        self.base: str | None = None
        self.chain: list[Manifest] | None = None
        self.stream: PartReader | None = None
        self.said = ""

    def hear(self, timeout: float) -> Message:
        if not self.said:
            self.said = "begin"
            is_delta = self.last.base_version is not None
            return {
                "kind": "begin",
                "version": self.last.version,
                "offers_delta": is_delta,
                "needs_base": is_delta,
            }
        if self.chain is None:
            self.chain = chain_to(self.published, self.last, self.base)
        if self.stream is None:
            self.stream = PartReader(self.published, self.chain.pop(0))
        message = read_message(self.stream.fill)
        self.said = require_kind(message, "tensor", "commit")["kind"]
        if self.said == "commit":
            message |= {"more": bool(self.chain), "digest": self.stream.manifest.digest}
            self.close()
        return message

    def lend(self, message: Message, use: Use, into: np.ndarray | None) -> None:
        assert self.stream is not None
        version = self.stream.manifest.version

        def use_if_sound(array: np.ndarray, found: str) -> None:
            if found != message["digest"]:
                raise self.published.lost(f"{message['name']} of version {version}", "is damaged")
            use(array, found)

        self.listener.tensors.lend(self.stream.fill, message, use_if_sound, into)

    def answer(self, message: Message) -> None:
        if self.said == "begin":
            self.base = message.get("base")
        elif self.said == "commit" and not self.chain and "error" not in message:
            self.listener.applied = self.last.version

    def close(self) -> None:
        if self.stream is not None:
            self.stream.close()
        self.stream = None


class FolderListener:
    def __init__(self, address: str, options: Options) -> None:
        self.address = address
        self.published = published_at(address, options)
        self.interval = POLL_SECONDS[address.partition("://")[0]]
        self.applied: int | None = None
        self.tensors = TensorReader()
        self.closed = threading.Event()

    def accept(self, timeout: float | None) -> FolderReader:
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        while True:
            latest = self.published.latest()
            if latest is not None and (self.applied is None or latest > self.applied):
                return FolderReader(self, latest)
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            if self.closed.wait(min(left, self.interval)):
                raise EOFError

    def close(self) -> None:
        self.closed.set()
        self.tensors.spare = None


listen = FolderListener
dialer = FolderDialer

"""The account of one sync: what has arrived, and whether that is right and complete."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from tensorferry.arrays import to_dtype
from tensorferry.errors import InputError, SyncError
from tensorferry.sync.digest import digest_of_all
from tensorferry.sync.link import Message, bytes_of

# By name: the dtype's name and the shape, where they are known.
Expectation = dict[str, tuple[str, list[int]] | None]


def expectation_of(expect: Mapping[str, Any] | Iterable[str]) -> Expectation:
    if isinstance(expect, str):
        raise InputError("expect is one string. Give a list of names, or arrays by name.")
    if not isinstance(expect, Mapping):
        return dict.fromkeys(expect)
    try:
        return {name: (to_dtype(x.dtype).name, list(x.shape)) for name, x in expect.items()}
    except AttributeError:
        raise InputError("each value of expect needs a `shape` and a `dtype`.") from None


def some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def require_digest(message: Message, found: str) -> None:
    if found != message["digest"]:
        raise SyncError(
            f"{message['name']} changed on the way: its digest is {found}, not {message['digest']}."
        )


class Ledger:
    def __init__(self, expected: Expectation | None, partial: bool) -> None:
        self.expected = expected
        self.partial = partial
        self.seen: Expectation = {}
        self.digests: dict[str, str] = {}
        self.bytes = 0
        self.last: str | None = None

    def admit(self, message: Message) -> None:
        """Judges a tensor by its message, before its bytes are read."""
        name, form = message["name"], (message["dtype"], message["shape"])
        if name in self.seen:
            raise SyncError(f"{name} arrived twice.")
        self.require_in_turn(message)
        if self.expected is not None:
            if name not in self.expected:
                due = [other for other in self.expected if other not in self.seen]
                near = difflib.get_close_matches(name, due, 1)
                hint = f" Has the name {near[0]} drifted?" if near else ""
                raise SyncError(f"{name} is not a tensor of the receiver's model.{hint}")
            if (wanted := self.expected[name]) not in (None, form):
                assert wanted is not None
                raise SyncError(
                    f"{name} is {form[0]} {form[1]}, but the receiver's is {wanted[0]} {wanted[1]}."
                )
        self.seen[name] = form
        self.last = name

    def match(self, message: Message, found: str) -> None:
        name = message["name"]
        require_digest(message, found)
        self.digests[name] = found
        self.bytes += bytes_of(message)

    def close(self, message: Message) -> None:
        self.require_in_turn(message)
        if "digest" in message and message["digest"] != digest_of_all(self.digests):
            raise SyncError("its tensors are not those that its manifest lists. Send it again.")
        if not self.seen:
            raise SyncError("it has no tensors. An iterator can be sent only once.")
        missing = [name for name in self.expected or {} if name not in self.seen]
        if missing and not self.partial and not message.get("more"):
            raise SyncError(f"{some(missing)} never arrived. Send every tensor, or set `partial`.")

    def require_in_turn(self, message: Message) -> None:
        if message["after"] != self.last:
            raise SyncError(f"{message['after']} was sent, but did not arrive in its turn.")

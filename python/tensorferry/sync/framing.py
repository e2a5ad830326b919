"""Messages and tensors in one stream of bytes, as a connection or a folder carries them.

A message is its length and its CRC-32, each in 32 bits, and then its JSON. A tensor is its message,
its bytes, and a message with its digest. The digest comes last so that each end can work it out a
slab at a time, while the slab is in the cache.
"""

import contextlib
import json
import struct
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorferry import _core
from tensorferry.arrays import empty
from tensorferry.errors import SyncError
from tensorferry.sync.digest import digest_of_blocks
from tensorferry.sync.link import LONGEST_MESSAGE, Message, Use, as_tensor, bytes_of
from tensorferry.sync.messages import UNKNOWN

HEADER = struct.Struct("<II")
SLAB_BYTES = 2**20  # A multiple of the digest's block.

Write = Callable[[Any], object]
Fill = Callable[[memoryview], None]  # Raises EOFError if the stream ends first.


def write_message(write: Write, message: Message) -> None:
    text = json.dumps(message).encode()
    write(HEADER.pack(len(text), zlib.crc32(text)) + text)


def read_message(fill: Fill) -> Message:
    fill(header := memoryview(bytearray(HEADER.size)))
    size, checksum = HEADER.unpack(header)
    if 0 < size <= LONGEST_MESSAGE:
        fill(memoryview(text := bytearray(size)))
        if zlib.crc32(text) == checksum:
            with contextlib.suppress(ValueError):
                if isinstance(message := json.loads(text), dict):
                    return message
    raise SyncError(UNKNOWN)


def slabs_of(array: np.ndarray) -> Iterator[np.ndarray]:
    data = array.reshape(-1).view(np.uint8)
    return (data[start : start + SLAB_BYTES] for start in range(0, data.size, SLAB_BYTES))


def write_tensor(write: Write, message: Message, array: np.ndarray) -> None:
    """Adds the digest to the message."""
    write_message(write, message)
    checksums = bytearray()
    for slab in slabs_of(array):
        checksums += _core.sync.checksum_blocks(slab, None, 1)
        write(slab.data)
    message["digest"] = digest_of_blocks(message["name"], array, bytes(checksums))
    write_message(write, {"digest": message["digest"]})


class TensorReader:
    def __init__(self) -> None:
        self.spare: np.ndarray | None = None
        self.is_keeping = False

    def lend(self, fill: Fill, message: Message, use: Use, into: np.ndarray | None) -> None:
        """New pages cost more than the copy, so memory that `use` lets go of is used again."""
        size = bytes_of(message)
        if into is None and (self.is_keeping or size < SLAB_BYTES):
            into = empty(message["shape"], message["dtype"])
        if into is not None:
            use(into, self.read(fill, message, into))
            return
        spare, self.spare = self.spare, None
        if spare is None or spare.size < size:
            spare = empty([size], np.uint8)
        data = np.frombuffer(spare.data, np.uint8, size)
        base_of_views = weakref.ref(data)
        use(as_tensor(data, message), self.read(fill, message, as_tensor(data, message)))
        del data
        self.is_keeping = base_of_views() is not None
        self.spare = None if self.is_keeping else spare

    def read(self, fill: Fill, message: Message, array: np.ndarray) -> str:
        """The digest of what arrived. The sender's is put into the message."""
        checksums = bytearray()
        try:
            for slab in slabs_of(array):
                fill(slab.data)
                checksums += _core.sync.checksum_blocks(slab, None, 1)
            message["digest"] = read_message(fill).get("digest")
        except (EOFError, TimeoutError) as error:
            what = "went away" if isinstance(error, EOFError) else "fell silent"
            raise SyncError(
                f"the sender {what} within {message['name']}, so the sync is not applied."
            ) from None
        return digest_of_blocks(message["name"], array, bytes(checksums))

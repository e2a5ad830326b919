"""The syncs that lie in a folder: each is a stream of bytes in parts, and a manifest.

The manifest is written last, so a sync without one does not exist.
"""

import json
import re
import secrets
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any

import numpy as np

from tensorferry.arrays import empty
from tensorferry.errors import SyncError
from tensorferry.sync.stores import Store

FORMAT = 1
PART_BYTES = 32 * 2**20
PARTS_IN_FLIGHT = 4
LARGEST_MANIFEST = 2**12
MANIFEST = re.compile(r"sync-(-?\d+)\.json")
ANY_FILE = re.compile(r"sync-(-?\d+)\.(json|[0-9a-f]+\.\d+)(\.tmp)?")


@dataclass(frozen=True)
class Manifest:
    version: int
    tag: str  # Tells its parts from those of an attempt that broke off.
    parts: int
    digest: str  # Of all its tensors.
    # Of a delta: the version and the digest of its base, and its count since the last full sync.
    base_version: int | None
    base: str | None
    deltas: int
    format: int = FORMAT


def part_name(version: int, tag: str, number: int) -> str:
    return f"sync-{version}.{tag}.{number}"


class Published:
    def __init__(self, store: Store, address: str) -> None:
        self.store, self.address = store, address

    def latest(self) -> int | None:
        found = map(MANIFEST.fullmatch, self.store.names())
        return max((int(match[1]) for match in found if match), default=None)

    def manifest(self, version: int) -> Manifest:
        name = f"sync-{version}.json"
        data = self.store.read(name, LARGEST_MANIFEST)
        if data is None:
            raise self.lost(name, "is gone")
        try:
            manifest = Manifest(**json.loads(data.tobytes()))
            is_sound = (
                (manifest.format, manifest.version) == (FORMAT, version)
                and ANY_FILE.fullmatch(part_name(version, manifest.tag, manifest.parts))
                and manifest.deltas >= 0
                and (manifest.base_version is None or manifest.base_version < version)
            )
        except (ValueError, TypeError):
            is_sound = False
        if not is_sound:
            raise self.lost(name, "is damaged, or is from a later release")
        return manifest

    def lost(self, name: str, how: str) -> SyncError:
        return SyncError(f"{name} in {self.address} {how}. Send a full sync, from a new Sender.")

    def add(self, manifest: Manifest) -> None:
        text = json.dumps(asdict(manifest)).encode()
        self.store.write(f"sync-{manifest.version}.json", np.frombuffer(text, np.uint8))

    def remove_before(self, version: int) -> None:
        old = [
            match for name in self.store.names()
            if (match := ANY_FILE.fullmatch(name)) and int(match[1]) < version
        ]  # fmt: skip
        for match in sorted(old, key=lambda match: match[2] != "json"):
            self.store.remove(match[0])


class PartWriter:
    def __init__(self, store: Store, version: int) -> None:
        self.store, self.version = store, version
        self.tag = secrets.token_hex(4)
        self.parts = 0
        self.pool = ThreadPoolExecutor(PARTS_IN_FLIGHT)
        self.in_flight: deque[tuple[Future[None], np.ndarray]] = deque()
        self.buffer, self.filled = empty([PART_BYTES], np.uint8), 0

    def write(self, data: Any) -> None:
        rest = np.frombuffer(data, np.uint8)
        while rest.size:
            count = min(rest.size, self.buffer.size - self.filled)
            self.buffer[self.filled : self.filled + count] = rest[:count]
            self.filled, rest = self.filled + count, rest[count:]
            if self.filled == self.buffer.size:
                self.flush()

    def flush(self) -> None:
        name = part_name(self.version, self.tag, self.parts)
        writing = self.pool.submit(self.store.write, name, self.buffer[: self.filled])
        self.in_flight.append((writing, self.buffer))
        self.parts, self.filled = self.parts + 1, 0
        if len(self.in_flight) < PARTS_IN_FLIGHT:
            self.buffer = empty([PART_BYTES], np.uint8)
        else:
            writing, self.buffer = self.in_flight.popleft()
            writing.result()

    def finish(self) -> None:
        self.flush()
        for writing, _ in self.in_flight:
            writing.result()

    def close(self, keeps_parts: bool) -> None:
        self.pool.shutdown(cancel_futures=True)
        for number in () if keeps_parts else range(self.parts):
            self.store.remove(part_name(self.version, self.tag, number))


class PartReader:
    def __init__(self, published: Published, manifest: Manifest) -> None:
        self.published, self.manifest = published, manifest
        self.pool = ThreadPoolExecutor(PARTS_IN_FLIGHT)
        self.numbers = iter(range(manifest.parts))
        self.in_flight: deque[Future[np.ndarray]] = deque()
        self.rest = memoryview(b"")

    def fetch(self, number: int) -> np.ndarray:
        name = part_name(self.manifest.version, self.manifest.tag, number)
        data = self.published.store.read(name, PART_BYTES)
        if data is None:
            raise self.published.lost(name, "is gone")
        return data

    def fill(self, target: memoryview) -> None:
        while target:
            while not self.rest:
                self.rest = self.next_part().data
            count = min(len(target), len(self.rest))
            target[:count] = self.rest[:count]
            target, self.rest = target[count:], self.rest[count:]

    def next_part(self) -> np.ndarray:
        for number in islice(self.numbers, PARTS_IN_FLIGHT - len(self.in_flight)):
            self.in_flight.append(self.pool.submit(self.fetch, number))
        if not self.in_flight:
            raise self.published.lost(f"version {self.manifest.version}", "is cut short")
        return self.in_flight.popleft().result()

    def close(self) -> None:
        self.pool.shutdown(cancel_futures=True)

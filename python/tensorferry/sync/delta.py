"""The copy of the last sync that a sender takes deltas against."""

from dataclasses import dataclass

import numpy as np

from tensorferry import _core
from tensorferry.arrays import empty
from tensorferry.sync.digest import digest, digest_of_all


@dataclass(frozen=True)
class Delta:
    data: np.ndarray
    digest: str  # Of the whole tensor.


class Base:
    """After a sync that broke off it is a mixture, which only the same mixture's digest matches."""

    def __init__(self, threads: int | None) -> None:
        self.threads = threads
        self.arrays: dict[str, np.ndarray] = {}
        self.digests: dict[str, str] = {}

    def digest(self) -> str | None:
        return digest_of_all(self.digests) if self.digests else None

    def update(self, name: str, array: np.ndarray, wants_delta: bool) -> Delta | None:
        """Takes the array in. There is no delta for a new form, or where it would be no gain."""
        old = self.arrays.get(name)
        self.digests[name] = ""
        if old is None or (old.shape, old.dtype) != (array.shape, array.dtype):
            old = self.arrays[name] = empty(array.shape, array.dtype)
            wants_delta = False
        if not wants_delta:
            self.digests[name] = digest(name, array, threads=self.threads, copy_to=old)
            return None
        data = _core.sync.take_delta(array, old, self.threads)
        self.digests[name] = digest(name, array, threads=self.threads)
        return None if data is None else Delta(data, self.digests[name])

    def keep_only(self, names: dict[str, str]) -> None:
        for name in self.arrays.keys() - names.keys():
            del self.arrays[name], self.digests[name]

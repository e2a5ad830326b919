"""Whole files in a folder or a bucket. Each appears complete or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tensorferry import _core
from tensorferry.errors import InputError, MachineError


class Store(Protocol):
    def names(self) -> list[str]: ...

    def read(self, name: str, most_bytes: int) -> Any:
        """An array of bytes, or None if the file is absent."""

    def write(self, name: str, data: np.ndarray) -> None: ...

    def remove(self, name: str) -> None: ...


class Folder:
    def __init__(self, path: str) -> None:
        self.path = Path(path)

    @contextlib.contextmanager
    def trying_to(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise MachineError(f"cannot {action} {self.path}: {error.strerror}.") from None

    def names(self) -> list[str]:
        with self.trying_to("list"), contextlib.suppress(FileNotFoundError):
            return os.listdir(self.path)
        return []

    def read(self, name: str, most_bytes: int) -> Any:
        file = self.path / name
        with self.trying_to(f"read {name} in"), contextlib.suppress(FileNotFoundError):
            return np.fromfile(file, np.uint8, min(file.stat().st_size, most_bytes))
        return None

    def write(self, name: str, data: np.ndarray) -> None:
        unfinished = self.path / f"{name}.tmp"
        with self.trying_to(f"write {name} in"):
            self.path.mkdir(parents=True, exist_ok=True)
            with unfinished.open("wb") as file:
                file.write(data.data)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(self.path / name)

    def remove(self, name: str) -> None:
        with self.trying_to(f"remove {name} from"):
            (self.path / name).unlink(missing_ok=True)


class Bucket:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")

    def names(self) -> list[str]:
        return [url.rpartition("/")[2] for url in _core.bucket.urls_in(self.url)]

    def read(self, name: str, most_bytes: int) -> Any:
        return _core.bucket.read(f"{self.url}/{name}", most_bytes)

    def write(self, name: str, data: np.ndarray) -> None:
        _core.bucket.write(f"{self.url}/{name}", data)

    def remove(self, name: str) -> None:
        _core.bucket.remove(f"{self.url}/{name}")


def store_at(address: str) -> Store:
    scheme, _, place = address.partition("://")
    if scheme == "gs" and place.partition("/")[0]:
        return Bucket(address)
    if scheme == "file" and place.startswith("/"):
        return Folder(place)
    raise InputError(f"{address} names no folder. Write file:///FOLDER or gs://BUCKET/FOLDER.")

"""The digest of a tensor: BLAKE2b over its name, dtype, shape and the CRC-32C of each block."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorferry import _core
from tensorferry.arrays import _readable


def digest(
    name: str, array: Any, *, threads: int | None = None, copy_to: np.ndarray | None = None
) -> str:
    """Changes with the name, dtype or shape, and with the value or the place of any element.

    With `copy_to`, a writable array of as many bytes, it copies the elements in the same pass.
    """
    array = _readable(array, name, c_order=True)
    return digest_of_blocks(name, array, _core.sync.checksum_blocks(array, copy_to, threads))


def digest_of_blocks(name: str, array: np.ndarray, checksums: bytes) -> str:
    label = json.dumps([name, array.dtype.name, array.shape]).encode()
    return hashlib.blake2b(label + checksums, digest_size=16).hexdigest()


def digest_of_all(digests: Mapping[str, str]) -> str:
    """Stands for all the tensors of a sync, in whatever order they came."""
    return hashlib.blake2b("".join(sorted(digests.values())).encode(), digest_size=16).hexdigest()

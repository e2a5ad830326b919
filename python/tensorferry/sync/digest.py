"""The digest of a tensor: BLAKE2b over its name, dtype, shape and the CRC-32C of each block."""

import hashlib
import json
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
    label = json.dumps([name, array.dtype.name, array.shape]).encode()
    checksums = _core.sync.checksum_blocks(array, copy_to, threads)
    return hashlib.blake2b(label + checksums, digest_size=16).hexdigest()

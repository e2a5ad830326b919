"""Refuses a message that this release does not know, so that none is taken for another."""

import functools
from typing import Any

from tensorferry.arrays import to_dtype
from tensorferry.errors import SyncError
from tensorferry.sync.link import Message, bytes_of

UNKNOWN = "one of its messages is damaged, or is not from this release of tensorferry."
MOST_AXES = 32
MOST_BYTES = 2**48


@functools.lru_cache
def is_dtype(name: str) -> bool:
    try:
        dtype = to_dtype(name)
    except (ValueError, SyntaxError):
        return False
    return dtype.itemsize > 0 and not dtype.hasobject


def describes_array(form: Any) -> bool:
    match form:
        case {"dtype": str(dtype), "shape": list(shape)} if is_dtype(dtype):
            is_shape = all(type(size) is int and 0 <= size <= MOST_BYTES for size in shape)
            return is_shape and len(shape) <= MOST_AXES and bytes_of(form) <= MOST_BYTES
    return False


def is_known(message: Message) -> bool:
    match message:
        case {"kind": "begin", "version": int()} | {"kind": "wait"}:
            return True
        case {"kind": "commit", "after": str() | None}:
            return True
        case {"kind": "tensor", "after": str() | None, "name": str(), "patches": whole}:
            return describes_array(message) and describes_array(whole) and "digest" in whole
        case {"kind": "tensor", "after": str() | None, "name": str()}:
            return describes_array(message)
    return False


def require_kind(message: Message, *kinds: str) -> Message:
    if is_known(message) and message["kind"] in kinds:
        return message
    raise SyncError(UNKNOWN)

"""Finds the arrays in a parameter tree, and reads parts of them."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from tensorferry import _core
from tensorferry.arrays import to_dtype
from tensorferry.errors import InputError


class TensorSpec(NamedTuple):
    """A tensor without its data."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def weights_in(tree: Any) -> dict[str, Any]:
    """The leaves of a Linen, NNX or plain tree by their paths, without what is no weight."""
    if not isinstance(tree, Mapping):
        raise InputError(
            f"a {type(tree).__name__} is no tree of weights. Give a path or a nested dict of "
            "arrays; for an NNX model, nnx.state(model, nnx.Param)."
        )
    weights: dict[str, Any] = {}
    for name, leaf in _leaves(tree, ()):
        if leaf is None or not _core.rollout.is_weight(name):
            continue
        if name in weights:
            raise InputError(f"the tree has {name} twice. Give each tensor once.")
        weights[name] = leaf
    return weights


def spec_of(name: str, leaf: Any) -> TensorSpec:
    """Of an array, of anything with a shape and a dtype, or of a (shape, dtype) pair."""
    if _is_pair(leaf):
        shape, dtype = leaf
    elif hasattr(leaf, "shape") and hasattr(leaf, "dtype"):
        shape, dtype = leaf.shape, leaf.dtype
    else:
        raise InputError(f"{name} is a {type(leaf).__name__}. Give an array, or leave it out.")
    return TensorSpec(tuple(map(int, shape)), to_dtype(dtype).newbyteorder("="))


def require_data(name: str, leaf: Any) -> None:
    has_data = hasattr(leaf, "__array__") or hasattr(leaf, "__dlpack__")
    if not has_data or getattr(leaf, "is_meta", False):
        raise InputError(f"{name} has a shape and no data. Stream from the arrays themselves.")


def is_on_host(array: Any) -> bool:
    """Whether the array is one block of this process's memory."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch is not None and isinstance(array, torch.Tensor):
        return bool(array.device.type == "cpu")
    if jax is not None and isinstance(array, jax.Array):
        return [device.platform for device in array.devices()] == ["cpu"]
    return isinstance(array, np.ndarray)


def part_of(array: Any, start: Sequence[int], size: Sequence[int]) -> Any:
    """Slices where the array lives, so that no more than this part comes to the host."""
    return array[tuple(slice(at, at + count) for at, count in zip(start, size, strict=True))]


def _is_pair(node: Any) -> bool:
    return (
        isinstance(node, tuple | list)
        and len(node) == 2
        and isinstance(node[0], tuple | list)
        and all(isinstance(size, Integral) for size in node[0])
    )


def _leaves(node: Any, path: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(node, Mapping):
        for key, child in node.items():
            yield from _leaves(child, path + (key if isinstance(key, tuple) else (key,)))
    elif isinstance(node, tuple | list) and not _is_pair(node):
        yield from _leaves(dict(enumerate(node)), path)
    elif hasattr(node, "get_value"):  # An NNX variable.
        yield from _leaves(node.get_value(), path)
    elif hasattr(node, "value"):  # An older one, or Linen's box of partitioning names.
        yield from _leaves(node.value, path)
    else:
        yield ".".join(map(str, path)).replace("/", "."), node

"""Checkpoints as mappings of lazy tensors."""

import math
import operator
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorferry import _core, arrays
from tensorferry._integers import integer
from tensorferry.errors import InputError

if TYPE_CHECKING:
    import jax
    import torch


class Tensor:
    """A stored tensor. `numpy.asarray(t)` reads it, and `t[a:b]` reads a part.

    An index holds integers, slices, `...` and None. Only the chunks that it touches are read.
    """

    def __init__(self, stored: Any, threads: int | None) -> None:
        self._stored = stored
        self._threads = threads
        self.name: str = stored.name
        self.shape: tuple[int, ...] = stored.shape
        self.dtype: np.dtype = arrays.to_dtype(stored.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def numpy(self) -> np.ndarray:
        """Reads it into a new NumPy array."""
        return self._stored.read([(0, size) for size in self.shape], self._threads)

    def jax(self) -> "jax.Array":
        """Reads it into a JAX array on the default device."""
        return arrays.to_jax(self.numpy())

    def torch(self) -> "torch.Tensor":
        """Reads it into a PyTorch tensor on the CPU."""
        return arrays.to_torch(self.numpy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name} is a scalar, and has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        # Row by row, a compressed chunk would be decoded once for each.
        return iter(self.numpy())

    def __getitem__(self, index: Any) -> Any:
        ranges: list[tuple[int, int]] = []
        within: list[Any] = []  # The index, applied to what was read.
        for part in self._spelled_out(index):
            if part is None:
                within.append(None)
                continue
            axis = len(ranges)
            try:
                chosen = range(self.shape[axis])[part]
            except IndexError:
                raise IndexError(
                    f"index {part} is outside axis {axis} of {self.name}, of shape {self.shape}."
                ) from None
            if isinstance(chosen, int):
                ranges.append((chosen, chosen + 1))
                within.append(0)
            else:
                ends = sorted((chosen[0], chosen[-1])) if chosen else (0, -1)
                ranges.append((ends[0], ends[1] + 1))
                within.append(slice(None, None, chosen.step))
        return self._stored.read(ranges, self._threads)[tuple(within)]

    def __repr__(self) -> str:
        return f"<Tensor {self.name}: {self.dtype.name} {list(self.shape)}>"

    def _spelled_out(self, index: Any) -> list[Any]:
        """With a slice or an integer for every axis."""
        parts = [self._plain(part) for part in (index if isinstance(index, tuple) else (index,))]
        left = self.ndim - sum(part is not None and part is not ... for part in parts)
        if left < 0 or parts.count(...) > 1:
            raise IndexError(f"too many indices for {self.name}, of shape {self.shape}.")
        at = parts.index(...) if ... in parts else len(parts)
        return [*parts[:at], *[slice(None)] * left, *parts[at + 1 :]]

    def _plain(self, part: Any) -> Any:
        if part is None or part is ... or isinstance(part, slice):
            return part
        if isinstance(part, bool | np.bool_) or not hasattr(part, "__index__") or np.ndim(part):
            raise InputError(
                f"{self.name} takes integers and slices as an index. For a {type(part).__name__}, "
                "read it first with numpy.asarray."
            )
        return operator.index(part)


class Checkpoint(Mapping[str, Tensor]):
    """Lazy tensors by name. An Orbax tensor's name is its tree path, joined with ".".

    Attributes:
        path: The tree, folder or file that was opened.
        format: "orbax" or "safetensors".
        step: The training step, where the path shows one.
    """

    path: str
    format: str
    step: int | None

    def __init__(
        self, path: str | os.PathLike[str], threads: int | None = None, step: int | None = None
    ) -> None:
        number = None if step is None else integer(step, "step")
        self.path, self.format, self.step, stored = _core.checkpoint.open(path, number)
        self._tensors = {each.name: Tensor(each, threads) for each in stored}

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, *exception: object) -> None:
        """There is nothing to close: a file is open only while it is read."""

    def __repr__(self) -> str:
        return f"<Checkpoint {self.path}: {self.format}, {len(self)} tensors>"


def open(
    path: str | os.PathLike[str], *, threads: int | None = None, step: int | None = None
) -> Checkpoint:
    """`tensorferry.open` without a target."""
    return Checkpoint(path, threads, step)

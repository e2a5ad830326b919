"""Arrays between NumPy, JAX and PyTorch, sharing memory wherever it is the host's.

tensorferry returns NumPy arrays, with `ml_dtypes` for bfloat16 and the float8 types.
"""

import math
import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from tensorferry.errors import InputError

if TYPE_CHECKING:
    import jax
    import torch

__all__ = ["empty", "to_dtype", "to_jax", "to_numpy", "to_torch"]

ALIGNMENT = 64  # JAX copies what is less aligned.


def to_dtype(dtype: Any) -> np.dtype:
    """The NumPy dtype for a name, or for a NumPy, JAX or PyTorch dtype."""
    if isinstance(dtype, np.dtype):
        return dtype
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    try:
        return np.dtype(getattr(ml_dtypes, dtype, dtype) if isinstance(dtype, str) else dtype)
    except TypeError:
        raise InputError(f"{dtype!r} is not a dtype. Give one such as 'bfloat16'.") from None


def empty(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """Like `numpy.empty`, but aligned so that JAX takes it without a copy."""
    dtype = to_dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def to_numpy(array: Any) -> np.ndarray:
    """A NumPy view of a NumPy, JAX or PyTorch array; a copy if it is on a device, or sharded."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        tensor = array.detach().cpu().resolve_conj().resolve_neg()
        dtype = to_dtype(tensor.dtype)
        if _is_numpys_own(dtype):
            return tensor.numpy()
        return tensor.view(getattr(torch, _stand_in(dtype))).numpy().view(dtype)
    if not hasattr(array, "__array__") and hasattr(array, "__dlpack__"):
        return np.from_dlpack(array)
    return np.asarray(array)


def to_torch(array: Any) -> "torch.Tensor":
    """A PyTorch tensor over the same memory. Do not write to one made from a read-only array."""
    import torch

    if isinstance(array, torch.Tensor):
        return array
    array = _readable(array, "the array", c_order=False)
    if any(stride < 0 for stride in array.strides):
        array = array.copy()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        if _is_numpys_own(array.dtype):
            return torch.from_numpy(array)
        bits = torch.from_numpy(array.view(_stand_in(array.dtype)))
    return bits.view(getattr(torch, array.dtype.name))


def to_jax(array: Any) -> "jax.Array":
    """A JAX array on the default device. On the CPU it shares aligned memory in C order."""
    import jax

    if isinstance(array, jax.Array):
        return array
    array = _readable(array, "the array", c_order=False)
    if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        raise InputError(f"JAX would narrow {array.dtype}. Set jax_enable_x64, or cast it first.")
    return jax.device_put(array, may_alias=True)


def _is_numpys_own(dtype: np.dtype) -> bool:
    return dtype.type.__module__ == "numpy"


def _stand_in(dtype: np.dtype) -> str:
    return f"int{8 * dtype.itemsize}"


def _readable(array: Any, name: str, c_order: bool) -> np.ndarray:
    """As compiled code can read it: numbers, little-endian, with strides of whole elements."""
    try:
        view = to_numpy(array)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} cannot be read as an array: {error}") from error
    if view.dtype.kind in "OSUMm" or view.dtype.fields:
        kind = view.dtype if isinstance(array, np.ndarray) else type(array).__name__
        raise InputError(f"{name} is {kind}. Give a NumPy, JAX or PyTorch array of numbers.")
    if not view.dtype.isnative:
        return view.astype(view.dtype.newbyteorder("="), order="C")
    uneven = not view.flags.aligned or any(stride % view.itemsize for stride in view.strides)
    return view.copy() if uneven or (c_order and not view.flags.c_contiguous) else view

"""MXFP8 as TransformerEngine stores it: FP8 elements, and one E8M0 scale for each 32.

Blocks run along each row of a matrix [M, K], or with `colwise` down each column. `format` is
"e4m3" or "e5m2". Inputs are NumPy, JAX or PyTorch arrays. Results are NumPy arrays, with
elements and scales as uint8. `threads` defaults to the cores that this process may use.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from tensorferry._core import moe
from tensorferry._integers import dimensions, integer, require_group_vector
from tensorferry.arrays import to_numpy
from tensorferry.errors import InputError

__all__ = [
    "dequantize",
    "dequantize_grouped",
    "grouped_scale_capacity",
    "grouped_scale_offsets",
    "quantize",
    "quantize_grouped",
    "swizzle_scales",
    "unswizzle_scales",
]


def quantize(
    x: Any, *, format: str = "e4m3", colwise: bool = False, threads: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Elements [M, K] and plain scales, [M, K/32] or [M/32, K], of float32, bfloat16 or float16.

    A block of zeros gives zeros. A block that holds a NaN or an infinity becomes all NaN.
    """
    return moe.quantize(x, None, str(format), bool(colwise), threads)


def dequantize(
    data: Any,
    scales: Any,
    *,
    format: str = "e4m3",
    colwise: bool = False,
    out: np.ndarray | None = None,
    threads: int | None = None,
) -> np.ndarray:
    """float32 [M, K], from elements and plain scales."""
    values = moe.dequantize(data, scales, None, str(format), bool(colwise), out, threads)
    return cast(np.ndarray, values)


def swizzle_scales(scales: Any, *, colwise: bool = False) -> np.ndarray:
    """Plain scales, padded with zeros to whole tiles and flattened in the tensor cores' order."""
    return cast(np.ndarray, moe.swizzle(scales, bool(colwise)))


def unswizzle_scales(scales: Any, shape: Sequence[int], *, colwise: bool = False) -> np.ndarray:
    """The plain scales of that `shape`. Padding and bytes past the end are ignored."""
    plain = moe.unswizzle(scales, dimensions(shape, "rows", "columns"), bool(colwise))
    return cast(np.ndarray, plain)


def quantize_grouped(
    x: Any,
    group_sizes: Any,
    *,
    format: str = "e4m3",
    colwise: bool = False,
    threads: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Elements [M, K] and flat scales, each group's padded and swizzled on their own.

    Rows after the last group get zeros and no scales.
    """
    return moe.quantize(x, _sizes(group_sizes), str(format), bool(colwise), threads)


def dequantize_grouped(
    data: Any,
    scales: Any,
    group_sizes: Any,
    *,
    format: str = "e4m3",
    colwise: bool = False,
    out: np.ndarray | None = None,
    threads: int | None = None,
) -> np.ndarray:
    """float32 [M, K], from elements and flat swizzled scales.

    The scales' padding and unused tail are ignored. Rows after the last group are zeros.
    """
    sizes = _sizes(group_sizes)
    values = moe.dequantize(data, scales, sizes, str(format), bool(colwise), out, threads)
    return cast(np.ndarray, values)


def grouped_scale_offsets(
    shape: Sequence[int], group_sizes: Any, *, colwise: bool = False
) -> np.ndarray:
    """Where each group's scales start, for data of `shape`, and last where they all end."""
    sizes = _sizes(group_sizes)
    return np.array(moe.scale_offsets(dimensions(shape, "M", "K"), sizes, bool(colwise)))


def grouped_scale_capacity(shape: Sequence[int], groups: int, *, colwise: bool = False) -> int:
    """The bytes of scales that hold any group sizes, as TransformerEngine allocates them."""
    count = integer(groups, "groups")
    return moe.worst_case_bytes(dimensions(shape, "M", "K"), count, bool(colwise))


def _sizes(group_sizes: Any) -> list[int]:
    sizes = to_numpy(group_sizes)
    require_group_vector(sizes)
    if sizes.dtype.kind not in "iu":
        raise InputError(f"expected the group sizes to be integers, not {sizes.dtype}.")
    integer(sizes.max(), "each group size")
    return sizes.tolist()

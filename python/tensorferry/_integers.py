"""Whole numbers from a caller, as compiled code takes them."""

import operator
from typing import Any

from tensorferry.errors import InputError


def integer(value: Any, name: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool) or not -(2**63) <= number < 2**63:
        raise InputError(f"expected {name} to be a static 64-bit integer, not {value!r}.")
    return number


def dimensions(shape: Any, *names: str) -> list[int]:
    is_vector = hasattr(shape, "__len__") and getattr(shape, "ndim", 1) == 1
    if not is_vector or len(shape) != len(names):
        raise InputError(f"expected shape to be ({', '.join(names)}), not {shape!r}.")
    return [integer(size, name) for size, name in zip(shape, names, strict=True)]


def require_group_vector(sizes: Any) -> None:
    if sizes.ndim != 1 or sizes.shape[0] == 0:
        raise InputError(
            "expected the group sizes to have rank 1 and at least one group, "
            f"but their shape is {list(sizes.shape)}."
        )

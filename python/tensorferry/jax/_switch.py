"""Whether to check: the argument decides, else the context manager, else the environment."""

import os
from contextlib import AbstractContextManager

import jax

from tensorferry.errors import InputError

VARIABLE = "TENSORFERRY_VALIDATE_GROUP_SIZES"
UPSTREAM_VARIABLE = "NVTE_JAX_VALIDATE_GROUP_SIZE_ALIGNMENT"

# Part of the key of JAX's caches, so a function traced with one value is not reused for another.
_context = jax.make_user_context(default_value=None)


def validate_group_sizes(enabled: bool | None = True) -> AbstractContextManager[None]:
    """Turns the checks of `grouped_dense` and `pad_groups` on or off, in this thread.

    None leaves it to the environment variables.
    A jitted function that was compiled outside the context is traced again inside it.
    """
    return _context(None if enabled is None else bool(enabled))


def should_validate(argument: bool | None) -> bool:
    for choice in (argument, _context.value):
        if choice is not None:
            return bool(choice)
    value = os.environ.get(VARIABLE, "").strip()
    if value not in ("", "0", "1"):
        raise InputError(f"expected {VARIABLE} to be 1 or 0, not {value!r}.")
    return value == "1" or os.environ.get(UPSTREAM_VARIABLE) == "1"

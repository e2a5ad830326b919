"""Pads each group's rows to an alignment, with static shapes, and undoes it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from tensorferry._core import moe
from tensorferry._integers import integer
from tensorferry.errors import InputError
from tensorferry.jax._check import as_group_sizes, check_group_sizes
from tensorferry.jax._switch import should_validate


class PaddedGroups(NamedTuple):
    x: jax.Array
    sizes: jax.Array
    positions: jax.Array  # Where each original row went.


def padding_alignment(recipe: str, *, k: int, n: int) -> int:
    """What to pad to for this recipe. It holds for any M, which padding changes."""
    return moe.padding_alignment(str(recipe), integer(k, "k"), integer(n, "n"))


def pad_groups(
    x: Any, group_sizes: Any, *, alignment: int, validate: bool | None = None
) -> PaddedGroups:
    """Adds rows of zeros to each group of `x` [M, ...], up to a multiple of `alignment`.

    The result has room for the worst case, at most M + G * (alignment - 1) rows. The last group
    takes the spare ones, so the sizes add up exactly. Rows after the last group are dropped.

    Padding would hide a negative size or a sum above M from a later check, so those are checked
    here, when `validate` or its defaults ask for it as in `grouped_dense`.
    """
    x, sizes = jnp.asarray(x), as_group_sizes(group_sizes)
    alignment = integer(alignment, "alignment")
    if alignment < 1:
        raise InputError(f"expected a positive alignment, not {alignment}.")
    if x.ndim == 0:
        raise InputError("expected x to have rows, [M, ...], but it is a scalar.")
    rows, groups = x.shape[0], sizes.shape[0]
    if should_validate(validate):
        sizes = check_group_sizes(sizes, shape=(rows, 1, 1), alignment=1)

    # An empty group gets no padding, and at most `rows` groups are not empty.
    capacity = (rows + min(groups, rows) * (alignment - 1)) // alignment * alignment
    padding = -sizes % alignment
    row = jnp.arange(rows, dtype=sizes.dtype)
    group = jnp.searchsorted(jnp.cumsum(sizes), row, side="right")
    # Rows in no group go out of bounds, so that they are dropped here and zeros on the way back.
    shifts = jnp.append(jnp.cumsum(padding) - padding, capacity)
    positions = row + shifts[group]

    padded = jnp.zeros((capacity, *x.shape[1:]), x.dtype)
    padded = padded.at[positions].set(x, mode="drop", unique_indices=True)
    padded_sizes = sizes + padding
    spare = capacity - padded_sizes.sum(dtype=sizes.dtype)
    return PaddedGroups(padded, padded_sizes.at[-1].add(spare), positions)


def unpad_groups(y: Any, positions: Any) -> jax.Array:
    """The rows of `y` that are not padding. Rows that were in no group are zeros."""
    y, positions = jnp.asarray(y), jnp.asarray(positions)
    if y.ndim == 0 or positions.ndim != 1 or not jnp.issubdtype(positions.dtype, jnp.integer):
        raise InputError(
            "expected y [rows, ...] and the integer positions [M] from pad_groups, but they are "
            f"{list(y.shape)} and {positions.dtype} {list(positions.shape)}."
        )
    return y.at[positions].get(mode="fill", fill_value=0, unique_indices=True)

"""Pads each group's rows to an alignment, with static shapes, and undoes it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from tensorferry._core import moe
from tensorferry._integers import integer
from tensorferry.errors import InputError
from tensorferry.jax._check import as_group_sizes, check_group_sizes
from tensorferry.jax._switch import should_validate


class PaddedGroups(NamedTuple):
    x: jax.Array
    sizes: jax.Array
    positions: jax.Array  # Where each original row went. Negative if it was dropped.


def padding_alignment(recipe: str, *, k: int, n: int) -> int:
    """What to pad to for this recipe. It holds for any M, which padding changes."""
    return moe.padding_alignment(str(recipe), integer(k, "k"), integer(n, "n"))


def pad_groups(
    x: Any, group_sizes: Any, *, alignment: int, validate: bool | None = None
) -> PaddedGroups:
    """Adds rows of zeros to each group of `x` [M, ...], up to a multiple of `alignment`.

    The result has room for the worst case, at most M + G * (alignment - 1) rows. The last group
    takes the spare ones, so the sizes add up exactly. Rows after the last group are dropped.

    A group whose size is negative, or that runs past M, comes out negative, which a later check
    refuses. `validate` and its defaults, as in `grouped_dense`, check the given sizes here.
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
    ends = jnp.cumsum(sizes)
    group = jnp.searchsorted(ends, row, side="right")
    shifts = jnp.cumsum(padding) - padding
    positions = jnp.where(group < groups, row + shifts[group], -1 - row)

    x = _gather_rows(x)
    sharding = _explicit_sharding(x)
    padded = jnp.zeros((capacity, *x.shape[1:]), x.dtype, out_sharding=sharding)
    padded = padded.at[positions].set(
        x, mode="drop", unique_indices=True, wrap_negative_indices=False, out_sharding=sharding
    )
    padded_sizes = sizes + padding
    padded_sizes = padded_sizes.at[-1].add(capacity - padded_sizes.sum(dtype=sizes.dtype))
    impossible = (sizes < 0) | (sizes > rows) | (ends > rows)
    padded_sizes = jnp.where(impossible, jnp.minimum(sizes, -1), padded_sizes)
    return PaddedGroups(padded, padded_sizes, positions)


def unpad_groups(y: Any, positions: Any) -> jax.Array:
    """The rows of `y` that are not padding. Rows that were in no group are zeros.

    `y` has the rows that `pad_groups` gave. In floating point, a row that it lacks is NaN.
    """
    y, positions = jnp.asarray(y), jnp.asarray(positions)
    if y.ndim == 0 or positions.ndim != 1 or not jnp.issubdtype(positions.dtype, jnp.integer):
        raise InputError(
            "expected y [rows, ...] and the integer positions [M] from pad_groups, but they are "
            f"{list(y.shape)} and {positions.dtype} {list(positions.shape)}."
        )
    if len(y) < len(positions):
        raise InputError(f"expected a padded y, of at least {len(positions)} rows, not {len(y)}.")
    y = _gather_rows(y)
    rows = y.at[positions].get(
        mode="fill",
        unique_indices=True,
        wrap_negative_indices=False,
        out_sharding=_explicit_sharding(y),
    )
    kept = jnp.expand_dims(positions >= 0, range(1, y.ndim))
    return jnp.where(kept, rows, jnp.zeros((), y.dtype))


def _explicit_sharding(array: jax.Array) -> NamedSharding | None:
    sharding = jax.typeof(array).sharding
    return sharding if any(sharding.spec) else None


def _gather_rows(array: jax.Array) -> jax.Array:
    """Rows move between devices, and an explicit mesh does not choose a sharding for that."""
    sharding = _explicit_sharding(array)
    if sharding is None:
        return array
    return jax.sharding.reshard(array, sharding.update(spec=P(None, *sharding.spec[1:])))

"""A grouped matmul that checks its sizes on request."""

from collections.abc import Callable
from typing import Any

import jax
import jax.ad_checkpoint
import jax.numpy as jnp
import numpy as np

from tensorferry._core import moe
from tensorferry.errors import InputError
from tensorferry.jax._check import as_group_sizes, check_group_sizes
from tensorferry.jax._switch import should_validate


def grouped_dense(
    x: Any,
    kernel: Any,
    group_sizes: Any,
    *,
    recipe: str = "bf16",
    alignment: int | None = None,
    exact_sum: bool | None = None,
    shape: tuple[int, int, int] | None = None,
    all_shards: bool = True,
    validate: bool | None = None,
    matmul: Callable[..., Any] = jax.lax.ragged_dot,
    checkpoint_name: str | None = None,
    **options: Any,
) -> Any:
    """`matmul(x, kernel, group_sizes, **options)`, after `check_group_sizes` if that is asked for.

    Args:
        x: Activations [M, K].
        kernel: Weights [G, K, N].
        group_sizes: The rows in each of the G groups.
        recipe, alignment, exact_sum, all_shards: As in `check_group_sizes`. Nothing is quantised.
        shape: (M, K, N), for a `matmul` whose operands are laid out otherwise.
        validate: Whether to check. None leaves it to `validate_group_sizes`, and then to
            TENSORFERRY_VALIDATE_GROUP_SIZES=1 or NVTE_JAX_VALIDATE_GROUP_SIZE_ALIGNMENT=1.
            Those are read at each trace, so they do not reach what JAX has traced already.
        matmul: Any grouped matmul.
        checkpoint_name: The result's name in remat policies.
    """
    moe.require_recipe(str(recipe))
    if isinstance(group_sizes, list | tuple):
        group_sizes = as_group_sizes(group_sizes)
    if should_validate(validate):
        # ragged_dot takes any integers, and turning the check on must not change that.
        dtype = getattr(group_sizes, "dtype", np.dtype(np.int32))
        recast = jnp.issubdtype(dtype, jnp.integer) and dtype not in (np.int32, np.int64)
        wide = np.int64 if dtype == np.uint64 else np.int32
        sizes = as_group_sizes(group_sizes.astype(wide) if recast else group_sizes)
        sizes = check_group_sizes(
            sizes,
            recipe=recipe,
            shape=_shape_of(x, kernel, sizes) if shape is None else shape,
            alignment=alignment,
            exact_sum=exact_sum,
            all_shards=all_shards,
        )
        group_sizes = sizes.astype(jax.dtypes.canonicalize_dtype(dtype)) if recast else sizes
    result = matmul(x, kernel, group_sizes, **options)
    if checkpoint_name is None:
        return result
    return jax.ad_checkpoint.checkpoint_name(result, checkpoint_name)


def _shape_of(x: Any, kernel: Any, sizes: jax.Array) -> tuple[int, int, int]:
    left, right = np.shape(x), np.shape(kernel)
    if len(left) != 2 or len(right) != 3 or left[1] != right[1]:
        raise InputError(
            f"expected x [M, K] and kernel [G, K, N], but they are {list(left)} and {list(right)}. "
            "For another layout, give shape=(M, K, N)."
        )
    if len(sizes) != right[0]:
        raise InputError(
            f"expected {right[0]} group sizes, one for each matrix of kernel {list(right)}, "
            f"but there are {len(sizes)}."
        )
    return left[0], left[1], right[2]

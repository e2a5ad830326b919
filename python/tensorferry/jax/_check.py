"""The check itself."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tensorferry._core import moe
from tensorferry._integers import dimensions, integer, require_group_vector
from tensorferry.errors import InputError
from tensorferry.jax._handlers import TARGET, require_handler

Rule = tuple[int, int | None, bool, str]  # The fields of a C++ GroupRule.


def check_group_sizes(
    sizes: Any,
    *,
    recipe: str | None = None,
    shape: Sequence[int] | None = None,
    alignment: int | None = None,
    exact_sum: bool | None = None,
    all_shards: bool = True,
) -> jax.Array:
    """Returns `sizes`, or raises `jax.errors.JaxRuntimeError` if a grouped GEMM cannot take them.

    Give the result to the GEMM. The check has no effects, so under `jit` it is removed if its
    result is unused, and its error arrives only when something that depends on it is awaited.
    From a jitted function that has run before, JAX may raise it as a `ValueError` instead.

    Args:
        sizes: The rows in each group, as int32 or int64.
        recipe: "bf16", "fp8" or "mxfp8". "mxfp8_v1" and "mxfp8_v2" name the kernel outright.
        shape: The static (M, K, N). Needed with a recipe; without it, the sum is not checked.
        alignment: What each size must be a multiple of, in place of the recipe's.
        exact_sum: Whether a sum below M is an error, in place of the recipe's answer.
        all_shards: Under `shard_map`, gathers the sizes so that all devices fail together.
            Pass False in a branch or loop that only some of them run.
    """
    rule = moe.group_rule(
        None if recipe is None else str(recipe),
        None if shape is None else dimensions(shape, "M", "K", "N"),
        None if alignment is None else integer(alignment, "alignment"),
        None if exact_sum is None else bool(exact_sum),
    )
    sizes = as_group_sizes(sizes)
    require_handler()
    try:
        checked = _check(sizes, rule, _varying_axes(sizes) if all_shards else ())
    except ValueError as error:
        # JAX changes the class once a call has succeeded. An eager caller need not see that.
        if str(error).startswith("INVALID_ARGUMENT"):
            raise jax.errors.JaxRuntimeError(str(error)) from None
        raise
    return checked if isinstance(checked, jax.core.Tracer) else checked.block_until_ready()


@partial(jax.jit, static_argnames=("rule", "axes"), inline=True)
def _check(sizes: jax.Array, rule: Rule, axes: tuple[Any, ...]) -> jax.Array:
    if not axes:
        return _call_handler(rule, sizes)
    # A device that failed alone would leave the others waiting in their next collective.
    return _call_handler(rule, jax.lax.all_gather(sizes, axes))[jax.lax.axis_index(axes)]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _call_handler(rule: Rule, sizes: jax.Array) -> jax.Array:
    alignment, rows, exact_sum, reason = rule
    limit = {} if rows is None else {"rows": np.int64(rows)}
    call = jax.ffi.ffi_call(TARGET, jax.typeof(sizes), vmap_method="expand_dims")
    return call(sizes, alignment=np.int64(alignment), exact_sum=exact_sum, reason=reason, **limit)


# Integers have no derivative, but JAX asks for one if they come out of a custom_vjp.
_call_handler.defjvp(lambda rule, primals, tangents: (_call_handler(rule, *primals), *tangents))


def _varying_axes(sizes: jax.Array) -> tuple[Any, ...]:
    """The axes of the enclosing `shard_map` along which `sizes` may differ."""

    def varying(array: jax.Array) -> frozenset[Any]:
        kind = jax.typeof(array)
        return kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma

    axes = tuple(jax.sharding.get_abstract_mesh().manual_axes)
    # With check_vma=False nothing is marked as varying, not even a device's own index.
    if axes and varying(jax.lax.axis_index(axes)):
        return tuple(axis for axis in axes if axis in varying(sizes))
    return axes


def as_group_sizes(given: Any) -> jax.Array:
    """A JAX array with the same values. JAX alone would cut int64 down to int32 in silence."""
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given))
    in_jax = traced or isinstance(given, jax.Array)
    sizes = jnp.asarray(given) if in_jax else np.asarray(given)
    require_group_vector(sizes)
    if sizes.dtype not in (np.int32, np.int64):
        raise InputError(f"expected the group sizes to be int32 or int64, not {sizes.dtype}.")
    if not in_jax:
        cut = np.flatnonzero(sizes.astype(jax.dtypes.canonicalize_dtype(sizes.dtype)) != sizes)
        if cut.size:
            raise InputError(f"expected int32 group sizes, but sizes[{cut[0]}] = {sizes[cut[0]]}.")
    return jnp.asarray(sizes)

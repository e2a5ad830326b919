"""Checks a grouped GEMM's group sizes inside JAX, and pads groups to an alignment."""

import importlib.util

if importlib.util.find_spec("jax") is None:
    raise ModuleNotFoundError("tensorferry.jax needs JAX: pip install jax", name="jax")

import jax

if not hasattr(jax, "make_user_context"):
    raise ImportError(
        f"tensorferry.jax needs a newer JAX than {jax.__version__}: pip install --upgrade jax"
    )

from tensorferry.jax._check import check_group_sizes
from tensorferry.jax._dense import grouped_dense
from tensorferry.jax._padding import PaddedGroups, pad_groups, padding_alignment, unpad_groups
from tensorferry.jax._switch import validate_group_sizes

__all__ = [
    "PaddedGroups",
    "check_group_sizes",
    "grouped_dense",
    "pad_groups",
    "padding_alignment",
    "unpad_groups",
    "validate_group_sizes",
]

"""Times calls of one job, after checking its result. Prints the seconds that they all took.

Usage: python -m bench.peers.moe_jobs CALLS check|unchecked
       python -m bench.peers.moe_jobs CALLS memcpy|ours|one-thread|jax row|column new|reused ROWS
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from tensorferry import mxfp8
from tensorferry.jax import check_group_sizes

COLUMNS, GROUPS = 4096, 64
CHECKED_GROUPS = 256


def jitted_call(who: str) -> Callable[[], object]:
    """As little work as can be, so that the check's share shows."""

    @jax.jit
    def call(sizes: jax.Array) -> jax.Array:
        if who == "check":
            sizes = check_group_sizes(sizes, recipe="mxfp8", shape=(CHECKED_GROUPS * 128, 128, 128))
        return sizes + 1

    sizes = jnp.full(CHECKED_GROUPS, 128, jnp.int32)
    # JAX never gives its fast dispatch path to a function whose first call fails.
    call(sizes).block_until_ready()
    try:
        call(sizes + 1).block_until_ready()
    except (jax.errors.JaxRuntimeError, ValueError):
        pass
    else:
        if who == "check":
            sys.exit("the check passed bad sizes")
    return lambda: call(sizes).block_until_ready()


@partial(jax.jit, static_argnames="colwise")
def dequantize_in_jax(
    data: jax.Array, scales: jax.Array, sizes: jax.Array, colwise: bool
) -> jax.Array:
    """Gathers one scale for each block. The columns are a multiple of 128."""
    rows, columns = data.shape
    counts, tile = (sizes // 32, 4) if colwise else (sizes, 128)
    height, width = (rows // 32, columns) if colwise else (rows, columns // 32)
    padded = -(-counts // tile) * tile
    group = jnp.searchsorted(jnp.cumsum(counts), jnp.arange(height), side="right")
    i = (jnp.arange(height) - (jnp.cumsum(counts) - counts)[group])[:, None]
    j = jnp.arange(width)[None, :]
    r, c, tiles = (j, i, padded[group][:, None] // 4) if colwise else (i, j, width // 4)
    start = ((jnp.cumsum(padded) - padded) * width)[group][:, None]
    offset = start + 512 * (r // 128 * tiles + c // 4) + 16 * (r % 32) + 4 * (r % 128 // 32) + c % 4
    factors = jax.lax.bitcast_convert_type(scales[offset].astype(jnp.int32) << 23, jnp.float32)
    # Otherwise XLA may work the offset out again for each element.
    factors = jax.lax.optimization_barrier(factors)
    values = jax.lax.bitcast_convert_type(data, jnp.float8_e4m3fn).astype(jnp.float32)
    if colwise:
        return (values.reshape(height, 32, width) * factors[:, None]).reshape(data.shape)
    return (values.reshape(height, width, 32) * factors[..., None]).reshape(data.shape)


def dequantizing(who: str, direction: str, memory: str, rows: str) -> Callable[[], object]:
    random, colwise = np.random.default_rng(0), direction == "column"
    sizes = 32 * random.multinomial(int(rows) // 32, random.dirichlet(np.ones(GROUPS)))
    x = np.tile(random.standard_normal((1024, COLUMNS), np.float32), (int(rows) // 1024, 1))
    out = np.empty_like(x) if memory == "reused" else None
    if who == "memcpy":
        return x.copy if out is None else partial(np.copyto, out, x)

    data, scales = mxfp8.quantize_grouped(x, sizes, colwise=colwise)
    threads = 1 if who == "one-thread" else None
    ours = partial(
        mxfp8.dequantize_grouped, data, scales, sizes, colwise=colwise, out=out, threads=threads
    )
    peer = partial(dequantize_in_jax, *map(jnp.asarray, (data, scales, sizes)), colwise=colwise)
    if not np.array_equal(ours(), peer()):
        sys.exit("tensorferry and JAX disagree")
    return (lambda: peer().block_until_ready()) if who == "jax" else ours


def main(calls: str, who: str, *options: str) -> None:
    job = jitted_call(who) if "check" in who else dequantizing(who, *options)
    job()
    start = time.perf_counter()
    for _ in range(int(calls)):
        job()
    print(f"seconds: {time.perf_counter() - start}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""`live_rollout WAY SIZE SHARDS` times one RL step's conversion of arrays in memory.

Each way runs once untimed, which compiles, plans and touches its buffers, and then three times.
"""

import statistics
import sys
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bench.moe import MODEL, SIZES, to_native
from bench.workspace import CORES

Weights = dict[str, Any]
Step = Callable[[], object]


def memcpy(weights: Weights, shards: int) -> Step:
    pairs: list[tuple[Any, Any]] = []
    for array in weights.values():
        source = array.reshape(-1).view(np.uint8)
        parts = (np.array_split(each, CORES) for each in (np.empty_like(source), source))
        pairs += zip(*parts, strict=True)
    pool = ThreadPoolExecutor(CORES)
    return lambda: list(pool.map(lambda pair: np.copyto(*pair), pairs))


def jitted(weights: Weights, shards: int) -> Step:
    import jax

    arrays = jax.device_put(weights, may_alias=True)
    convert = jax.jit(lambda given: dict(to_native(jax.numpy, given, shards)))
    return lambda: jax.block_until_ready(convert(arrays))


def planned(weights: Weights, shards: int) -> Any:
    from tensorferry import rollout

    return rollout.Plan(weights, model=MODEL, target="native", shards=shards)


def reused(weights: Weights, shards: int) -> Step:
    plan = planned(weights, shards)
    out = dict(plan.stream(weights, out=plan.allocate()))
    unchecked = set(out)
    for name, expected in to_native(np, {k: v.view(np.uint16) for k, v in weights.items()}, shards):
        if np.array_equal(out[name].view(np.uint16), expected):
            unchecked.remove(name)
    if unchecked:
        sys.exit(f"wrong output: {sorted(unchecked)}")
    return lambda: deque(plan.stream(weights, out=out), maxlen=0)


def streamed(weights: Weights, shards: int) -> Step:
    plan = planned(weights, shards)
    return lambda: deque(plan.stream(weights), maxlen=0)


WAYS = {way.__name__: way for way in (memcpy, jitted, reused, streamed)}


def seconds_of(step: Step) -> float:
    start = time.perf_counter()
    result = step()  # noqa: F841 (freeing it is not part of the conversion)
    return time.perf_counter() - start


if __name__ == "__main__":
    step = WAYS[sys.argv[1]](SIZES[sys.argv[2]].weights(), int(sys.argv[3]))
    step()
    print(f"seconds: {statistics.median(seconds_of(step) for _ in range(3))}")

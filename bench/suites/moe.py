"""What the check of group sizes costs, and grouped MXFP8 dequantising beside memcpy and JAX."""

import sys
from collections.abc import Iterator
from functools import partial

from bench.race import Entry, Race, Targets
from bench.workspace import Workspace

CHECK_SECONDS = 10e-6
NO_TARGETS = Targets()


def entry(calls: int, label: str, *job: str, targets: Targets = NO_TARGETS) -> Entry:
    command = [sys.executable, "-m", "bench.peers.moe_jobs", str(calls), *job]
    return Entry(label, command, [], targets=targets, times_itself=True)


def check_race(calls: int) -> Race:
    targets = Targets(over_floor=round(calls * CHECK_SECONDS, 6))
    return Race(
        title=f"{calls} jitted calls of `sizes + 1`, 256 groups",
        floor=entry(calls, "Floor: unchecked", "unchecked"),
        ours=[entry(calls, "`check_group_sizes`", "check", targets=targets)],
        peers=[],
        repeats=5,
    )


def dequantize_races(calls: int, rows: int) -> Iterator[Race]:
    job, size, targets = partial(entry, calls), str(rows), Targets(floor_ratio=2)
    for direction in ("row", "column"):
        for memory in ("new", "reused"):
            case = (direction, memory, size)
            yield Race(
                title=f"Dequantising {rows} × 4096 in 64 groups {calls} times, {direction}-wise, "
                f"into {memory} memory",
                floor=job("Floor: `memcpy`", "memcpy", *case),
                ours=[
                    job("tensorferry", "ours", *case, targets=targets),
                    job("tensorferry, one thread", "one-thread", *case, targets=targets),
                ],
                peers=[job("jitted JAX", "jax", *case)] if memory == "new" else [],
                repeats=3,
            )


def races(workspace: Workspace) -> Iterator[Race]:
    yield check_race(1000 if workspace.smoke else 50_000)
    yield from dequantize_races(*((2, 1024) if workspace.smoke else (20, 16384)))

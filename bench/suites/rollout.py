"""A 4 GB MoE to the native layout: from live arrays, and from a checkpoint."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bench import entries, inputs
from bench.moe import MODEL, SIZES, Moe, to_native
from bench.qwen3 import Shape
from bench.race import Entry, Race, Targets
from bench.stores import HfReader
from bench.timer import execute
from bench.workspace import MIB, PROGRAM, BenchError, Workspace

JAX = "jitted JAX"
STORED = [sys.executable, "-m", "bench.peers.stored_rollout"]
PADDING_SHARDS = 4  # Each expert's 768 columns become 1024, so a fifth more is written than read.


def races(workspace: Workspace) -> Iterator[Race]:
    size = "smoke" if workspace.smoke else "full"
    for shards in (2, PADDING_SHARDS):
        yield live_race(size, shards)
    yield stored_race(workspace, size)


def live_race(size: str, shards: int) -> Race:
    def entry(label: str, way: str) -> Entry:
        command = [sys.executable, "-m", "bench.peers.live_rollout", way, size, str(shards)]
        return Entry(label, command, [], times_itself=True)

    targets = Targets(floor_ratio=2, speedup=(JAX, 2))
    return Race(
        title=f"Rollout of {SIZES[size].size / 1e9:.2f} GB from live arrays, {shards} shards",
        floor=entry("Floor: threaded `memcpy` of the source", "memcpy"),
        ours=[
            replace(entry("`plan.stream(out=...)`", "reused"), targets=targets),
            replace(entry("`plan.stream()`, which allocates", "streamed"), targets=targets),
        ],
        peers=[entry(JAX, "jitted")],
        repeats=3,
    )


def check_native(moe: Moe, output: Path) -> None:
    written = HfReader(output)
    weights = {name: array.view(np.uint16) for name, array in moe.weights().items()}
    for name, expected in to_native(np, weights, PADDING_SHARDS):
        if name not in written.files or not np.array_equal(written.read(name), expected):
            raise BenchError(f"{name} differs")


def stored_race(workspace: Workspace, size: str) -> Race:
    moe, output, shards = SIZES[size], workspace.output, str(PADDING_SHARDS)
    # Inputs are filed under the dense model of the same size.
    mlp = moe.experts * moe.width
    dense = Shape(moe.embed, mlp, moe.layers, moe.heads, moe.kv_heads, moe.head, moe.vocab, False)
    source = workspace.cached(
        f"{dense.name}/moe", 2 * moe.size, lambda folder: execute([*STORED, "save", size, folder])
    )
    frames = inputs.zstd_frames(workspace, dense, source)
    check = partial(check_native, moe)

    def ours(label: str, memory_mib: int) -> Entry:
        options = ["--target", "native", "--shards", shards, "--memory", f"{memory_mib}MiB"]
        return Entry(
            label,
            [PROGRAM, "rollout", source, output, "--model", MODEL, *options],
            [source],
            check,
            Targets(peak_rss=(memory_mib + entries.OVERHEAD_MIB) * MIB),
        )

    peer = Entry("Orbax and JAX", [*STORED, "convert", source, output, shards], [source], check)
    return Race(
        title=f"Rollout of {moe.size / 1e9:.2f} GB from zstd chunks to a file, {shards} shards",
        floor=entries.physical_floor(workspace, moe.size, frames),
        ours=[
            ours("tensorferry", entries.DEFAULT_MEMORY_MIB),
            ours("tensorferry `--memory 128MiB`", 128),
        ],
        peers=[replace(peer, once=True)],
        repeats=3,
        output_size=2 * moe.size,
    )

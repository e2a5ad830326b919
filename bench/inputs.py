"""The inputs of the races, each made on first use."""

import json
import struct
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from bench import maxtext
from bench.contents import CONTENTS
from bench.qwen3 import BFLOAT16, Shape, tensors
from bench.stores import OrbaxReader
from bench.timer import execute
from bench.workspace import PROGRAM, BenchError, Workspace

SHARD_ELEMENTS = 10**9
ZSTD_MAGIC = bytes.fromhex("28b52ffd")


def hf_model(workspace: Workspace, shape: Shape) -> Path:
    return workspace.cached(f"{shape.name}/hf", shape.size, partial(write_random_model, shape))


def maxtext_checkpoint(workspace: Workspace, shape: Shape) -> Path:
    """As MaxText's own converter writes it: scanned, with 16 zstd chunks per tensor."""
    source = hf_model(workspace, shape)
    return workspace.cached(
        f"{shape.name}/maxtext",
        shape.size,
        lambda folder: execute(maxtext.import_command(shape, source, folder)),
    )


def our_checkpoint(workspace: Workspace, shape: Shape) -> Path:
    source = hf_model(workspace, shape)
    return workspace.cached(
        f"{shape.name}/ours",
        shape.size,
        lambda folder: execute([PROGRAM, "convert", source, folder, "--force"]),
    )


def orbax_checkpoint(
    workspace: Workspace, shape: Shape, layout: str = "scanned", content: str = "weights"
) -> Path:
    """As Orbax writes it, in zstd chunks of up to 2 GiB: from one device, or 256 for `fsdp`."""
    save = [sys.executable, "-m", "bench.peers.orbax_save", str(hf_model(workspace, shape))]
    return workspace.cached(
        f"{shape.name}/{layout}-{content}".removesuffix("-weights"),
        2 * shape.size * sum(map(len, CONTENTS[content])),
        lambda folder: execute([*save, folder, layout, content]),
    )


def zstd_frames(workspace: Workspace, shape: Shape, checkpoint: Path) -> Path:
    """The checkpoint's own frames, one to a file, for the `zstd` program to read."""

    def make(folder: Path) -> None:
        steps = [OrbaxReader(checkpoint, int(step.name)) for step in checkpoint.glob("[0-9]")]
        chunks = [(reader, key) for reader in steps for key in chunk_keys(reader)]
        for number, (reader, key) in enumerate(chunks):
            value = memoryview(reader.store.read(key).result().value)
            # A value ends in its shard index: one offset, one length and a checksum.
            offset, length, _ = struct.unpack("<QQI", value[-20:])
            frame = value[offset : offset + length]
            if frame[:4] != ZSTD_MAGIC or length != len(value) - 20:
                raise BenchError(f"{key} in {checkpoint} is not a single zstd frame")
            (folder / f"{number}.zst").write_bytes(frame)

    return workspace.cached(f"{shape.name}/{checkpoint.name}-frames", shape.size, make)


def chunk_keys(reader: OrbaxReader) -> list[str]:
    keys = reader.keys_below("params.", "opt_state.")
    return [key for key in keys if not key.endswith("/zarr.json")]


def shards(shape: Shape) -> Iterator[dict[str, tuple[int, ...]]]:
    """Groups tensors into files by name, which keeps a layer together as in a real model."""
    shapes = {name: tensor.hf_shape for tensor in tensors(shape) for name in tensor.hf_names}
    shard: dict[str, tuple[int, ...]] = {}
    elements = 0
    for name in sorted(shapes):
        count = int(np.prod(shapes[name]))
        if shard and elements + count > SHARD_ELEMENTS:
            yield shard
            shard, elements = {}, 0
        shard[name] = shapes[name]
        elements += count
    yield shard


def write_random_model(shape: Shape, folder: Path) -> None:
    """Weights are normally distributed, so they compress as little as trained ones do."""
    random = np.random.default_rng(0)
    pool = (0.02 * random.standard_normal(2**16)).astype(BFLOAT16)  # Drawing from it is quicker.
    groups = list(shards(shape))
    weight_map = {}
    for number, group in enumerate(groups, 1):
        suffix = f"-{number:05}-of-{len(groups):05}" if len(groups) > 1 else ""
        file = f"model{suffix}.safetensors"
        arrays = {}
        for name, dimensions in group.items():
            arrays[name] = pool.take(random.integers(pool.size, size=dimensions, dtype=np.uint16))
            weight_map[name] = file
        save_file(arrays, folder / file, metadata={"format": "pt"})
    if len(groups) > 1:
        index = {"metadata": {"total_size": shape.size}, "weight_map": weight_map}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    (folder / "config.json").write_text(json.dumps(shape.config(), indent=2))

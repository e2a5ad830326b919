"""`orbax_save MODEL RUN LAYOUT [CONTENT]`: real Orbax saves a Qwen3.

`scanned` and `unscanned` are saved from one device. `fsdp` is scanned, and saved from 256.
`CONTENT` is a key of `CONTENTS`.
"""

import math
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bench.contents import CONTENTS, WEIGHTS, Step
from bench.qwen3 import BFLOAT16, Bits, Experts, Shape, Tensor, scaled, tensors
from bench.stores import HfReader

FSDP_DEVICES = 256


def embed_axis(tensor: Tensor) -> int | None:
    """The axis that MaxText's rules cut for FSDP. Norms are replicated."""
    words = tensor.name.split(".")
    if "scale" in words:
        return None
    if {"wo", "out", "embedding"} & set(words):
        return len(tensor.shape) - 1
    return len(tensor.shape) - 2 if isinstance(tensor, Experts) else 0


def sharded(bits: Bits, axis: int | None, path: Path) -> jax.Array:
    """Orbax wants the whole tree at once. Shards backed by a file spare it the memory."""
    devices = jax.devices()
    spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "fsdp")
    sharding = NamedSharding(Mesh(np.array(devices), ["fsdp"]), spec)
    if axis is None:
        return jax.device_put(bits.view(BFLOAT16), sharding)
    mapped = np.memmap(
        path, BFLOAT16, "w+", shape=(len(devices), *sharding.shard_shape(bits.shape))
    )
    for shard, part in zip(mapped.view(np.uint16), np.split(bits, len(devices), axis), strict=True):
        shard[...] = part
    shards = [
        jax.device_put(np.asarray(shard), device, may_alias=True)
        for shard, device in zip(mapped, devices, strict=True)
    ]
    return jax.make_array_from_single_device_arrays(bits.shape, sharding, shards)


def tree_of(model: Path, layout: str, step: Step, scratch: Path) -> dict[str, Any]:
    reader = HfReader(model)
    tree: dict[str, Any] = {"step": np.array(1, np.int32)} if len(step) > 1 else {}
    for tensor in tensors(Shape.read(model), layout != "unscanned"):
        bits = tensor.to_maxtext(reader.read)
        for root, doublings in step.items():
            name = tensor.name.replace(WEIGHTS, root, 1)
            *parents, leaf = name.split(".")
            node = tree
            for parent in parents:
                node = node.setdefault(parent, {})
            node[leaf] = sharded(scaled(bits, doublings), embed_axis(tensor), scratch / name)
    return tree


def main(model: Path, run: Path, layout: str, content: str = "weights") -> None:
    devices = math.gcd(Shape.read(model).embed, FSDP_DEVICES) if layout == "fsdp" else 1
    jax.config.update("jax_num_cpu_devices", devices)
    # Orbax refuses a tensor above this limit, and a stack of experts has 3.6 GB.
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=True, use_zarr3=True, save_concurrent_gb=4)
    options = ocp.CheckpointManagerOptions(enable_async_checkpointing=False)
    with ocp.CheckpointManager(run, item_handlers={"items": handler}, options=options) as saver:
        for number, step in enumerate(CONTENTS[content]):
            with tempfile.TemporaryDirectory(dir=run) as scratch:
                tree = tree_of(model, layout, step, Path(scratch))
                saver.save(number, args=ocp.args.Composite(items=ocp.args.PyTreeSave(tree)))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), *sys.argv[3:])

"""`orbax_save MODEL RUN scanned|unscanned`: real Orbax saves a Qwen3 from a single device."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from bench.qwen3 import BFLOAT16, Shape, tensors
from bench.stores import HfReader


def main(model: Path, run: Path, scanned: bool) -> None:
    reader = HfReader(model)
    tree: dict[str, Any] = {}
    # Orbax wants the whole tree at once. Arrays backed by files spare it the memory.
    with tempfile.TemporaryDirectory(dir=run) as scratch:
        for tensor in tensors(Shape.read(model), scanned):
            path = Path(scratch, tensor.name)
            tensor.to_maxtext(reader.read).tofile(path)
            mapped = np.asarray(np.memmap(path, BFLOAT16, "r", shape=tensor.shape))
            *parents, leaf = tensor.name.split(".")
            node = tree
            for parent in parents:
                node = node.setdefault(parent, {})
            node[leaf] = jax.device_put(mapped, may_alias=True)

        # Orbax refuses a tensor above this limit, and a stack of experts has 3.6 GB.
        handler = ocp.PyTreeCheckpointHandler(use_ocdbt=True, use_zarr3=True, save_concurrent_gb=4)
        options = ocp.CheckpointManagerOptions(enable_async_checkpointing=False)
        with ocp.CheckpointManager(run, item_handlers={"items": handler}, options=options) as saver:
            saver.save(0, args=ocp.args.Composite(items=ocp.args.PyTreeSave(tree)))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3] == "scanned")

"""A trainer's checkpoint, through real Orbax.

`save SIZE RUN` writes one. `convert RUN FOLDER SHARDS` restores it whole and converts it in JAX.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from safetensors.numpy import save_file

from bench.moe import SIZES, to_native

PREFIX = "params.params."


def checkpointer() -> ocp.Checkpointer:
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_zarr3=True))


def save(size: str, run: str) -> None:
    arrays = {PREFIX + name: array for name, array in SIZES[size].weights().items()}
    checkpointer().save(Path(run, "0/items"), jax.device_put(arrays, may_alias=True))


def convert(run: str, folder: str, shards: str) -> None:
    restored = checkpointer().restore(Path(run, "0/items"))
    weights = {name.removeprefix(PREFIX): array for name, array in restored.items()}
    native = jax.jit(lambda given: dict(to_native(jax.numpy, given, int(shards))))(weights)
    del restored, weights
    Path(folder).mkdir()
    save_file({k: np.asarray(v) for k, v in native.items()}, Path(folder, "model.safetensors"))


if __name__ == "__main__":
    if sys.argv[1] == "save":
        save(*sys.argv[2:])
    else:
        convert(*sys.argv[2:])

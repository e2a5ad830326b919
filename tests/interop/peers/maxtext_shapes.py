"""Builds real MaxText models abstractly, on eight CPU devices, and lists their parameters."""

import json
import os
from pathlib import Path
from typing import Any

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"

import jax  # noqa: E402
from flax import nnx  # noqa: E402
from jobs import serve  # noqa: E402
from maxtext.configs import pyconfig  # noqa: E402
from maxtext.utils import lora_utils, model_creation_utils  # noqa: E402

ON_CPU = [
    "run_name=interop",
    "hardware=cpu",
    "skip_jax_distributed_system=true",
    "enable_checkpointing=false",
    "log_config=false",
    "attention=dot_product",
    "override_model_config=true",
    "per_device_batch_size=1",
    "max_target_length=16",
    "max_prefill_predict_length=1",
]


def shapes(arguments: list[str]) -> dict[str, Any]:
    base = Path(pyconfig.__file__).with_name("base.yml")
    config = pyconfig.initialize(["", str(base), *ON_CPU, *arguments])
    if config.lora.enable_lora:
        model, mesh = model_creation_utils.from_pretrained(config)
        model = lora_utils.apply_lora_to_model(model, mesh, config)
    else:
        _, model = model_creation_utils.create_nnx_abstract_model(config)
    leaves = jax.tree.leaves_with_path(nnx.to_pure_dict(nnx.state(model, nnx.Param)))
    named = {"-".join(["params", *(str(key.key) for key in path)]): leaf for path, leaf in leaves}
    return {
        "shapes": json.dumps({name: leaf.shape for name, leaf in named.items()}),
        "bytes_per_device": sum(bytes_per_device(leaf) for leaf in named.values()),
    }


def bytes_per_device(leaf: Any) -> int:
    count = 1
    for extent in leaf.sharding.shard_shape(leaf.shape):
        count *= extent
    return count * leaf.dtype.itemsize


if __name__ == "__main__":
    serve(shapes)

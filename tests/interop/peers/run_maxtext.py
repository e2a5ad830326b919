"""Loads checkpoints into real MaxText models, through MaxText or Tunix, and runs them."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import nnx
from jobs import serve
from maxtext.configs import pyconfig
from maxtext.utils import model_creation_utils

BASE = Path(pyconfig.__file__).with_name("base.yml")
NO_CLOUD = [
    f"{key}=false"
    for key in (
        "enable_goodput_recording",
        "monitor_goodput",
        "monitor_step_time_deviation",
        "enable_gcp_goodput_metrics",
        "enable_gcp_step_deviation_metrics",
        "enable_rolling_window_goodput",
        "use_vertex_tensorboard",
        "enable_checkpoint_cloud_logger",
        "managed_mldiagnostics",
        "report_heartbeat_metric_for_gcp_monitoring",
        "report_performance_metric_for_gcp_monitoring",
    )
]
# How to compute, never what: everything about the model must come from the caller's arguments.
FLOAT32_ON_CPU = [
    "run_name=interop",
    "base_output_directory=maxtext-output",
    "hardware=cpu",
    "skip_jax_distributed_system=true",
    "jax_cache_dir=''",
    "log_config=false",
    "attention=dot_product",
    "sparse_matmul=false",
    "dtype=float32",
    "weight_dtype=float32",
    "matmul_precision=highest",
    "per_device_batch_size=1",
    "max_prefill_predict_length=1",
]


def build(arguments: list[str], length: int) -> tuple[Any, Any]:
    config = pyconfig.initialize(
        ["", str(BASE), *NO_CLOUD, *FLOAT32_ON_CPU, f"max_target_length={length}", *arguments]
    )
    model, _ = model_creation_utils.from_pretrained(config)
    return model, config


def forward(model: Any, config: Any, tokens: list[int]) -> dict[str, Any]:
    rows = (model.mesh.size, 1)  # A batch must divide among the devices.
    ids = np.tile(np.array(tokens, np.int32), rows)
    positions = np.tile(np.arange(len(tokens), dtype=np.int32), rows)
    step = nnx.jit(lambda m: m(ids, positions, np.ones_like(ids), enable_dropout=False))
    with model.mesh, nnx.logical_axis_rules(config.logical_axis_rules):
        return {"logits": np.asarray(step(model))[0]}


def logits(arguments: list[str], tokens: list[int]) -> dict[str, Any]:
    return forward(*build(arguments, len(tokens)), tokens)


def logits_and_types(arguments: list[str], tokens: list[int]) -> dict[str, Any]:
    model, config = build(arguments, len(tokens))
    types = {str(array.dtype) for array in jax.tree.leaves(nnx.state(model, nnx.Param))}
    return forward(model, config, tokens) | {"types": sorted(types)}


def logits_and_shards(arguments: list[str], tokens: list[int]) -> dict[str, Any]:
    """Also gives each parameter's shape, that of a device's shard, and that of a stored chunk."""
    model, config = build(arguments, len(tokens))
    stored = ocp.PyTreeCheckpointer().metadata(config.load_parameters_path).item_metadata.tree
    arrays = jax.tree.leaves_with_path(nnx.to_pure_dict(nnx.state(model, nnx.Param)))
    chunks = dict(jax.tree.leaves_with_path(stored["params"]["params"]))
    shapes = {
        jax.tree_util.keystr(path, simple=True, separator="."): [
            array.shape,
            array.sharding.shard_shape(array.shape),
            chunks[path].storage.chunk_shape,
        ]
        for path, array in arrays
    }
    return forward(model, config, tokens) | shapes


def leaf_names(tree: Any) -> list[str]:
    paths = [path for path, _ in jax.tree.leaves_with_path(tree)]
    return sorted(jax.tree_util.keystr(path, simple=True, separator=".") for path in paths)


def logits_and_image(arguments: list[str], tokens: list[int], pixels: str) -> dict[str, Any]:
    """Also gives the vision tower's embeddings, and the parameters that are built and stored."""
    model, config = build([*arguments, "dtype_mm=float32"], len(tokens))
    step = nnx.jit(lambda m, x: m.vision_encoder(x, deterministic=True)[0])
    with model.mesh, nnx.logical_axis_rules(config.logical_axis_rules):
        image = np.asarray(step(model, np.load(pixels)))
    stored = ocp.PyTreeCheckpointer().metadata(config.load_parameters_path).item_metadata.tree
    return forward(model, config, tokens) | {
        "image": image.reshape(-1, image.shape[-1]),
        "built": leaf_names(nnx.to_pure_dict(nnx.state(model, nnx.Param))),
        "stored": leaf_names(stored["params"]["params"]),
    }


def tunix_logits(
    arguments: list[str], tokens: list[int], root: str, adapter: bool, keep_rngs: bool
) -> dict[str, Any]:
    """Starts from random weights, so the logits are right only if Tunix restored them all."""
    from maxtext.integration.tunix.tunix_adapter import TunixMaxTextAdapter
    from tunix.sft.checkpoint_manager import CheckpointManager

    settings = [a for a in arguments if not a.startswith("load_parameters_path=")]
    model, config = build(settings, len(tokens))
    target = model if keep_rngs else nnx.clone(model)
    if not keep_rngs:
        nnx.pop(target, nnx.RngState)

    manager = CheckpointManager(root)
    if manager.latest_step() is None:
        raise FileNotFoundError(f"Tunix sees no finished step in {root}")
    manager.maybe_restore(TunixMaxTextAdapter(target) if adapter else target)
    manager.close()
    nnx.update(model, nnx.state(target, nnx.Param))
    return forward(model, config, tokens)


if __name__ == "__main__":
    serve(logits, logits_and_types, logits_and_shards, logits_and_image, tunix_logits)

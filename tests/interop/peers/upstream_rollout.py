"""Runs MaxText's own trainer-to-sampler converters on random weights of real models' shapes."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

# isort: off
from maxtext_shapes import ON_CPU  # First: it asks for eight devices.

# isort: on
import jax
import numpy as np
from flax import nnx, traverse_util
from jobs import serve
from maxtext.configs import pyconfig
from maxtext.integration.vllm import convert_utils, weight_converter
from maxtext.integration.vllm.torchax_converter.qwen35_moe import Qwen35MaxTextToVLLMConverter
from maxtext.utils import model_creation_utils

WIDTH_AXES = {"wi": 2, "wi_0": 2, "wi_1": 2, "wo": 1}


def build(arguments: list[str]) -> tuple[Any, dict[tuple[Any, ...], Any]]:
    base = Path(pyconfig.__file__).with_name("base.yml")
    config = pyconfig.initialize(["", str(base), *ON_CPU, *arguments])
    _, model = model_creation_utils.create_nnx_abstract_model(config)
    return config, traverse_util.flatten_dict(nnx.to_pure_dict(nnx.state(model, nnx.Param)))


def random_like(leaves: dict[tuple[Any, ...], Any]) -> dict[str, Any]:
    """Whole numbers that bfloat16 holds, and never 0, which is padding."""
    random = np.random.default_rng(0)
    values = {
        path: jax.numpy.asarray(random.integers(1, 257, leaf.shape), np.float32)
        for path, leaf in leaves.items()
    }
    return {"base": traverse_util.unflatten_dict(values)}


def both_sides(trainer: Any, sampler: Any) -> dict[str, Any]:
    sampler = weight_converter._to_pure_dict(sampler)
    leaves = traverse_util.flatten_dict({"trainer": trainer, "sampler": sampler})
    return {".".join(map(str, path)): np.asarray(v, np.float32) for path, v in leaves.items()}


def direct(arguments: list[str], sampler_arguments: list[str], shards: int) -> dict[str, Any]:
    config, scanned = build([*arguments, "scan_layers=true"])
    _, unscanned = build([*arguments, *sampler_arguments, "scan_layers=false"])
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:shards]), ("model",))
    target = {}
    for path, leaf in unscanned.items():
        # The converter reads the shard count off the target's sharding.
        axes = [None] * WIDTH_AXES[path[-1]] + ["model"] if path[-1] in WIDTH_AXES else []
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
        target[path] = jax.device_put(np.zeros(leaf.shape, np.float32), sharding)
    trainer = random_like(scanned)
    converter = weight_converter.MaxTextToMaxTextConverter(config, tp=shards)
    return both_sides(trainer, converter.convert(trainer, traverse_util.unflatten_dict(target)))


def native(arguments: list[str], shards: int) -> dict[str, Any]:
    config, scanned = build([*arguments, "scan_layers=true"])
    trainer = random_like(scanned)
    rules = weight_converter.MODEL_TO_CONVERSION_RULES["qwen3_moe"]
    converter = weight_converter.WeightConverter(rules, tp=shards, config=config)
    return both_sides(trainer, converter.convert(trainer))


def native_hybrid(arguments: list[str], shards: int) -> dict[str, Any]:
    config, scanned = build([*arguments, "scan_layers=true"])
    trainer = random_like(scanned)
    settings = SimpleNamespace(**config.get_keys() | {"rollout_tensor_parallelism": shards})
    # This converter still expects one module for each place in the cycle.
    decoder = trainer["base"]["decoder"]
    local, last = decoder["layers"]["local_layers"], config.inhomogeneous_layer_cycle_interval - 1
    places = {
        f"layer_{at}": jax.tree.map(lambda x, at=at: x[:, :, at], local) for at in range(last)
    }
    places[f"layer_{last}"] = decoder["layers"]["global_layer"]
    older = {"base": trainer["base"] | {"decoder": decoder | {"layers": places}}}
    return both_sides(trainer, Qwen35MaxTextToVLLMConverter(settings, None).convert(older))


def fuse(width: int, shards: int, lanes: int) -> dict[str, Any]:
    gate, up = np.random.default_rng(0).normal(size=(2, 3, 5, width)).astype(np.float32)
    shape = (3, 5, 2 * convert_utils.compute_padded_moe_mlp_dim(width, shards))
    fused = convert_utils._interleave_moe_weights(gate, up, shape, shards, lane_size=lanes)
    return {"wi_0": gate, "wi_1": up, "wi": np.asarray(fused)}


if __name__ == "__main__":
    serve(direct, native, native_hybrid, fuse)

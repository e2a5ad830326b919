"""Asks real MaxText what it makes of a command line: its settings, its mesh, and its remat tags."""

import gc
import json
import math
import os
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from flax import nnx
from jobs import serve

gc.set_threshold(1_000_000)  # The loader copies its whole tree many times over.
jax.config.update("jax_num_cpu_devices", 8)
jax.devices()  # Before MaxText writes its dump flags into XLA_FLAGS.

from maxtext.configs import pyconfig, types  # noqa: E402
from maxtext.utils import max_utils, sharding  # noqa: E402

# The loader would otherwise look for the other hosts of a cluster.
max_utils.maybe_initialize_jax_distributed_system = lambda keys: None
QUIET = ["log_config=false", "jax_cache_dir=''"]


def load(file: str, words: list[str], trainer: str, variables: dict[str, str]) -> Any:
    schema = types.RLConfig if trainer == "rl" else types.MaxTextConfig
    with mock.patch.dict(os.environ, variables):
        # The public function would also write each error to /dev/termination-log.
        loaded = pyconfig._initialize_pydantic(["", file, *words], config_class=schema)
    return pyconfig.HyperParameters(loaded)


def answer(value: dict[str, Any]) -> dict[str, Any]:
    return {"json": json.dumps(value, default=lambda v: getattr(v, "value", str(v)))}


def settings(
    file: str, words: list[str], trainer: str, variables: dict[str, str]
) -> dict[str, Any]:
    try:
        return answer({"settings": load(file, words, trainer, variables).get_keys()})
    except Exception as error:
        return answer({"rejected": f"{type(error).__name__}: {error}"[:400]})


def abstract_model(words: list[str]) -> tuple[Any, Any, Any]:
    from maxtext.utils import maxtext_utils, model_creation_utils  # Slow, and seldom needed.

    base = str(Path(pyconfig.__file__).with_name("base.yml"))
    config = load(base, [*QUIET, *words], "pretrain", {})
    mesh = maxtext_utils.get_mesh_from_config(config)
    return config, mesh, model_creation_utils.create_nnx_abstract_model(config, mesh)[1]


def placed(words: list[str]) -> dict[str, Any]:
    """The parameters' bytes on a device, if a run would get as far as placing them."""
    try:
        config, mesh, model = abstract_model(words)
        parameters = nnx.state(model, nnx.Param)
        leaves = jax.tree.leaves(parameters)
        size = sum(math.prod(p.sharding.shard_shape(p.shape)) * p.dtype.itemsize for p in leaves)
        sharding.assert_params_sufficiently_sharded(parameters, mesh, config.sharding_tolerance)
    except (ValueError, AssertionError) as error:
        return answer({"rejected": str(error)[:400]})
    return answer({"bytes": size})


def count_names(jaxpr: Any, times: int, found: dict[str, int]) -> None:
    for equation in jaxpr.eqns:
        if equation.primitive.name == "name":
            value = equation.outvars[0].aval
            name = equation.params["name"]
            found[name] = found.get(name, 0) + times * value.size * value.dtype.itemsize
        for inner in equation.params.values():
            inner = getattr(inner, "jaxpr", inner)
            if hasattr(inner, "eqns"):
                count_names(inner, times * equation.params.get("length", 1), found)


def tags(words: list[str]) -> dict[str, Any]:
    """The bytes under each checkpoint_name of a forward pass, on all devices together."""
    config, mesh, model = abstract_model(words)
    graph, state = nnx.split(model)
    ids = np.ones((config.micro_batch_size_to_train_on, config.max_target_length), np.int32)
    with mesh, nnx.logical_axis_rules(config.logical_axis_rules):
        traced = jax.make_jaxpr(
            lambda s: nnx.merge(graph, s, copy=True)(ids, ids, ids, enable_dropout=False)
        )(state)
    found: dict[str, int] = {}
    count_names(traced.jaxpr, 1, found)
    return answer(found)


if __name__ == "__main__":
    serve(settings, placed, tags)

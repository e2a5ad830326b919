"""Runs MaxText's real trainers, which resume where a run has a step, and keeps their losses."""

from typing import Any
from unittest import mock

import jax
import numpy as np
import orbax.checkpoint as ocp
import run_trainers
from absl import flags
from flax import nnx
from jobs import serve
from maxtext.common.metric_logger import MetricLogger
from run_maxtext import build, forward


def with_losses(trainer: Any, arguments: list[str], tokens: list[int]) -> dict[str, Any]:
    losses: dict[int, float] = {}
    real = MetricLogger.write_metrics

    def watched(logger: Any, metrics: Any, step: int, *more: Any, **keywords: Any) -> None:
        if metrics:
            losses[int(step)] = float(metrics["scalar"]["learning/loss"])
        real(logger, metrics, step, *more, **keywords)

    # The pre-trainer changes this for the whole process, and train_sft does not.
    jax.config.update("jax_default_prng_impl", "threefry2x32")
    with mock.patch.object(MetricLogger, "write_metrics", watched):
        trained = trainer(arguments, tokens)
    return trained | {"steps": list(losses), "losses": list(losses.values())}


def pretrain(arguments: list[str], tokens: list[int]) -> dict[str, Any]:
    return with_losses(run_trainers.pretrain, arguments, tokens)


def sft(arguments: list[str], tokens: list[int]) -> dict[str, Any]:
    return with_losses(run_trainers.sft, arguments, tokens)


def mean(arguments: list[str], trees: list[str], tokens: list[int]) -> dict[str, Any]:
    """The logits of a model whose weights NumPy has averaged from what Orbax restores."""
    settings = [word for word in arguments if not word.startswith("load_parameters_path=")]
    model, config = build(settings, len(tokens))
    steps = [ocp.PyTreeCheckpointer().restore(tree)["params"]["params"] for tree in trees]
    weights = nnx.state(model, nnx.Param)
    nnx.replace_by_pure_dict(weights, jax.tree.map(lambda *each: np.mean(each, 0), *steps))
    nnx.update(model, weights)
    return forward(model, config, tokens)


if __name__ == "__main__":
    flags.FLAGS.mark_as_parsed()
    serve(pretrain, sft, mean)

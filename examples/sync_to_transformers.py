"""Trains a scanned MaxText model in one process, and syncs it to transformers in another.

After each step, the two models' logits are compared. It needs MaxText, transformers and torch.
"""

import multiprocessing
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import tensorferry
from tensorferry.sync import Receiver, Sender

STEPS = 3
TOKENS = np.array([[(37 * position + 5) % 90 for position in range(32)]], np.int32)
TOLERANCE = 1e-4

# One small Qwen3, as each side spells it.
MAXTEXT = {
    "model_name": "qwen3-0.6b",
    "override_model_config": True,
    "scan_layers": True,
    "base_emb_dim": 40,
    "base_mlp_dim": 56,
    "base_num_decoder_layers": 3,
    "base_num_query_heads": 4,
    "base_num_kv_heads": 2,
    "head_dim": 16,
    "vocab_size": 90,
    "logits_via_embedding": False,
}
TRANSFORMERS: dict[str, Any] = {
    "hidden_size": 40,
    "intermediate_size": 56,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 90,
    "tie_word_embeddings": False,
    "rope_theta": 1e6,
}
FLOAT32_ON_CPU = f"""
    run_name=example hardware=cpu skip_jax_distributed_system=true jax_cache_dir='' log_config=false
    attention=dot_product dtype=float32 weight_dtype=float32 matmul_precision=highest
    per_device_batch_size=1 max_prefill_predict_length=1 max_target_length={TOKENS.size}
"""


def sampler(trainer: Connection) -> None:
    import torch
    from transformers import Qwen3Config, Qwen3ForCausalLM

    # Its weights are random, so it can agree with the trainer only if every tensor arrives.
    model = Qwen3ForCausalLM(Qwen3Config(**TRANSFORMERS)).eval().requires_grad_(False)
    weights = dict(model.named_parameters())

    def load(name: str, array: np.ndarray) -> None:
        weights[name].copy_(tensorferry.arrays.to_torch(array))

    with Receiver(load, expect=weights) as receiver:
        trainer.send(receiver.address)
        for step in range(1, STEPS + 1):
            receiver.receive()
            receiver.require(step)
            trainer.send(model(torch.from_numpy(TOKENS)).logits.numpy())


def trainer(scratch: str, sampler: Connection) -> None:
    import jax
    import optax
    from flax import nnx
    from maxtext.configs import pyconfig
    from maxtext.utils import model_creation_utils

    arguments = [f"{key}={value}" for key, value in MAXTEXT.items()]
    base = str(Path(pyconfig.__file__).with_name("base.yml"))
    config = pyconfig.initialize(
        ["", base, *arguments, *FLOAT32_ON_CPU.split(), f"base_output_directory={scratch}"]
    )
    model, mesh = model_creation_utils.from_pretrained(config)
    graph, params, rest = nnx.split(model, nnx.Param, ...)

    @jax.jit
    def forward(params: Any) -> Any:
        positions = np.arange(TOKENS.size, dtype=np.int32)[None]
        model = nnx.merge(graph, params, rest, copy=True)
        return model(TOKENS, positions, np.ones_like(TOKENS), enable_dropout=False)

    @jax.jit
    def train(params: Any) -> Any:
        def loss(params: Any) -> Any:
            logits = forward(params)[:, :-1]
            return optax.softmax_cross_entropy_with_integer_labels(logits, TOKENS[:, 1:]).mean()

        return jax.tree.map(
            lambda weight, slope: weight - 0.1 * slope, params, jax.grad(loss)(params)
        )

    plan = tensorferry.rollout.Plan(params, target="hf", overrides=MAXTEXT)
    with mesh, nnx.logical_axis_rules(config.logical_axis_rules), Sender(sampler.recv()) as sender:
        ours = np.asarray(forward(params))
        for step in range(1, STEPS + 1):
            params = train(params)
            receipt = sender.send(plan.stream(params), version=step)
            before, ours, theirs = ours, np.asarray(forward(params)), sampler.recv()
            gap = np.abs(ours - theirs).max()
            print(
                f"step {step}: {len(receipt.digests)} tensors applied; the logits moved by "
                f"{np.abs(ours - before).max():.2g} and agree within {gap:.1e}"
            )
            if not gap < TOLERANCE:
                sys.exit("The two models disagree.")


if __name__ == "__main__":
    near, far = multiprocessing.Pipe()
    processes = multiprocessing.get_context("spawn")
    processes.Process(target=sampler, args=[far], daemon=True).start()
    far.close()
    with tempfile.TemporaryDirectory() as scratch:
        trainer(scratch, near)

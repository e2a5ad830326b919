"""A slice of Qwen3-30B-A3B as a trainer holds it, and its native layout in array operations."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.qwen3 import BFLOAT16

MODEL = "qwen3-30b-a3b"
PERIOD = 2**23 + 9  # Longer than zstd's window, and no multiple of any row.


@dataclass(frozen=True)
class Moe:
    layers: int = 3
    embed: int = 2048
    heads: int = 32
    kv_heads: int = 4
    head: int = 128
    experts: int = 128
    width: int = 768
    vocab: int = 16384  # Cut down, so that the experts are the bulk, as in the whole model.

    def shapes(self) -> dict[str, tuple[int, ...]]:
        layer = {
            "pre_self_attention_layer_norm.scale": (self.embed,),
            "post_self_attention_layer_norm.scale": (self.embed,),
            "self_attention.query.kernel": (self.embed, self.heads, self.head),
            "self_attention.key.kernel": (self.embed, self.kv_heads, self.head),
            "self_attention.value.kernel": (self.embed, self.kv_heads, self.head),
            "self_attention.out.kernel": (self.heads, self.head, self.embed),
            "self_attention.query_norm.scale": (self.head,),
            "self_attention.key_norm.scale": (self.head,),
            "moe_block.gate.kernel": (self.embed, self.experts),
            "moe_block.wi_0": (self.experts, self.embed, self.width),
            "moe_block.wi_1": (self.experts, self.embed, self.width),
            "moe_block.wo": (self.experts, self.width, self.embed),
        }
        return {f"decoder.layers.{k}": (s[0], self.layers, *s[1:]) for k, s in layer.items()} | {
            "token_embedder.embedding": (self.vocab, self.embed),
            "decoder.decoder_norm.scale": (self.embed,),
            "decoder.logits_dense.kernel": (self.embed, self.vocab),
        }

    @property
    def size(self) -> int:
        return sum(2 * int(np.prod(shape)) for shape in self.shapes().values())

    def weights(self) -> dict[str, Any]:
        """Normally distributed, and aligned so that JAX shares them."""
        random = np.random.default_rng(0)
        noise = (0.02 * random.standard_normal(2 * PERIOD, np.float32)).astype(BFLOAT16)
        arrays = {}
        for name, shape in self.shapes().items():
            count = int(np.prod(shape))
            memory = np.empty(count + 32, BFLOAT16)
            flat = memory[-memory.ctypes.data % 64 // 2 :][:count]
            for start in range(0, count, PERIOD):
                part = flat[start : start + PERIOD]
                part[:] = noise[random.integers(PERIOD) :][: len(part)]
            arrays[name] = flat.reshape(shape)
        return arrays


SIZES = {"full": Moe(), "smoke": Moe(embed=64, head=16, experts=8, vocab=256)}


def to_native(xp: Any, weights: dict[str, Any], shards: int) -> Iterator[tuple[str, Any]]:
    """With `xp` as numpy or jax.numpy. There must be no more shards than KV heads."""
    yield "vllm_model.model.embed_tokens.weight", weights["token_embedder.embedding"]
    yield "vllm_model.model.norm.weight", weights["decoder.decoder_norm.scale"]
    yield "vllm_model.lm_head.weight", weights["decoder.logits_dense.kernel"].T
    for layer in range(weights["decoder.layers.moe_block.wo"].shape[1]):
        own = {
            name.removeprefix("decoder.layers."): stacked[:, layer]
            for name, stacked in weights.items()
            if name.startswith("decoder.layers.")
        }
        for name, value in _layer_to_native(xp, own, shards).items():
            yield f"vllm_model.model.layers.{layer}.{name}", value


def _layer_to_native(xp: Any, own: dict[str, Any], shards: int) -> dict[str, Any]:
    experts, embed, width = own["moe_block.wi_0"].shape
    qkv = [own[f"self_attention.{part}.kernel"] for part in ("query", "key", "value")]
    qkv = [kernel.reshape(embed, shards, -1) for kernel in qkv]
    halves = [own[f"moe_block.wi_{half}"].reshape(experts, embed, shards, -1) for half in (0, 1)]
    if padding := -(width // shards) % 128:
        halves = [xp.pad(half, [(0, 0)] * 3 + [(0, padding)]) for half in halves]
    return {
        "input_layernorm.weight": own["pre_self_attention_layer_norm.scale"],
        "post_attention_layernorm.weight": own["post_self_attention_layer_norm.scale"],
        "self_attn.qkv_proj.weight": xp.concatenate(qkv, axis=2).reshape(embed, -1).T,
        "self_attn.o_proj.weight": own["self_attention.out.kernel"].reshape(-1, embed).T,
        "self_attn.q_norm.weight": own["self_attention.query_norm.scale"],
        "self_attn.k_norm.weight": own["self_attention.key_norm.scale"],
        "mlp.gate.weight": own["moe_block.gate.kernel"].T,
        "mlp.experts.w13_weight": xp.concatenate(halves, axis=3).reshape(experts, embed, -1),
        "mlp.experts.w2_weight": own["moe_block.wo"],
    }

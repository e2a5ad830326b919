"""Sampler layouts worked out in NumPy, from the index formulas, and tiny trees to try them on."""

import re

import numpy as np
from support import nest
from tensorferry import rollout

MOE = "qwen3-30b-a3b"
QUIET = "ignore::tensorferry.TensorferryWarning"


def roll(flat, **options):
    return dict(rollout.stream(nest(flat), **options))


def moe_tree(layers=2, embed=3, heads=8, kv=2, head=2, experts=2, width=8, dtype=np.float32):
    """A scanned Qwen3-MoE of random values."""
    layer = {
        "pre_self_attention_layer_norm.scale": (embed,),
        "post_self_attention_layer_norm.scale": (embed,),
        "self_attention.query.kernel": (embed, heads, head),
        "self_attention.key.kernel": (embed, kv, head),
        "self_attention.value.kernel": (embed, kv, head),
        "self_attention.out.kernel": (heads, head, embed),
        "self_attention.query_norm.scale": (head,),
        "self_attention.key_norm.scale": (head,),
        "moe_block.gate.kernel": (embed, experts),
        "moe_block.wi_0": (experts, embed, width),
        "moe_block.wi_1": (experts, embed, width),
        "moe_block.wo": (experts, width, embed),
    }
    shapes = {f"decoder.layers.{k}": (s[0], layers, *s[1:]) for k, s in layer.items()} | {
        "token_embedder.embedding": (5, embed),
        "decoder.decoder_norm.scale": (embed,),
        "decoder.logits_dense.kernel": (embed, 5),
    }
    random = np.random.default_rng(0)
    return {k: (1 + random.random(s, np.float32)).astype(dtype) for k, s in shapes.items()}


def shard_major(matrices, shards):
    parts = [np.split(matrix, shards) for matrix in matrices]
    return np.concatenate([part[shard] for shard in range(shards) for part in parts])


def fused_experts(gate, up, shards, room, lanes=False):
    width = gate.shape[2]
    shard, at = np.divmod(np.arange(width), width // shards)
    fused = np.zeros((*gate.shape[:2], 2 * shards * room), gate.dtype)
    for half, kernel in enumerate((gate, up)):
        within = 256 * (at // 128) + 128 * half + at % 128 if lanes else half * room + at
        fused[:, :, 2 * room * shard + within] = kernel
    return fused


def native_from_hf(hf, kv_heads, shards, lanes=False):
    """As vLLM's loader fills its own tensors."""
    hf, native = dict(hf), {}

    def repeated(rows):
        heads = rows.reshape(kv_heads, -1, *rows.shape[1:])
        return np.repeat(heads, max(shards // kv_heads, 1), axis=0).reshape(-1, *rows.shape[1:])

    for name in [name for name in hf if re.search(r"experts\.0\.(down_proj|w2)", name)]:
        module = name[: name.index("0.", name.index("experts"))]
        gate, up, down = (
            np.stack([hf.pop(key).T for key in _experts(hf, module, spellings)])
            for spellings in ("gate_proj|w1", "up_proj|w3", "down_proj|w2")
        )
        room = -(-gate.shape[2] // shards // 128) * 128
        native[module + "w13_weight"] = fused_experts(gate, up, shards, room, lanes)
        native[module + "w2_weight"] = down
    for name in [name for name in hf if ".q_proj." in name]:
        q, k, v = (hf.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv")
        fused = shard_major([q, repeated(k), repeated(v)], shards)
        native[name.replace("q_proj", "qkv_proj")] = fused
    for name in [name for name in hf if ".gate_proj." in name]:
        halves = [hf.pop(name), hf.pop(name.replace("gate_proj", "up_proj"))]
        native[name.replace("gate_proj", "gate_up_proj")] = shard_major(halves, shards)
    return {f"vllm_model.{name}": value for name, value in (native | hf).items()}


def _experts(hf, module, spellings):
    found = {}
    for name in hf:
        if match := re.fullmatch(rf"{re.escape(module)}(\d+)\.(?:{spellings})\.weight", name):
            found[int(match[1])] = name
    return [found[expert] for expert in sorted(found)]

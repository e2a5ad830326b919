"""Random Hugging Face models that are small, but large enough not to hide a fault."""

import functools
import json
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

Array = np.ndarray[Any, Any]
Tensors = dict[str, Array]

# More than ten layers, with a remainder after Gemma 3's cycle of six. The query and output
# projections are square, and the roots of the head and hidden sizes are not powers of two.
LAYERS, EMBED, HEADS, KV_HEADS, HEAD, MLP, VOCAB = 14, 48, 4, 2, 12, 80, 200

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
GEMMA = {"tie_word_embeddings": True, "query_pre_attn_scalar": HEAD, "sliding_window": 100}
FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {"model_type": "llama", "rope_theta": 5e5, "rope_scaling": LLAMA3_ROPE},
    "mistral": {"model_type": "mistral", "rope_theta": 1e6, "sliding_window": None},
    "qwen2.5": {"model_type": "qwen2", "rope_theta": 1e6},
    "qwen3": {"model_type": "qwen3", "rope_theta": 1e6, "tie_word_embeddings": True},
    "gemma2": {"model_type": "gemma2", "rope_theta": 1e4, **GEMMA},
    "gemma3": {"model_type": "gemma3_text", "rope_theta": 1e6, **GEMMA},
}
# One with a fold and a RoPE reorder, one with neither, and one with a cycle of layers.
DENSE = ("llama", "qwen3", "gemma2")

# More than ten experts. GPT-OSS's are square, as published.
EXPERTS, INNER, RANK, ROTARY = 12, 20, 16, 4
ROUTED = {"num_experts_per_tok": 3, "moe_intermediate_size": INNER}
SPARSE: dict[str, dict[str, Any]] = {
    "qwen3-moe": {"model_type": "qwen3_moe", "num_experts": EXPERTS, "norm_topk_prob": True}
    | ROUTED,
    "deepseek3": {"model_type": "deepseek_v3", "n_routed_experts": EXPERTS, **ROUTED}
    | {"n_group": 4, "topk_group": 2, "first_k_dense_replace": 0, "q_lora_rank": None}
    | {"kv_lora_rank": RANK, "qk_rope_head_dim": ROTARY, "qk_nope_head_dim": HEAD - ROTARY}
    | {"v_head_dim": HEAD, "num_key_value_heads": HEADS},
    "gpt-oss": {"model_type": "gpt_oss", "num_local_experts": EXPERTS, "num_experts_per_tok": 3}
    | {"intermediate_size": EMBED},
}
# These have too many kinds of tensor to describe here, so they come from the tests' data.
GOLDENS = ("deepseek3.2-671b", "deepseek4", "deepseek4-hca8", "gemma4-31b", "qwen3-vl-2b")
GOLDEN_DATA = Path(__file__).parents[1] / "tests/data"
Shapes = dict[str, tuple[int, ...]]


def mlp_shapes(module: str, inner: int) -> Shapes:
    sides = {"gate": (inner, EMBED), "up": (inner, EMBED), "down": (EMBED, inner)}
    return {f"{module}.{role}_proj.weight": shape for role, shape in sides.items()}


def expert_shapes(family: str) -> Shapes:
    if family == "gpt-oss":
        return {
            "mlp.router.weight": (EXPERTS, EMBED),
            "mlp.router.bias": (EXPERTS,),
            "mlp.experts.gate_up_proj": (EXPERTS, EMBED, 2 * EMBED),
            "mlp.experts.gate_up_proj_bias": (EXPERTS, 2 * EMBED),
            "mlp.experts.down_proj": (EXPERTS, EMBED, EMBED),
            "mlp.experts.down_proj_bias": (EXPERTS, EMBED),
        }
    shapes: Shapes = {"mlp.gate.weight": (EXPERTS, EMBED)}
    for expert in range(EXPERTS):
        shapes |= mlp_shapes(f"mlp.experts.{expert}", INNER)
    if family == "deepseek3":
        shapes |= mlp_shapes("mlp.shared_experts", INNER)
        shapes["mlp.gate.e_score_correction_bias"] = (EXPERTS,)
    return shapes


def layer_shapes(family: str) -> Shapes:
    shapes: Shapes = {
        "input_layernorm.weight": (EMBED,),
        "post_attention_layernorm.weight": (EMBED,),
        "self_attn.o_proj.weight": (EMBED, HEADS * HEAD),
    }
    shapes |= expert_shapes(family) if family in SPARSE else mlp_shapes("mlp", MLP)
    if family == "deepseek3":
        return shapes | {
            "self_attn.q_proj.weight": (HEADS * HEAD, EMBED),
            "self_attn.kv_a_proj_with_mqa.weight": (RANK + ROTARY, EMBED),
            "self_attn.kv_a_layernorm.weight": (RANK,),
            "self_attn.kv_b_proj.weight": (HEADS * (2 * HEAD - ROTARY), RANK),
        }
    if family == "gpt-oss":
        shapes |= {"self_attn.sinks": (HEADS,), "self_attn.o_proj.bias": (EMBED,)}
    for letter, heads in (("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS)):
        shapes[f"self_attn.{letter}_proj.weight"] = (heads * HEAD, EMBED)
        if family in ("qwen2.5", "gpt-oss"):
            shapes[f"self_attn.{letter}_proj.bias"] = (heads * HEAD,)
        if family in ("qwen3", "qwen3-moe", "gemma3") and letter != "v":
            shapes[f"self_attn.{letter}_norm.weight"] = (HEAD,)
    if family.startswith("gemma"):
        shapes |= {f"{at}_feedforward_layernorm.weight": (EMBED,) for at in ("pre", "post")}
    return shapes


@functools.cache
def golden_files() -> dict[str, bytes]:
    files = {}
    for packed in GOLDEN_DATA.glob("golden-0.2.7*.tar.xz"):
        with tarfile.open(packed) as archive:
            for member in archive:
                if "/hf/" in member.name and (file := archive.extractfile(member)):
                    files[member.name] = file.read()
    return files


def write_golden(folder: Path, family: str, dtype: Any) -> Path:
    saved = safetensors.numpy.load(golden_files()[f"{family}/hf/model.safetensors"])
    tensors = {k: v.astype(dtype) if v.dtype == np.float32 else v for k, v in saved.items()}
    folder.mkdir(parents=True)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_bytes(golden_files()[f"{family}/hf/config.json"])
    return folder


def write_model(folder: Path, family: str, dtype: Any, seed: int) -> Path:
    if family in GOLDENS:
        return write_golden(folder, family, dtype)
    random = np.random.default_rng(seed)
    config: dict[str, Any] = {
        "num_hidden_layers": LAYERS,
        "hidden_size": EMBED,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD,
        "intermediate_size": MLP,
        "vocab_size": VOCAB,
        "eos_token_id": 2,
    } | (FAMILIES | SPARSE)[family]
    shapes: Shapes = {
        "model.embed_tokens.weight": (VOCAB, EMBED),
        "model.norm.weight": (EMBED,),
    }
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (VOCAB, EMBED)
    for layer in range(LAYERS):
        shapes |= {f"model.layers.{layer}.{k}": v for k, v in layer_shapes(family).items()}

    def values(name: str, shape: tuple[int, ...]) -> Array:
        centre = 1.0 if "norm" in name and not family.startswith("gemma") else 0.0
        spread = shape[-1] ** -0.5 if len(shape) > 1 else 0.2
        return random.normal(centre, spread, shape).astype(np.float32).astype(dtype)

    folder.mkdir(parents=True)
    tensors = {name: values(name, shape) for name, shape in shapes.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    return folder

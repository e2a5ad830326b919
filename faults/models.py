"""Random Hugging Face models that are small, but large enough not to hide a fault."""

import json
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


def layer_shapes(family: str) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {
        "input_layernorm.weight": (EMBED,),
        "post_attention_layernorm.weight": (EMBED,),
        "self_attn.o_proj.weight": (EMBED, HEADS * HEAD),
        "mlp.gate_proj.weight": (MLP, EMBED),
        "mlp.up_proj.weight": (MLP, EMBED),
        "mlp.down_proj.weight": (EMBED, MLP),
    }
    for letter, heads in (("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS)):
        shapes[f"self_attn.{letter}_proj.weight"] = (heads * HEAD, EMBED)
        if family == "qwen2.5":
            shapes[f"self_attn.{letter}_proj.bias"] = (heads * HEAD,)
        if family in ("qwen3", "gemma3") and letter != "v":
            shapes[f"self_attn.{letter}_norm.weight"] = (HEAD,)
    if family.startswith("gemma"):
        shapes |= {f"{at}_feedforward_layernorm.weight": (EMBED,) for at in ("pre", "post")}
    return shapes


def write_model(folder: Path, family: str, dtype: Any, seed: int) -> Path:
    random = np.random.default_rng(seed)
    config = FAMILIES[family] | {
        "num_hidden_layers": LAYERS,
        "hidden_size": EMBED,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD,
        "intermediate_size": MLP,
        "vocab_size": VOCAB,
        "eos_token_id": 2,
    }
    shapes: dict[str, tuple[int, ...]] = {
        "model.embed_tokens.weight": (VOCAB, EMBED),
        "model.norm.weight": (EMBED,),
    }
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (VOCAB, EMBED)
    for layer in range(LAYERS):
        shapes |= {f"model.layers.{layer}.{k}": v for k, v in layer_shapes(family).items()}

    def values(name: str, shape: tuple[int, ...]) -> Array:
        centre = 1.0 if "norm" in name and not family.startswith("gemma") else 0.0
        spread = shape[-1] ** -0.5 if len(shape) == 2 else 0.2
        return random.normal(centre, spread, shape).astype(np.float32).astype(dtype)

    folder.mkdir(parents=True)
    tensors = {name: values(name, shape) for name, shape in shapes.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    return folder

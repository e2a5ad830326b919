"""Makes tiny goldens with transformers and MaxText's own converter, as tests/data keeps them.

Usage: build/peers/maxtext/bin/python tests/interop/peers/make_goldens.py FOLDER [NAME...]
"""

import importlib.metadata
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import run_maxtext
import run_transformers
import safetensors.numpy
import torch
import transformers
from maxtext.checkpoint_conversion import to_maxtext

# MaxText's name and transformers', for the sizes that all share: over ten layers and experts.
SIZES = [
    ("base_emb_dim", "hidden_size", 16),
    ("base_num_decoder_layers", "num_hidden_layers", 12),
    ("base_num_query_heads", "num_attention_heads", 2),
    ("vocab_size", "vocab_size", 72),
    ("base_moe_mlp_dim", "moe_intermediate_size", 5),
    ("num_experts_per_tok", "num_experts_per_tok", 3),
]
LATENT = [
    ("base_num_kv_heads", "num_key_value_heads", 2),
    ("base_mlp_dim", "intermediate_size", 18),
    ("num_experts", "n_routed_experts", 12),
    ("first_num_dense_layers", "first_k_dense_replace", 1),
    ("kv_lora_rank", "kv_lora_rank", 10),
    ("qk_nope_head_dim", "qk_nope_head_dim", 6),
    ("qk_rope_head_dim", "qk_rope_head_dim", 8),
    ("v_head_dim", "v_head_dim", 9),
]
LINEAR = [
    ("base_num_kv_heads", "num_key_value_heads", 1),
    ("head_dim", "head_dim", 24),
    ("base_mlp_dim", "shared_expert_intermediate_size", 5),
    ("num_experts", "num_experts", 12),
    ("gdn_num_key_heads", "linear_num_key_heads", 2),
    ("gdn_num_value_heads", "linear_num_value_heads", 6),
    ("gdn_key_head_dim", "linear_key_head_dim", 4),
    ("gdn_value_head_dim", "linear_value_head_dim", 3),
]
INDEXER = [
    ("q_lora_rank", "q_lora_rank", 11),
    ("indexer_n_heads", "index_n_heads", 17),
    ("indexer_head_dim", "index_head_dim", 14),
    ("indexer_topk", "index_topk", 6),
]
GROUPED = [
    ("base_num_kv_heads", "num_key_value_heads", 1),
    ("head_dim", "head_dim", 12),
    ("num_experts", "num_experts", 12),
]
TOWER = [
    ("num_hidden_layers_for_vit", "depth", 3),
    ("hidden_size_for_vit", "hidden_size", 8),
    ("intermediate_size_for_vit", "intermediate_size", 14),
    ("num_attention_heads_for_vit", "num_heads", 2),
    ("patch_size_for_vit", "patch_size", 4),
    ("out_hidden_size_for_vit", "out_hidden_size", 16),
    ("num_position_embeddings_for_vit", "num_position_embeddings", 25),
    ("deepstack_visual_indexes_for_vit", "deepstack_visual_indexes", [1]),
]
SHARING = "FFSSFSSSFSSS"
TOKENS = [(29 * position + 3) % 72 for position in range(24)]


def yarn(theta: float, factor: float, mscale: float, fast: float) -> dict[str, Any]:
    scaling = {"factor": factor, "mscale": mscale, "mscale_all_dim": mscale, "beta_fast": fast}
    scaling |= {"beta_slow": 1.0, "original_max_position_embeddings": 4096, "rope_theta": theta}
    return {
        "rope_parameters": {"rope_type": "yarn", **scaling},
        "max_position_embeddings": int(4096 * factor),
    }


GOLDENS: dict[str, dict[str, Any]] = {
    "deepseek2": {
        "model_name": "deepseek2-16b",
        "sizes": LATENT,
        "config": {
            "model_type": "deepseek_v2",
            "q_lora_rank": None,
            **yarn(1e4, 40.0, 0.707, 32.0),
        },
    },
    "kimi-k2": {
        "model_name": "kimi-k2-1t",
        "converted_as": "deepseek3-671b",  # The converter does not know Kimi's name.
        "sizes": [*LATENT, ("q_lora_rank", "q_lora_rank", 11)],
        "config": {"model_type": "deepseek_v3", "n_group": 1, "topk_group": 1}
        | {"routed_scaling_factor": 2.827, **yarn(5e4, 32.0, 1.0, 1.0)},
    },
    "qwen3.5": {
        "model_name": "qwen3.5-35b-a3b",
        "sizes": LINEAR,
        "overrides": {"mrope_section": "[1,1,1]"},
        "config": {
            "model_type": "qwen3_5_moe_text",
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e7}
            | {"partial_rotary_factor": 0.25, "mrope_section": [1, 1, 1]},
        },
    },
    "glm5.2-744b": {
        "model_name": "glm5.2-744b",
        "sizes": LATENT + INDEXER,
        "overrides": {"index_share_pattern": SHARING},
        "config": {
            "model_type": "glm_moe_dsa",
            "indexer_types": [{"F": "full", "S": "shared"}[letter] for letter in SHARING],
            "rope_parameters": {"rope_type": "default", "rope_theta": 8e6},
        },
    },
    "qwen3-vl-30b-a3b": {
        "model_name": "qwen3-vl-30b-a3b",
        "layouts": ["unscanned"],
        "sizes": GROUPED,
        "tower": TOWER,
        "overrides": {"mrope_section": "[2,2,2]", "base_mlp_dim": 5, "image_size_for_vit": 16},
        "config": {
            "model_type": "qwen3_vl_moe_text",
            "rope_parameters": {"rope_type": "default", "rope_theta": 5e6}
            | {"mrope_section": [2, 2, 2], "mrope_interleaved": True},
        },
    },
}


def as_published(hf: Path, folder: Path) -> Any:
    """Copies the model in the form that MaxText's converter reads, and returns its config."""
    config = transformers.AutoConfig.from_pretrained(hf)
    if config.model_type == "qwen3_vl_moe":
        # The published experts have their inputs first, and transformers saves them last.
        saved = safetensors.numpy.load_file(hf / "model.safetensors")
        turned = {k: v.swapaxes(1, 2).copy() for k, v in saved.items() if ".experts." in k}
        hf = shutil.copytree(hf, hf.with_name("hf-released"))
        safetensors.numpy.save_file(saved | turned, hf / "model.safetensors")
    if config.model_type != "qwen3_5_moe_text":
        shutil.copytree(hf, folder)
        return config
    folder.mkdir()
    weights = run_transformers.load(str(hf)).state_dict()
    nested = {k.replace("model.", "model.language_model."): v.numpy() for k, v in weights.items()}
    safetensors.numpy.save_file(nested, folder / "model.safetensors")
    return transformers.Qwen3_5MoeConfig(text_config=config.to_dict())


def make(folder: Path, golden: dict[str, Any], scratch: Path) -> None:
    sizes = SIZES + golden["sizes"]
    tower, layouts = golden.get("tower", []), golden.get("layouts", ["scanned", "unscanned"])
    overrides = {setting: size for setting, _, size in sizes + tower} | golden.get("overrides", {})
    words = ["override_model_config=true", *(f"{k}={v}" for k, v in overrides.items())]
    config = golden["config"] | {key: n for _, key, n in sizes}
    if tower:
        parts = {"text_config": config, "vision_config": {key: n for _, key, n in tower}}
        config = {"model_type": config["model_type"].removesuffix("_text"), **parts}
    run_transformers.make(str(folder / "hf"), config)
    (folder / "hf/generation_config.json").unlink()

    name = golden.get("converted_as", golden["model_name"])
    to_maxtext.HF_MODEL_CONFIGS[name] = as_published(folder / "hf", scratch / "source")
    for layout in layouts:
        arguments = [*run_maxtext.FLOAT32_ON_CPU, f"model_name={name}", *words]
        arguments += [
            f"scan_layers={layout == 'scanned'}",
            f"base_output_directory={scratch / layout}",
        ]
        to_maxtext.main(
            ["", str(run_maxtext.BASE), *dict((w.split("=")[0], w) for w in arguments).values()],
            lazy_load_tensors=False,
            hf_model_path=str(scratch / "source"),
            save_dtype="float32",
            simulated_cpu_devices_count=1,
        )
        shutil.copytree(scratch / layout / "0/items", folder / layout)

    load = [f"model_name={golden['model_name']}", f"load_parameters_path={folder / layouts[0]}"]
    logits = {
        "input_ids": np.array(TOKENS, np.int32),
        "hf_logits": run_transformers.logits(str(folder / "hf"), TOKENS)["logits"],
        "maxtext_logits": run_maxtext.logits([*load, *words], TOKENS)["logits"],
    }
    print(folder.name, "differs by", np.abs(logits["hf_logits"] - logits["maxtext_logits"]).max())
    batched = {key: np.ascontiguousarray(value[None]) for key, value in logits.items()}
    safetensors.numpy.save_file(batched, folder / "logits.safetensors")
    described = {"model_name": golden["model_name"], "overrides": overrides}
    described["maxtext"] = importlib.metadata.version("maxtext")
    (folder / "overrides.json").write_text(json.dumps(described, indent=1))


if __name__ == "__main__":
    for wanted in sys.argv[2:] or GOLDENS:
        with torch.no_grad(), tempfile.TemporaryDirectory() as temporary:
            make(Path(sys.argv[1]).resolve() / wanted, GOLDENS[wanted], Path(temporary))

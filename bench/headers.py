"""Checkpoints whose metadata is real and whose data is holes, for planning at full size."""

import json
import math
import os
import struct
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.workspace import ROOT

# Name to safetensors type and shape.
Listing = dict[str, tuple[str, tuple[int, ...]]]
WIDTHS = {"F8_E4M3": 1, "BF16": 2, "F32": 4, "I32": 4, "I64": 8}
BLOCK = 128
FP8_CONFIG = {
    "quantization_config": {
        "activation_scheme": "dynamic",
        "fmt": "e4m3",
        "quant_method": "fp8",
        "weight_block_size": [BLOCK, BLOCK],
    }
}
YARN = {"type": "yarn", "mscale": 1.0, "mscale_all_dim": 1.0, "beta_slow": 1}
YARN |= {"original_max_position_embeddings": 4096}
DEEPSEEK_V3: dict[str, Any] = FP8_CONFIG | {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "first_k_dense_replace": 3,
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "kv_lora_rank": 512,
    "max_position_embeddings": 163840,
    "moe_intermediate_size": 2048,
    "n_group": 8,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_attention_heads": 128,
    "num_experts_per_tok": 8,
    "num_hidden_layers": 61,
    "num_key_value_heads": 128,
    "num_nextn_predict_layers": 1,
    "q_lora_rank": 1536,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "rope_scaling": YARN | {"factor": 40, "beta_fast": 32},
    "rope_theta": 10000,
    "routed_scaling_factor": 2.5,
    "scoring_func": "sigmoid",
    "topk_group": 4,
    "topk_method": "noaux_tc",
    "torch_dtype": "bfloat16",
    "v_head_dim": 128,
    "vocab_size": 129280,
}
KIMI_K2 = DEEPSEEK_V3 | {
    "model_type": "kimi_k2",
    "first_k_dense_replace": 1,
    "max_position_embeddings": 131072,
    "n_group": 1,
    "n_routed_experts": 384,
    "num_attention_heads": 64,
    "num_key_value_heads": 64,
    "num_nextn_predict_layers": 0,
    "rope_scaling": YARN | {"factor": 32, "beta_fast": 1},
    "rope_theta": 50000,
    "routed_scaling_factor": 2.827,
    "topk_group": 1,
    "vocab_size": 163840,
}


def as_fp8(name: str, shape: tuple[int, ...]) -> Listing:
    blocks = tuple(-(-extent // BLOCK) for extent in shape)
    return {name: ("F8_E4M3", shape), f"{name}_scale_inv": ("F32", blocks)}


def deepseek_layer(c: dict[str, Any], layer: int) -> Listing:
    embed, heads, experts = c["hidden_size"], c["num_attention_heads"], c["n_routed_experts"]
    plain, rotary, value = c["qk_nope_head_dim"], c["qk_rope_head_dim"], c["v_head_dim"]
    kept: dict[str, tuple[int, ...]] = {
        "input_layernorm": (embed,),
        "post_attention_layernorm": (embed,),
        "self_attn.q_a_layernorm": (c["q_lora_rank"],),
        "self_attn.kv_a_layernorm": (c["kv_lora_rank"],),
    }
    quantised = {
        "self_attn.q_a_proj": (c["q_lora_rank"], embed),
        "self_attn.q_b_proj": (heads * (plain + rotary), c["q_lora_rank"]),
        "self_attn.kv_a_proj_with_mqa": (c["kv_lora_rank"] + rotary, embed),
        "self_attn.kv_b_proj": (heads * (plain + value), c["kv_lora_rank"]),
        "self_attn.o_proj": (embed, heads * value),
    }
    listing: Listing = {}
    mlps, width = ["mlp"], c["intermediate_size"]
    if layer >= c["first_k_dense_replace"]:
        mlps = ["mlp.shared_experts", *(f"mlp.experts.{expert}" for expert in range(experts))]
        width = c["moe_intermediate_size"]
        kept["mlp.gate"] = (experts, embed)
        listing["mlp.gate.e_score_correction_bias"] = ("F32", (experts,))
    if layer >= c["num_hidden_layers"]:
        kept |= dict.fromkeys(["enorm", "hnorm", "shared_head.norm"], (embed,))
        kept |= dict.fromkeys(["embed_tokens", "shared_head.head"], (c["vocab_size"], embed))
        kept["eh_proj"] = (embed, 2 * embed)
    for mlp in mlps:
        quantised |= dict.fromkeys([f"{mlp}.gate_proj", f"{mlp}.up_proj"], (width, embed))
        quantised[f"{mlp}.down_proj"] = (embed, width)
    listing |= {f"{name}.weight": ("BF16", shape) for name, shape in kept.items()}
    for name, shape in quantised.items():
        listing |= as_fp8(f"{name}.weight", shape)
    return {f"model.layers.{layer}.{name}": entry for name, entry in listing.items()}


def deepseek_listing(config: dict[str, Any]) -> Listing:
    table = ("BF16", (config["vocab_size"], config["hidden_size"]))
    listing: Listing = {"model.embed_tokens.weight": table, "lm_head.weight": table}
    listing["model.norm.weight"] = ("BF16", (config["hidden_size"],))
    for layer in range(config["num_hidden_layers"] + config["num_nextn_predict_layers"]):
        listing |= deepseek_layer(config, layer)
    return listing


def write_hf(
    folder: Path,
    listing: Listing,
    config: dict[str, Any],
    files: int,
    data: Callable[[str], bytes] | None = None,
) -> None:
    """Without `data`, the files are sparse."""
    names, weight_map = list(listing), {}
    for number in range(files):
        path = folder / f"model-{number + 1:05}-of-{files:05}.safetensors"
        header, end = {}, 0
        for name in names[number * len(names) // files : (number + 1) * len(names) // files]:
            kind, shape = listing[name]
            offsets = [end, end := end + WIDTHS[kind] * math.prod(shape)]
            header[name] = {"dtype": kind, "shape": shape, "data_offsets": offsets}
            weight_map[name] = path.name
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        with path.open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            file.writelines(map(data, header) if data else [])
        os.truncate(path, 8 + len(text) + end)
    index = {"metadata": {}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def largest_chunk(shape: list[int]) -> list[int]:
    """Cuts the first axes until a bfloat16 chunk is within 2 GiB."""
    chunk = list(shape)
    for axis, extent in enumerate(shape):
        while 2 * math.prod(chunk) > 2**31 and chunk[axis] > 1:
            chunk[axis] = max(n for n in range(1, chunk[axis]) if extent % n == 0)
    return chunk


def stored_shapes(model: str) -> dict[str, list[int]]:
    """The variables that MaxText builds for a preset, from the tests' record of them."""
    for packed in (ROOT / "tests/data").glob("blueprints*.tar.xz"):
        with tarfile.open(packed) as archive:
            for member in archive:
                if Path(member.name).name == f"{model}.json" and (
                    file := archive.extractfile(member)
                ):
                    built = json.load(file)
    layout = "scanned" if "scanned" in built else "unscanned"
    shapes: dict[str, list[int]] = built[layout]
    for name, shape in built.get(f"{layout}_non_params", {}).items():
        collection = built.get("non_param_types", {}).get(name.split("-")[-1], "Tid2EidVar")
        shapes[f"{collection}-{name}"] = shape
    return shapes


def write_orbax(folder: Path, model: str) -> None:
    """A preset's scanned tree, in zstd chunks of up to 2 GiB that are as short as zstd allows."""
    leaves = {}
    for name, shape in stored_shapes(model).items():
        keys = ["params", *name.split("-")]
        is_read = name.endswith(
            "tid2eid"
        )  # A plan reads this table, so it is left to its fill value.
        array, chunk = folder / ".".join(keys), largest_chunk(shape)
        array.mkdir(parents=True)
        counts = [extent // size for extent, size in zip(shape, chunk, strict=True)]
        for number in range(0 if is_read else math.prod(counts)):
            index = [number // math.prod(counts[k + 1 :]) % n for k, n in enumerate(counts)]
            file = array.joinpath("c", *map(str, index))
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as sparse:
                sparse.truncate(2 * math.prod(chunk) // 2**15 + 1)
        described = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": shape,
            "data_type": "float32" if is_read else "bfloat16",
            "fill_value": 0,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
            "chunk_key_encoding": {"name": "default"},
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "zstd"}],
        }
        (array / "zarr.json").write_text(json.dumps(described))
        leaves[str(tuple(keys))] = {
            "key_metadata": [{"key": key, "key_type": 2} for key in keys],
            "value_metadata": {"value_type": "np.ndarray", "skip_deserialize": False},
        }
    metadata = {"tree_metadata": leaves, "use_ocdbt": False, "use_zarr3": True}
    (folder / "_METADATA").write_text(json.dumps(metadata))

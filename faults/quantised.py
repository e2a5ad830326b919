"""Faults in weights that a converter computes from quantised codes, and in quantised copies."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors.numpy

from faults.catalogue import Kind, fault
from faults.models import DENSE, LAYERS, VOCAB, Array, Tensors
from faults.victim import Victim

# Small enough that each matrix has several blocks, and a smaller one at its edge.
BLOCK = 32


def save_quantised(folder: Path, tensors: Tensors, described: dict[str, Any]) -> None:
    """Replaces a model's weights."""
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": described}))


def spread(scales: Array, codes: Array, rows: int = BLOCK, columns: int = BLOCK) -> Array:
    return scales.repeat(rows, 0).repeat(columns, 1)[: codes.shape[0], : codes.shape[1]]


def misread_fp8(victim: Victim, factors: Callable[[Array, Array], Array]) -> None:
    """Makes the original FP8. One layer's MLP is multiplied by `factors(scales, codes)`."""
    victim.export()
    random = np.random.default_rng(victim.chance.randrange(2**32))
    wrong = f"model.layers.{victim.one_layer()}.mlp."
    stored, victim.tensors = dict(victim.source), dict(victim.source)
    for name, weight in victim.source.items():
        if not name.endswith("_proj.weight"):
            continue
        grid = [-(-extent // BLOCK) for extent in weight.shape]
        scales = random.uniform(0.003, 0.01, grid).astype(np.float32)
        codes = (weight.astype(np.float32) / spread(scales, weight)).astype(ml_dtypes.float8_e4m3fn)
        stored |= {name: codes, f"{name}_scale_inv": scales}
        used = factors(scales, codes) if name.startswith(wrong) else spread(scales, codes)
        victim.tensors[name] = (codes.astype(np.float32) * used).astype(victim.dtype)
    described = {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]}
    save_quantised(victim.original, stored, described)


@fault(Kind.QUANTISATION, "FP8 read without its scales", "quantisation-scales", DENSE)
def fp8_unscaled(victim: Victim) -> None:
    misread_fp8(victim, lambda scales, codes: np.ones(codes.shape, np.float32))


@fault(Kind.QUANTISATION, "FP8 divided by `weight_scale_inv`", "quantisation-scales", DENSE)
def fp8_divided(victim: Victim) -> None:
    misread_fp8(victim, lambda scales, codes: spread(1 / scales, codes))


@fault(Kind.QUANTISATION, "FP8 scales read column by column", "quantisation-blocks", DENSE)
def fp8_transposed(victim: Victim) -> None:
    misread_fp8(victim, lambda scales, codes: spread(scales.reshape(scales.shape[::-1]).T, codes))


@fault(
    Kind.QUANTISATION,
    "FP8 matrix cut into equal blocks despite a short last one",
    "quantisation-blocks",
    DENSE,
)
def fp8_even(victim: Victim) -> None:
    def even(scales: Array, codes: Array) -> Array:
        sizes = (-(-n // blocks) for n, blocks in zip(codes.shape, scales.shape, strict=True))
        return spread(scales, codes, *sizes)

    misread_fp8(victim, even)


def misread_mxfp4(victim: Victim, wrong: Callable[[Array, Array], tuple[Array, Array]]) -> None:
    """Turns to a GPT-OSS, since its experts need whole groups of 32 inputs."""
    embed, inner, experts, heads = 64, 32, 11, 4 * 8
    random = np.random.default_rng(victim.chance.randrange(2**32))
    config = {"model_type": "gpt_oss", "hidden_size": embed, "intermediate_size": inner}
    config |= {"num_hidden_layers": LAYERS, "num_local_experts": experts, "vocab_size": VOCAB}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 8}
    shapes: dict[str, tuple[int, ...]] = {
        "input_layernorm.weight": (embed,),
        "post_attention_layernorm.weight": (embed,),
        "self_attn.sinks": (4,),
        "mlp.router.weight": (experts, embed),
        "mlp.router.bias": (experts,),
        "mlp.experts.gate_up_proj_bias": (experts, 2 * inner),
        "mlp.experts.down_proj_bias": (experts, embed),
    }
    for letter in "qkvo":
        shape = (embed, heads) if letter == "o" else (heads, embed)
        module = f"self_attn.{letter}_proj"
        shapes |= {f"{module}.weight": shape, f"{module}.bias": shape[:1]}
    shapes = {f"model.layers.{i}.{k}": v for i in range(LAYERS) for k, v in shapes.items()}
    shapes |= dict.fromkeys(["model.embed_tokens.weight", "lm_head.weight"], (VOCAB, embed))
    shapes["model.norm.weight"] = (embed,)
    victim.export()
    stored = {k: random.normal("norm" in k, 0.1, v).astype(victim.dtype) for k, v in shapes.items()}
    victim.tensors, victim.config, faulty = dict(stored), config, victim.one_layer()
    for layer in range(LAYERS):
        for part, outputs, inputs in (("gate_up", 2 * inner, embed), ("down", embed, inner)):
            name = f"model.layers.{layer}.mlp.experts.{part}_proj"
            scales = random.integers(119, 123, (experts, outputs, inputs // 32), np.uint8)
            blocks = random.integers(0, 256, (*scales.shape, 16), np.uint8)
            stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            codes, exponents = wrong(blocks, scales) if layer == faulty else (blocks, scales)
            halves = np.stack([codes & 15, codes >> 4], -1).view(ml_dtypes.float4_e2m1fn)
            values = halves.astype(np.float32) * np.exp2(exponents - 127.0)[..., None, None]
            matrices = values.reshape(experts, outputs, inputs).swapaxes(1, 2)
            victim.tensors[name] = np.ascontiguousarray(matrices).astype(victim.dtype)
    (victim.original / "config.json").write_text(json.dumps(config))
    save_quantised(victim.original, stored, {"quant_method": "mxfp4"})


@fault(Kind.QUANTISATION, "MXFP4 unpacked high half first", "quantisation-packing", ["qwen3"])
def mxfp4_swapped(victim: Victim) -> None:
    misread_mxfp4(victim, lambda blocks, scales: (blocks << 4 | blocks >> 4, scales))


@fault(Kind.QUANTISATION, "MXFP4 read without its scales", "quantisation-scales", ["qwen3"])
def mxfp4_unscaled(victim: Victim) -> None:
    misread_mxfp4(victim, lambda blocks, scales: (blocks, np.full_like(scales, 127)))


def quantise_copy(victim: Victim, spoil: Callable[[Array, Array], None] | None = None) -> None:
    """Makes the victim an FP8 export. `spoil(codes, scales)` changes one layer's up projection."""
    victim.export()
    wrong = f"model.layers.{victim.one_layer()}.mlp.up_proj.weight" if spoil else ""
    for name, weight in list(victim.tensors.items()):
        if not name.endswith("_proj.weight") or not name.startswith("model.layers."):
            continue
        values = weight.astype(np.float32)
        largest = np.abs(values)
        for axis in (0, 1):
            largest = np.maximum.reduceat(largest, np.arange(0, values.shape[axis], BLOCK), axis)
        scales = largest / np.float32(448)
        codes = (values / spread(scales, values)).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
        if spoil and name == wrong:
            spoil(codes, scales)
        victim.tensors |= {name: codes, f"{name}_scale_inv": scales}
    described = {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]}
    victim.config = (victim.config or {}) | {"quantization_config": described}


@fault(Kind.QUANTISATION, "FP8 copy with one scale a tenth too large", "quantisation-scales", DENSE)
def copy_scale(victim: Victim) -> None:
    def enlarge(codes: Array, scales: Array) -> None:
        scales[victim.chance.randrange(len(scales)), 0] *= 1.1

    quantise_copy(victim, enlarge)


@fault(
    Kind.QUANTISATION,
    "FP8 copy that stores the inverse of its scales",
    "quantisation-scales",
    DENSE,
)
def copy_inverse(victim: Victim) -> None:
    def invert(codes: Array, scales: Array) -> None:
        scales[:] = 1 / scales

    quantise_copy(victim, invert)


@fault(
    Kind.QUANTISATION, "FP8 copy with one block of codes transposed", "quantisation-blocks", DENSE
)
def copy_block(victim: Victim) -> None:
    def transpose(codes: Array, scales: Array) -> None:
        codes[:BLOCK, :BLOCK] = codes[:BLOCK, :BLOCK].T.copy()

    quantise_copy(victim, transpose)


@fault(Kind.QUANTISATION, "FP8 copy whose codes lost their last bit", "quantisation-blocks", DENSE)
def copy_coarse(victim: Victim) -> None:
    def coarsen(codes: Array, scales: Array) -> None:
        codes.view(np.uint8)[:] &= 0xFE

    quantise_copy(victim, coarsen)

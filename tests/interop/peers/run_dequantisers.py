"""Quantises models, and has transformers dequantise them as it loads."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from jobs import serve

BLOCK = 128


def fp8(name: str, weight: torch.Tensor) -> dict[str, torch.Tensor]:
    if not name.endswith("_proj.weight"):
        return {name: weight}
    scales = 0.002 + 0.004 * torch.rand([-(-extent // BLOCK) for extent in weight.shape])
    codes = (30 * torch.randn(weight.shape)).to(torch.float8_e4m3fn)
    return {name: codes, f"{name}_scale_inv": scales}


def fp8_per_tensor(name: str, weight: torch.Tensor) -> dict[str, torch.Tensor]:
    return {k: v if k == name else v[0, 0].clone() for k, v in fp8(name, weight).items()}


def deepseek_fp4(name: str, weight: torch.Tensor) -> dict[str, torch.Tensor]:
    """DeepSeek-V4 has FP4 experts and FP8 projections, and each scale is a power of two."""
    module = name.removesuffix("weight")
    if ".experts." in name:
        rows, columns = weight.shape
        codes = torch.randint(-128, 128, (rows, columns // 2), dtype=torch.int8)
        grid = [rows, columns // 32]
    elif ".shared_experts." in name:
        codes = (30 * torch.randn(weight.shape)).to(torch.float8_e4m3fn)
        grid = [-(-extent // BLOCK) for extent in weight.shape]
    else:
        return {name: weight}
    scales = torch.randint(116, 122, grid, dtype=torch.uint8).view(torch.float8_e8m0fnu)
    return {name: codes, module + "scale": scales}


def mxfp4(name: str, weight: torch.Tensor) -> dict[str, torch.Tensor]:
    if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
        return {name: weight}
    experts, inputs, outputs = weight.shape
    groups = (experts, outputs, inputs // 32)
    return {
        f"{name}_blocks": torch.randint(256, (*groups, 16), dtype=torch.uint8),
        f"{name}_scales": torch.randint(118, 124, groups, dtype=torch.uint8),
    }


FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [BLOCK, BLOCK]}
# How each stores a weight, and its quantization_config.
METHODS = {
    "fp8": (fp8, FP8),
    "fp8-per-tensor": (fp8_per_tensor, FP8 | {"weight_block_size": None}),
    "fp4": (deepseek_fp4, FP8 | {"scale_fmt": "ue8m0", "expert_dtype": "fp4"}),
    "mxfp4": (mxfp4, {"quant_method": "mxfp4"}),
}


def quantise(path: str, config: dict[str, Any], method: str, dtype: str) -> dict[str, Any]:
    """Saves a random quantised model, and returns the weights that transformers makes of it."""
    torch.manual_seed(0)
    folder, kind = Path(path), getattr(torch, dtype)
    described = transformers.AutoConfig.for_model(**config)
    transformers.AutoModelForCausalLM.from_config(described).bfloat16().save_pretrained(folder)
    store, scheme = METHODS[method]
    stored: dict[str, torch.Tensor] = {}
    for name, weight in safetensors.torch.load_file(folder / "model.safetensors").items():
        stored |= store(name, weight.clone())
    safetensors.torch.save_file(stored, folder / "model.safetensors", {"format": "pt"})
    saved = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(saved | {"quantization_config": scheme}))

    options = transformers.Mxfp4Config if method == "mxfp4" else transformers.FineGrainedFP8Config
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=kind, quantization_config=options(dequantize=True)
    )
    return weights_of(model)


def weights(path: str) -> dict[str, Any]:
    return weights_of(transformers.AutoModelForCausalLM.from_pretrained(path, dtype="auto"))


def weights_of(model: Any) -> dict[str, Any]:
    return {name: weight.float().numpy() for name, weight in model.state_dict().items()}


if __name__ == "__main__":
    with torch.no_grad():
        serve(quantise, weights)

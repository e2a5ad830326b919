"""Has compressed-tensors quantise tiny models, and dequantise what it saved."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from compressed_tensors.compressors import BaseCompressor, ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
)
from jobs import serve


def random_scales(weight: torch.Tensor, shape: Any, bits: int) -> torch.Tensor:
    """Each differs from the others, and most of the codes get used."""
    step = weight.abs().max() / (7 if bits == 4 else 448)
    return (step * (0.5 + torch.rand(shape))).to(weight.dtype)


def as_arrays(weights: dict[str, torch.Tensor]) -> dict[str, Any]:
    return {name: weight.detach().float().numpy() for name, weight in weights.items()}


def quantise(path: str, config: dict[str, Any], groups: list[Any], dtype: str) -> dict[str, Any]:
    """Saves a model as llm-compressor does, and returns the weights that the library reads back."""
    torch.manual_seed(0)
    described = transformers.AutoConfig.for_model(**config)
    model = transformers.AutoModelForCausalLM.from_config(described).to(getattr(torch, dtype))
    schemes = {f"group_{number}": group for number, group in enumerate(groups)}
    apply_quantization_config(model, QuantizationConfig(config_groups=schemes, ignore=["lm_head"]))
    for module in model.modules():
        if scheme := getattr(module, "quantization_scheme", None):
            scales = module.weight_scale.data
            scales.copy_(random_scales(module.weight.data, scales.shape, scheme.weights.num_bits))
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(path)
    compressor.update_config(path)
    compressor.decompress_model(model)
    return as_arrays({k: v for k, v in model.state_dict().items() if k.endswith(".weight")})


def kimi(path: str, config: dict[str, Any], group: dict[str, Any]) -> dict[str, Any]:
    """Kimi-K2.6 as it is published: a tower beside DeepSeek-V3, whose routed experts are int4."""
    torch.manual_seed(0)
    vision = {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 24}
    described = transformers.Kimi_K25Config(
        text_config=config,
        vision_config=vision | {"num_attention_heads": 2, "pos_emb_height": 4, "pos_emb_width": 4},
        projection_hidden_size=32,
        tie_word_embeddings=False,
    )
    transformers.Kimi_K25ForConditionalGeneration(described).bfloat16().save_pretrained(path)
    file, scheme = Path(path, "model.safetensors"), QuantizationScheme(**group)
    compressor = BaseCompressor.get_value_from_registry("pack-quantized")
    stored, weights = {}, {}
    for name, weight in safetensors.torch.load_file(file).items():
        stored[name] = weights[name] = weight.clone()
        if ".experts." not in name:
            continue
        shape = (weight.shape[0], weight.shape[1] // scheme.weights.group_size)
        module = {"weight": stored.pop(name), "weight_scale": random_scales(weight, shape, 4)}
        packed = compressor.compress(module, scheme)
        stored |= {name.removesuffix("weight") + key: value for key, value in packed.items()}
        weights[name] = compressor.decompress(packed, scheme)["weight"]
    safetensors.torch.save_file(stored, file, {"format": "pt"})
    quantization = QuantizationConfig(config_groups={"group_0": scheme}, format="pack-quantized")
    saved = json.loads(Path(path, "config.json").read_text())
    saved["text_config"] |= {
        "model_type": "kimi_k2",
        "quantization_config": quantization.model_dump(mode="json"),
    }
    Path(path, "config.json").write_text(json.dumps(saved))
    text = {k: v for k, v in weights.items() if k.startswith("language_model.")}
    names = {k: k.removeprefix("language_model.").replace(".blocks.", ".layers.") for k in text}
    return as_arrays({names[k]: v for k, v in text.items()})


if __name__ == "__main__":
    with torch.no_grad():
        serve(quantise, kimi)

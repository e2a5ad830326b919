"""Makes and runs models with transformers 4 or 5, whichever this environment holds."""

import importlib.util
import json
import runpy
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from jobs import serve


def class_for(config: Any) -> Any:
    if getattr(config, "vision_config", None) is None:
        return transformers.AutoModelForCausalLM
    return transformers.AutoModelForImageTextToText


def build(config: dict[str, Any]) -> Any:
    parsed = transformers.AutoConfig.for_model(**config)
    return class_for(parsed).from_config(parsed)


def load(path: str) -> Any:
    # Eager attention is the only kind that applies Gemma 2's cap on attention scores.
    # The grouped product of experts refuses odd sizes.
    experts = (
        {} if transformers.__version__.startswith("4.") else {"experts_implementation": "eager"}
    )
    model, report = class_for(transformers.AutoConfig.from_pretrained(path)).from_pretrained(
        path, dtype=torch.float32, attn_implementation="eager", output_loading_info=True, **experts
    )
    if any(report.values()):
        raise ValueError(f"{path} does not match its config.json: {report}")
    return model.eval()


def make(path: str, config: dict[str, Any]) -> dict[str, Any]:
    """Saves a random model in which every tensor, norms and biases too, moves the logits."""
    model = build(config)
    torch.manual_seed(0)
    for weight in model.parameters():
        if weight.ndim == 1:
            weight += 0.2 * torch.randn_like(weight)
        else:
            weight.normal_(std=weight.shape[1] ** -0.5)
    for name, buffer in model.named_buffers():
        if name.endswith(("e_score_correction_bias", "std_bias")):
            buffer.normal_(std=0.1)
        elif name.endswith(("layer_scalar", "std_scale")):
            buffer.uniform_(0.5, 1.5)
        elif name.endswith("tid2eid"):
            experts = torch.rand(len(buffer), model.config.n_routed_experts).argsort()
            buffer.copy_(experts[:, : buffer.shape[1]])
    # MaxText rounds a tied head to bfloat16 even in a float32 run. Leave it nothing to round.
    embedding = model.get_input_embeddings().weight
    embedding.copy_(embedding.bfloat16())
    model.save_pretrained(path)
    return {}


def logits(path: str, tokens: list[int]) -> dict[str, Any]:
    return {
        "logits": load(path)(torch.tensor([tokens])).logits[0].numpy(),
        "version": transformers.__version__,
    }


def imitate_maxtexts_qwen_tower(tower: Any, pixels: torch.Tensor) -> None:
    """MaxText rounds the position embeddings to bfloat16, and merges with the tanh GELU."""
    patches = tower.patch_embed(pixels)
    tower.blocks[0].register_forward_pre_hook(
        lambda _, inputs: (patches + (inputs[0] - patches).bfloat16(), *inputs[1:])
    )
    tower.merger.act_fn.approximate = "tanh"


def logits_and_image(path: str, tokens: list[int], inputs: str) -> dict[str, Any]:
    """Also gives the embeddings that the vision tower makes of an image processor's output."""
    model = load(path)
    arrays = {name: torch.from_numpy(array) for name, array in np.load(inputs).items()}
    (image,) = model.model.get_image_features(**arrays).pooler_output
    result = {"logits": model(torch.tensor([tokens])).logits[0].numpy(), "image": image.numpy()}
    if hasattr(model.model, "visual"):
        imitate_maxtexts_qwen_tower(model.model.visual, arrays["pixel_values"])
        (image,) = model.model.get_image_features(**arrays).pooler_output
    return result | {"image_as_in_maxtext": image.numpy()}


def published(variable: str) -> dict[str, Any]:
    """MaxText's copy of a published config.json, and the shapes that transformers gives it."""
    (package,) = importlib.util.find_spec("maxtext").submodule_search_locations
    table = runpy.run_path(str(Path(package, "checkpoint_conversion/utils/hf_model_configs.py")))
    text = json.dumps(table[variable])
    with torch.device("meta"):
        model = build(json.loads(text))
    shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
    if model.config.tie_word_embeddings:
        del shapes["lm_head.weight"]
    return {"config": text, "shapes": json.dumps(shapes)}


def chat(path: str, prompt: str) -> dict[str, Any]:
    """Answers greedily, with the folder's own tokenizer, chat template and stop tokens."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(path)
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}],
        add_generation_prompt=True,
        return_dict=True,
        return_tensors="pt",
    )
    model = load(path)
    tokens = model.generate(**inputs, max_new_tokens=40, do_sample=False)
    return {
        "tokens": tokens[0].numpy(),
        "answer": tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :]),
        "logits": model(tokens).logits[0].numpy(),
    }


def download(repo: str) -> dict[str, Any]:
    from huggingface_hub import snapshot_download

    # Not the ONNX copies and training logs, which are several times the model's size.
    wanted = ["*.json", "*.txt", "*.jinja", "*.safetensors"]
    return {"path": snapshot_download(repo, allow_patterns=wanted, ignore_patterns=["*/*"])}


if __name__ == "__main__":
    with torch.no_grad():
        serve(make, logits, logits_and_image, published, chat, download)

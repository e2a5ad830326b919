"""Makes and runs models with transformers 4 or 5, whichever this environment holds."""

from typing import Any

import torch
import transformers
from jobs import serve


def load(path: str) -> Any:
    # Eager attention is the only kind that applies Gemma 2's cap on attention scores.
    # The grouped product of experts refuses odd sizes.
    experts = (
        {} if transformers.__version__.startswith("4.") else {"experts_implementation": "eager"}
    )
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        path, dtype=torch.float32, attn_implementation="eager", output_loading_info=True, **experts
    )
    if any(report.values()):
        raise ValueError(f"{path} does not match its config.json: {report}")
    return model.eval()


def make(path: str, config: dict[str, Any]) -> dict[str, Any]:
    """Saves a random model in which every tensor, norms and biases too, moves the logits."""
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**config)
    )
    torch.manual_seed(0)
    for weight in model.parameters():
        if weight.ndim == 1:
            weight += 0.2 * torch.randn_like(weight)
        else:
            weight.normal_(std=weight.shape[1] ** -0.5)
    for name, bias in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            bias.normal_(std=0.1)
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
        serve(make, logits, chat, download)

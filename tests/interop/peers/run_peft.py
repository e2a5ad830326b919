"""Makes adapters with real PEFT, on transformers 4 or 5."""

import sys
from pathlib import Path
from typing import Any

import torch
from jobs import serve
from run_transformers import load, make

# The environment of transformers 4 borrows PEFT, which is pure Python, from its neighbour.
sys.path += map(str, Path(sys.prefix).parent.glob("maxtext/lib/*/site-packages"))


def logits_of(model: Any, tokens: list[int]) -> dict[str, Any]:
    return {"logits": model.eval()(input_ids=torch.tensor([tokens])).logits[0].numpy()}


def adapt(
    base: str, adapter: str, options: dict[str, Any], tokens: list[int], vocab: int | None = None
) -> dict[str, Any]:
    """Moves all that PEFT would train, saves the adapter, and returns the logits."""
    import peft

    torch.manual_seed(0)
    model = load(base)
    if vocab:
        model.resize_token_embeddings(vocab, mean_resizing=False)
    config = peft.LoraConfig(**{"r": 3, "lora_alpha": 5, "task_type": "CAUSAL_LM"} | options)
    model = peft.get_peft_model(model, config)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(adapter)
    return logits_of(model, tokens)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    serve(make, adapt)

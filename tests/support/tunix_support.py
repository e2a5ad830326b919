"""The steps that real Tunix saved, from tests/interop/peers/make_tunix_runs.py."""

import numpy as np
from support import logits, recorded

TEXT_MODELS = [
    *("llama3", "llama3-tied", "qwen2", "qwen3", "qwen3-moe", "qwen3.5"),
    *("gemma2", "gemma2-qkv", "gemma3", "gemma3-qkv", "gemma4", "gemma4-moe", "gemma4-e"),
]
TOWER_MODELS = ["gemma3-tower", "gemma4-tower"]
ALPHA = "lora.lora_alpha=7"


def assert_has_logits_of(run_folder, path, scratch, *words, atol=1e-3):
    """Holds a checkpoint to the logits that Tunix itself computed for that run."""
    answers = recorded(run_folder)
    assert answers["logits"].std() > 0.1
    found = logits(path, answers["input_ids"].ravel(), scratch / "found.safetensors", *words)
    (scratch / "found.safetensors").unlink()
    np.testing.assert_allclose(found[0], answers["logits"].reshape(found.shape[1:]), atol=atol)


def codes(report):
    return {finding["code"] for finding in report["findings"]}

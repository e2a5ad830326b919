"""Writes the contents of tests/data/tunix.tar.xz: `python make_tunix_runs.py FOLDER [NAME ...]`.

Each model has `hf`, its base, and `full`, a step that Tunix saved. Some have `lora` too. Beside the
steps are Tunix's own logits.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import run_transformers
import run_tunix
import safetensors.numpy
import torch

sys.path.append(str(Path(__file__).parents[1]))
from tiny_models import TOKENS
from tunix_cases import LORA_ALPHA, LORA_MODULES, LORA_RANK, TUNIX_MODELS


def make_base(folder: Path, config: run_tunix.Config) -> None:
    with torch.no_grad():
        run_transformers.make(str(folder), config)
    # Odd multiples of 1/64 compress well, and none is zero.
    file = folder / "model.safetensors"
    tensors = safetensors.numpy.load_file(file)
    coarse = {name: np.floor(values * 32) / 32 + 1 / 64 for name, values in tensors.items()}
    safetensors.numpy.save_file(coarse, file, {"format": "pt"})


def make_runs(folder: Path, name: str) -> None:
    config = TUNIX_MODELS[name]
    make_base(folder / "hf", config)
    runs: dict[str, run_tunix.Config | None] = {"full": None}
    if name in LORA_MODULES:
        runs["lora"] = {"module_path": LORA_MODULES[name], "rank": LORA_RANK, "alpha": LORA_ALPHA}
    for kind, lora in runs.items():
        result = run_tunix.fine_tune(str(folder / "hf"), config, str(folder / kind), TOKENS, lora)
        answers = {"input_ids": np.array(TOKENS), "logits": result["logits"]}
        safetensors.numpy.save_file(answers, folder / kind / "logits.safetensors")


if __name__ == "__main__":
    with jax.set_mesh(run_tunix.MESH):
        for each in sys.argv[2:] or TUNIX_MODELS:
            make_runs(Path(sys.argv[1]).absolute() / each, each)

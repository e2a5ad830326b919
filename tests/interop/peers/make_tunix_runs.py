"""Writes the contents of tests/data/tunix.tar.xz: `python make_tunix_runs.py FOLDER [NAME ...]`.

Each model has `hf`, its base, and `full`, a step that Tunix saved. Some have `lora` too. Beside the
steps are Tunix's own logits.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import run_tunix
import safetensors.numpy

sys.path.append(str(Path(__file__).parents[1]))
from tiny_models import TOKENS
from tunix_cases import LORA_ALPHA, LORA_MODULES, LORA_RANK, TUNIX_MODELS


def make_runs(folder: Path, name: str) -> None:
    config = TUNIX_MODELS[name]
    base = str(folder / "hf")
    run_tunix.make_base(base, config)
    runs: dict[str, run_tunix.Config | None] = {"full": None}
    if name in LORA_MODULES:
        runs["lora"] = {"module_path": LORA_MODULES[name], "rank": LORA_RANK, "alpha": LORA_ALPHA}
    for kind, lora in runs.items():
        result = run_tunix.fine_tune(base, config, str(folder / kind / "checkpoints"), TOKENS, lora)
        answers = {"input_ids": np.array(TOKENS), "logits": result["logits"]}
        safetensors.numpy.save_file(answers, folder / kind / "logits.safetensors")


if __name__ == "__main__":
    with jax.set_mesh(run_tunix.MESH):
        for each in sys.argv[2:] or TUNIX_MODELS:
            make_runs(Path(sys.argv[1]).absolute() / each, each)

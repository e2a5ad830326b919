"""Writes tests/data/peft-adapters.tar.xz. Run it with build/venv/bin/python."""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from interop_support import ROOT
from peft_cases import CASES, base_in, make_adapters
from tiny_models import TOKENS

# The others' bases are large, and only `make interop` has them.
MODELS = ["llama-rope-llama3", "qwen2", "qwen3", "qwen3-tied", "gemma2", "qwen3-moe", "gpt-oss"]
LENGTH = 12


def main() -> None:
    cases = {name: case for name, case in CASES.items() if case.model in MODELS}
    with (
        tempfile.TemporaryDirectory() as scratch,
        tarfile.open(ROOT / "tests/data/peft-adapters.tar.xz", "w:xz") as archive,
    ):
        folder = Path(scratch)
        results = make_adapters(folder, cases)
        for name, case in cases.items():
            logits = results[name][name]["logits"][:LENGTH]
            np.savez(folder / name / "answer.npz", tokens=TOKENS[:LENGTH], logits=logits)
            (folder / name / "README.md").unlink()
            file = folder / name / "adapter_config.json"
            named = {"base_model_name_or_path": base_in(folder, case).name}
            file.write_text(json.dumps(json.loads(file.read_text()) | named, indent=2))
        for name in sorted({*cases, *(base_in(folder, case).name for case in cases.values())}):
            archive.add(folder / name, name)


if __name__ == "__main__":
    main()

"""A correct conversion, held in memory so that a fault can be put into it."""

import json
import os
import random
import shlex
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from faults.models import LAYERS, Array, Tensors

PROGRAM = os.environ.get("TENSORFERRY", Path(__file__).parents[1] / "build/bin/tensorferry")
PREFIX = "params.params."
MODULES = {
    "query": "self_attention*.query.kernel",
    "key": "self_attention*.key.kernel",
    "value": "self_attention*.value.kernel",
    "out": "self_attention*.out.kernel",
    "gate": "mlp*.wi_0.kernel",
    "up": "mlp*.wi_1.kernel",
    "down": "mlp*.wo.kernel",
    "key_bias": "self_attention.key.bias",
    "router_bias": "%.gate.bias",
    "expert_gate": "%.wi_0",
    "expert_up": "%.wi_1",
    "expert_down": "%.wo",
}
ROUTED = {
    "qwen3-moe": "moe_block",
    "deepseek3": "DeepSeekMoeBlock_0.MoeBlock_0",
    "gpt-oss": "GptOssMlp",
}


def tensorferry(*words: object) -> subprocess.CompletedProcess[str]:
    command = [str(word) for word in (PROGRAM, *words)]
    env = os.environ | {"HF_HUB_OFFLINE": "1"}
    return subprocess.run(command, capture_output=True, text=True, env=env)


def convert(*words: object) -> str:
    done = tensorferry("convert", *words, "--force")
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return done.stdout


class Victim:
    """The unscanned MaxText form of `original`, unless `export` makes it a Hugging Face one."""

    def __init__(self, original: Path, family: str, folder: Path, chance: random.Random) -> None:
        self.original, self.family, self.folder, self.chance = original, family, folder, chance
        printed = convert(original, folder / "clean", "scan_layers=false").splitlines()[-1]
        self.settings = [w for w in shlex.split(printed) if not w.startswith(("scan", "load"))]
        convert(folder / "clean", folder / "flat", "--to", "safetensors")
        self.tensors: Tensors = safetensors.numpy.load_file(folder / "flat")
        self.source: Tensors = safetensors.numpy.load_file(original / "model.safetensors")
        self.dtype = self.tensors[self.name("embedding")].dtype
        self.layer: int | None = None  # Where the fault must be reported, if in one layer.
        self.config: dict[str, Any] | None = None
        self.keeps_dtypes = False  # Stacking would widen a layer's tensor to its neighbours' type.
        self.plain: dict[str, tuple[Array, Array]] = {}  # Damaged and whole, to `diff` by name.
        self.after_saving: Callable[[Path], None] | None = None

    def some_layers(self) -> list[int]:
        """One layer at random or, one time in four, all."""
        if self.chance.random() < 0.25:
            return list(range(LAYERS))
        return [self.one_layer()]

    def one_layer(self) -> int:
        self.layer = self.chance.randrange(LAYERS)
        return self.layer

    def name(self, role: str, layer: int = -1) -> str:
        if role == "embedding":
            return PREFIX + "token_embedder.embedding"
        if role == "head":
            return PREFIX + "decoder.logits_dense.kernel"
        gemma = self.family.startswith("gemma")
        norms = {
            "attention_norm": "pre_self_attention_norm*"
            if gemma
            else "pre_self_attention_layer_norm",
            "mlp_norm": "pre_ffw_norm*" if gemma else "post_self_attention_layer_norm",
        }
        module, half = MODULES.get(role) or norms[role] + ".scale", ""
        if self.family == "gemma2":
            layer, half = layer // 2, ("_local", "_global")[layer % 2]
        module = module.replace("*", half).replace("%", ROUTED.get(self.family, ""))
        stack = "moe_layers" if self.family == "deepseek3" else "layers"
        return f"{PREFIX}decoder.{stack}_{layer}.{module}"

    def get(self, role: str, layer: int = -1) -> Array:
        return self.tensors[self.name(role, layer)].astype(np.float32)

    def put(self, role: str, layer: int, values: Array) -> None:
        self.tensors[self.name(role, layer)] = np.ascontiguousarray(values).astype(self.dtype)

    def change(self, role: str, layers: list[int], how: Callable[[Array], Array]) -> None:
        for layer in layers:
            old = self.get(role, layer)
            self.put(role, layer, how(old).reshape(old.shape))

    def export(self) -> dict[str, Any]:
        """Turns to the Hugging Face export of the clean import, and returns its config."""
        convert(self.folder / "clean", self.folder / "export")
        self.tensors = safetensors.numpy.load_file(self.folder / "export/model.safetensors")
        config: dict[str, Any] = json.loads((self.folder / "export/config.json").read_text())
        self.config, self.settings = config, []
        return config

    def save(self) -> Path:
        path = self.folder / "damaged"
        shutil.rmtree(path, ignore_errors=True)
        if self.config is not None:
            shutil.copytree(self.folder / "export", path)
            (path / "config.json").write_text(json.dumps(self.config))
            safetensors.numpy.save_file(self.tensors, path / "model.safetensors")
        else:
            safetensors.numpy.save_file(self.tensors, self.folder / "flat")
            layout = self.chance.choice(["scan_layers=true", "scan_layers=false"])
            layout = "scan_layers=false" if self.keeps_dtypes else layout
            as_orbax = tensorferry("convert", self.folder / "flat", path, "--to", "maxtext", layout)
            # The converter refuses a tree with tensors missing, so that one stays flat.
            if as_orbax.returncode != 0:
                return self.folder / "flat"
        if self.after_saving is not None:
            self.after_saving(path)
        return path

    def validate(self) -> dict[str, Any]:
        if self.plain:
            files = [self.folder / "damaged.safetensors", self.folder / "whole.safetensors"]
            for side, file in enumerate(files):
                safetensors.numpy.save_file({k: v[side] for k, v in self.plain.items()}, file)
            done = tensorferry("diff", *files, "--json")
        else:
            words = ["--reference", self.original, "--json", *self.settings]
            done = tensorferry("validate", self.save(), *words)
        if done.returncode not in (0, 1):
            raise RuntimeError(done.stderr)
        report: dict[str, Any] = json.loads(done.stdout)
        return report

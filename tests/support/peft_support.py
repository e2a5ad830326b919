"""Adapters that real PEFT saved, with their bases and the logits of PEFT's model."""

import json
import tarfile

import numpy as np
import safetensors.numpy
from support import DATA, copy_of, load_hf, logits

PREFIX = "base_model.model."


def saved_adapters():
    with tarfile.open(DATA / "peft-adapters.tar.xz") as archive:
        return [name.split("/")[0] for name in archive.getnames() if name.endswith("answer.npz")]


def config_of(adapter):
    return json.loads((adapter / "adapter_config.json").read_text())


def base_of(adapter):
    return adapter.parent / config_of(adapter)["base_model_name_or_path"]


def assert_computes_as_peft(model, adapter, scratch, *words):
    answer = np.load(adapter / "answer.npz")
    found = logits(model, answer["tokens"], scratch / "logits.safetensors", *words)
    np.testing.assert_allclose(found.reshape(answer["logits"].shape), answer["logits"], atol=2e-4)


def edited_adapter(adapter, folder, tensors=None, without=(), **config):
    """A copy with tensors replaced (or removed, with None) and members of its config set."""
    copy_of(adapter, folder)
    merged = load_hf(adapter) | {PREFIX + name: value for name, value in (tensors or {}).items()}
    kept = {name: value for name, value in merged.items() if value is not None}
    safetensors.numpy.save_file(kept, folder / "adapter_model.safetensors")
    members = {k: v for k, v in (config_of(adapter) | config).items() if k not in without}
    (folder / "adapter_config.json").write_text(json.dumps(members))
    return folder

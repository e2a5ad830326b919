"""A published model, at its full size, is matched to its preset with no flags and no overrides."""

import json

import pytest
from interop_support import import_model

from tests.support.support import write_sparse_safetensors

TOWER = {"use_multimodal": "true"}
# MaxText has no tower for the E models, and cannot scan them.
SMALL = {"scan_layers": "false"}
# The variable in MaxText's hf_model_configs.py, and the settings that choose what is loaded.
PUBLISHED = {
    "gemma4-26b": ("gemma4_26b_dict", TOWER),
    "gemma4-31b": ("gemma4_31b_dict", TOWER),
    "gemma4-e2b": ("gemma4_e2b_dict", SMALL),
    "gemma4-e4b": ("gemma4_e4b_dict", SMALL),
    "qwen3.5-9b": ("qwen3_5_9b_dict", TOWER),
    "qwen3.5-35b-a3b": ("qwen3_5_35b_a3b_dict", TOWER),
}


@pytest.fixture(scope="module")
def published(transformers5):
    return transformers5.run_each(
        PUBLISHED, lambda name: {"action": "published", "variable": PUBLISHED[name][0]}
    )


@pytest.mark.parametrize("name", PUBLISHED)
def test_it_is_its_preset(name, published, tmp_path):
    source = tmp_path / "hf"
    source.mkdir()
    (source / "config.json").write_text(published[name]["config"])
    write_sparse_safetensors(source / "model.safetensors", json.loads(published[name]["shapes"]))
    words = import_model(source, tmp_path / "out", "--dry-run")
    settings = dict(word.split("=", 1) for word in words)
    del settings["load_parameters_path"]
    assert settings == {"model_name": name, "scan_layers": "true"} | PUBLISHED[name][1]

"""Both directions against what MaxText's own converter made of tiny models."""

import json

import numpy as np
import pytest
import safetensors.numpy
from support import (
    BF16,
    DENSE,
    assert_same,
    edited_tree,
    load_config,
    load_hf,
    printed_arguments,
    restore,
    run,
    save_hf,
    validate,
)

TRAINED = [
    (family, layout)
    for family in ("llama", "qwen3")
    for layout in ("nnx-sft", "nnx-rl", "train-state")
]
SOURCES = [(family, "scanned") for family in DENSE] + TRAINED
# Folding a constant in and out again costs a float32 rounding.
FOLDED = 1.2e-7
NOT_IN_MAXTEXT = {
    "attention_bias",
    "attention_dropout",
    "bos_token_id",
    "eos_token_id",
    "initializer_range",
    "layer_types",
    "max_position_embeddings",
    "max_window_layers",
    "mlp_bias",
    "pad_token_id",
    "pretraining_tp",
    "transformers_version",
    "use_bidirectional_attention",
    "use_cache",
    "_sliding_window_pattern",
}


@pytest.mark.parametrize(("family", "layout"), SOURCES)
def test_export_gives_the_original(golden, family, layout, out):
    model = golden(family)
    run("convert", model / layout, out, *model.words)
    assert_same(load_hf(out), load_hf(model.hf), atol=FOLDED)
    config = load_config(out)
    for key, value in load_config(model.hf).items():
        assert key in NOT_IN_MAXTEXT or config[key] == value, key


@pytest.mark.parametrize("family", DENSE)
def test_no_flags_either_way(golden, family, tmp_path, out):
    model = golden(family)
    arguments = printed_arguments(run("convert", model.hf, tmp_path / "orbax"))
    assert arguments["load_parameters_path"] == str(tmp_path / "orbax/0/items")
    assert arguments["override_model_config"] == "true"
    assert arguments["base_mlp_dim"] == str(model.overrides["base_mlp_dim"])
    run("convert", tmp_path / "orbax", out)
    assert_same(load_hf(out), load_hf(model.hf), atol=FOLDED)
    assert load_config(out).items() >= load_config(model.hf).items()


@pytest.mark.parametrize(("family", "layout"), TRAINED)
def test_rescan_needs_no_model(golden, family, layout, out):
    run("convert", golden(family) / layout, out, "--to", "maxtext", "scan_layers=false")
    assert_same(restore(out / "0/items"), restore(golden(family) / "unscanned"))


def test_rescan_keeps_the_record(golden, tmp_path, out):
    model = golden("gemma2")
    run("convert", model.hf, tmp_path / "a", "vocab_size=128")
    run("convert", tmp_path / "a", tmp_path / "b", "--to", "maxtext", "scan_layers=false")
    run("convert", tmp_path / "b", out)
    assert_same(load_hf(out), load_hf(model.hf), atol=FOLDED)


@pytest.mark.parametrize("prefix", ["params.params.", ""])
def test_flat_safetensors_stands_for_a_tree(golden, prefix, tmp_path, out):
    model = golden("llama")
    tensors = restore(model / "scanned")
    renamed = {prefix + name.removeprefix("params.params."): t for name, t in tensors.items()}
    safetensors.numpy.save_file(renamed, tmp_path / "flat.safetensors")
    run("convert", tmp_path / "flat.safetensors", out, *model.words)
    assert_same(load_hf(out), load_hf(model.hf), atol=FOLDED)


def test_nnx_lists_of_layers(golden, tmp_path, out):
    model = golden("qwen3")
    tensors = {
        name.removeprefix("params.params.").replace("layers_", "layers.") + ".value": tensor
        for name, tensor in restore(model / "unscanned").items()
    }
    safetensors.numpy.save_file(tensors, tmp_path / "flat")
    run("convert", tmp_path / "flat", out, *model.words)
    assert_same(load_hf(out), load_hf(model.hf))


@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_dtype_folds_in_float32_and_rounds_once(golden, family, out):
    run("convert", golden(family).hf, out, "--dtype", "bfloat16")
    expected = {k: v.astype(BF16) for k, v in restore(golden(family) / "scanned").items()}
    assert_same(restore(out / "0/items"), expected)


def test_fused_projections_and_scan_axis(golden, tmp_path, out):
    model = golden("qwen2.5")
    layout = ["fused_qkv=true", "fused_mlp=true", "param_scan_axis=0"]
    run("convert", model.hf, tmp_path / "orbax", *layout)
    fused, plain = restore(tmp_path / "orbax/0/items"), restore(model / "scanned")
    prefix = "params.params.decoder.layers."

    def layers_first(names):
        return [plain[prefix + name].swapaxes(0, 1) for name in names]

    qkv = layers_first(f"self_attention.{part}.kernel" for part in ("query", "key", "value"))
    wi = layers_first(["mlp.wi_0.kernel", "mlp.wi_1.kernel"])
    assert np.array_equal(fused[prefix + "self_attention.qkv_proj.kernel"], np.concatenate(qkv, 2))
    assert np.array_equal(fused[prefix + "mlp.wi.kernel"], np.stack(wi, 2))
    (tmp_path / "orbax/0/items/tensorferry/record.json").unlink()
    run("convert", tmp_path / "orbax", out, "--model", model.name)
    assert_same(load_hf(out), load_hf(model.hf))


def test_shards_and_index(golden, tmp_path, out):
    model = golden("qwen3")
    run("convert", model / "scanned", out, *model.words, "--shard-size", "40KB")
    index = json.loads((out / "model.safetensors.index.json").read_text())
    files = sorted(set(index["weight_map"].values()))
    assert files == [f"model-{i:05}-of-00003.safetensors" for i in (1, 2, 3)]
    for file in files:
        tensors = safetensors.numpy.load_file(out / file)
        assert sum(tensor.nbytes for tensor in tensors.values()) <= 40_000
        assert all(index["weight_map"][name] == file for name in tensors)
    assert index["metadata"]["total_size"] == sum(t.nbytes for t in load_hf(model.hf).values())
    run("convert", out, tmp_path / "again")
    assert_same(restore(tmp_path / "again/0/items"), restore(model / "scanned"))


def test_vision_tower_is_left_out_only_on_request(golden, tmp_path, out):
    model = golden("gemma3-multimodal")
    assert "vision" in run("convert", model.hf, out, "use_multimodal=false").stderr
    text = {k: v for k, v in restore(model / "scanned").items() if "vision" not in k}
    assert_same(restore(out / "0/items"), text)
    run("convert", out, tmp_path / "hf")
    assert load_config(tmp_path / "hf")["model_type"] == "gemma3_text"


def test_vision_tower_is_compared_but_not_run(golden, tmp_path):
    def transpose(tensors):
        block = "vision_encoder.Gemma3VisionEncoderLayer_0.Transformer.encoderblock_1."
        name = block + "MultiHeadDotProductAttention_0.key.kernel"
        tensors[name] = tensors[name].reshape(6, 6).T.reshape(6, 3, 2)

    model = golden("gemma3-multimodal")
    file = edited_tree(model / "scanned", tmp_path / "flat", transpose)
    report = validate(file, *model.words, "--reference", model.hf, status=1)
    assert report.error["code"] == "transposed"
    assert "covers text only" in report.check("forward")["summary"]


def test_vision_tower_keeps_the_names_of_transformers_4(golden, tmp_path, out):
    model = golden("gemma3-multimodal")
    old = {k.replace("tower.", "tower.vision_model."): v for k, v in load_hf(model.hf).items()}
    config = load_config(model.hf) | {"transformers_version": "4.50.0"}
    run("convert", save_hf(tmp_path / "old", old, config), tmp_path / "orbax")
    run("convert", tmp_path / "orbax", out)
    assert_same(load_hf(out), old, atol=FOLDED)
    assert load_config(out)["vision_config"] == config["vision_config"]

"""What only Gemma 4 has: its spellings, its global layers, and what its checks must see."""

import json

import numpy as np
import pytest
from support import (
    assert_same,
    edited_hf,
    edited_tree,
    load_config,
    logits,
    printed_arguments,
    recorded,
    refused,
    restore,
    run,
    validate,
)


def with_text_config(model, folder, *removed, **members):
    text = load_config(model.hf)["text_config"] | members
    return edited_hf(
        model.hf, folder, text_config={k: v for k, v in text.items() if k not in removed}
    )


def test_the_published_spelling_of_global_heads(golden, tmp_path, out):
    model = golden("gemma4-31b")
    sizes = {"global_head_dim": 16, "num_global_key_value_heads": 2}
    source = with_text_config(model, tmp_path / "hf", "per_layer_config", **sizes)
    run("convert", source, out, "use_multimodal=false")
    assert_same(restore(out / "0/items"), restore(model / "scanned"))
    run("convert", out, tmp_path / "back")
    config = load_config(tmp_path / "back")
    assert sizes.items() <= config.items()
    assert config["per_layer_config"] == load_config(model.hf)["text_config"]["per_layer_config"]


@pytest.mark.parametrize("name", ["gemma4-31b", "gemma4-26b", "gemma4-e2b"])
def test_maxtexts_tree_gives_transformers_logits(golden, name, tmp_path):
    """MaxText's own are further off, since it rounds the tied head to bfloat16."""
    model = golden(name)
    expected = recorded(model)
    for layout in model.layouts:
        found = logits(model / layout, expected["input_ids"][0], tmp_path / "logits", *model.words)
        np.testing.assert_allclose(found, expected["hf_logits"], rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "tensor", "block", "layer"),
    [
        ("gemma4-31b", "layers_5.self_attention.key_norm.scale", "attention", 5),
        ("gemma4-31b", "layers_7.layer_scalar", "layer_scalar", 7),
        ("gemma4-26b", "layers_2.mlp.moe_block.MoeBlock_0.per_expert_scale", "mlp", 2),
        ("gemma4-26b", "layers_3.mlp.pre_forward_scale_2", "mlp", 3),
        ("gemma4-e2b", "layers_9.self_attention.key.kernel", "attention", 9),
        ("gemma4-e2b", "layers_12.per_layer_input_gate.kernel", "per_layer_input", 12),
        ("gemma4-e2b", "per_layer_embedder.embed_tokens_per_layer", "per_layer_embedding", None),
    ],
)
def test_a_fault_shows_where_it_is_and_nowhere_else(golden, name, tensor, block, layer, tmp_path):
    def spoil(tensors):
        values = tensors[f"decoder.{tensor}"]
        values *= np.linspace(0.5, 2, values.size, dtype=np.float32).reshape(values.shape)

    model = golden(name)
    file = edited_tree(model / "unscanned", tmp_path / "tree.safetensors", spoil)
    report = validate(file, *model.words, "--reference", model.hf, status=1)
    compared, ran = report.errors
    assert (compared["check"], compared["tensor"]) == ("compare", f"decoder.{tensor}")
    assert (ran["check"], ran["block"], ran["layer"]) == ("forward", block, layer)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("gemma4-31b", "global_rope_proportion=0.5"),
        ("gemma4-31b", "local_rope_proportion=0.5"),
        ("gemma4-31b", "global_rope_max_timescale=500"),
        ("gemma4-26b", "norm_topk_prob=false"),
    ],
)
def test_a_wrong_setting_is_named_by_its_key(golden, name, setting):
    model = golden(name)
    report = validate(model / "scanned", *model.words, setting, "--reference", model.hf, status=1)
    assert setting.split("=")[0] in "".join(
        f["fix"] for f in report.errors if f["check"] == "config"
    )
    assert report.check("forward")["status"] == "FAILURE"


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [
        ("gemma4-31b", "global_head_dim=8", "16"),
        ("gemma4-31b", "share_kv_projections=false", "true"),
        ("gemma4-e2b", "num_kv_shared_layers=3", "5"),
        ("gemma4-e2b", "use_double_wide_mlp=false", "true"),
    ],
)
def test_the_shapes_blame_the_setting(golden, name, wrong, right):
    model = golden(name)
    error = validate(model / "unscanned", *model.words, wrong, "--checks", "shapes", status=1).error
    assert (error["setting"], error["fits"]) == (wrong.split("=")[0], right)


def test_the_e_models_are_never_scanned(golden, out):
    model = golden("gemma4-e2b")
    refused(model.hf, out, "scan_layers=true", naming=["scan_layers=false"])
    arguments = printed_arguments(run("convert", model.hf, out))
    assert (arguments["model_name"], arguments["scan_layers"]) == ("gemma4-e2b", "false")


@pytest.mark.parametrize(
    ("name", "members", "naming"),
    [
        ("gemma4-31b", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4-31b", {"per_layer_config": {"05": {"head_dim": 16}}}, "per_layer_config"),
        ("gemma4-31b", {"per_layer_config": {"12": {}}}, "'12'"),
        ("gemma4-31b", {"rms_norm_eps": 1e-3}, "norm epsilon"),
        ("gemma4-e2b", {"attention_k_eq_v": True}, "attention_k_eq_v"),
        ("gemma4-e2b", {"num_kv_shared_layers": 12}, "num_kv_shared_layers"),
    ],
)
def test_what_maxtext_cannot_compute_is_refused(golden, name, members, naming, tmp_path, out):
    refused(with_text_config(golden(name), tmp_path / "hf", **members), out, naming=[naming])


def test_causal_attention_within_an_image_needs_the_model_named(golden, tmp_path, out):
    source = with_text_config(golden("gemma4-31b"), tmp_path / "hf", "use_bidirectional_attention")
    refused(source, out, naming=["attention within an image is causal", "--model gemma4-31b"])
    done = run("convert", source, out, "--model", "gemma4-31b")
    assert "attention within an image is causal" in done.stderr


def test_an_export_must_end_in_a_global_layer(golden, tmp_path, out):
    """transformers would make the last layer one, and MaxText does not."""

    def cut(tensors):
        for name in [name for name in tensors if ".layers_11." in name]:
            del tensors[name]

    model = golden("gemma4-31b")
    file = edited_tree(model / "unscanned", tmp_path / "tree.safetensors", cut)
    refused(file, out, *model.words, "base_num_decoder_layers=11", naming=["cannot be exported"])


def test_lora_adapts_the_modules_that_maxtext_does():
    words = ["--model", "gemma4-26b", "lora.enable_lora=true", "lora.lora_rank=4", "--json"]
    factors = [n for n in json.loads(run("blueprint", *words).stdout)["tensors"] if "lora_a" in n]
    assert len(factors) == 7 + 6  # The global layers have no value projection.


def test_an_e_model_is_traced_unscanned_without_a_checkpoint():
    assert validate("--model", "gemma4-e4b").check("trace")["status"] == "SUCCESS"
    stated = run("validate", "--model", "gemma4-e4b", "scan_layers=true", status=2)
    assert "scan_layers=false" in stated.stderr

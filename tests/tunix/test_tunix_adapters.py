"""Qwix's LoRA factors on Tunix's own models, held to the logits that real Tunix computed."""

import json

import numpy as np
import pytest
import safetensors.numpy
from support import (
    assert_same,
    edited_hf,
    edited_tree,
    load_hf,
    refused,
    report_of,
    restore,
    run,
    save_orbax,
    validate,
)
from tunix_support import ALPHA, assert_has_logits_of

ADAPTED = [
    "llama3",
    "qwen2",
    "qwen3-moe",
    "qwen3.5",
    "gemma2-qkv",
    "gemma3",
    "gemma4-moe",
    "gemma4-e",
]
LORA = "lora/checkpoints"
FACTORS = "lora/checkpoints/1/model_params"


@pytest.mark.parametrize("name", ADAPTED)
def test_merge_has_the_logits_of_tunix(tunix, name, tmp_path, out):
    folder = tunix / name
    words = ("--base", folder / "hf", ALPHA)
    assert_has_logits_of(folder / "lora", folder / LORA, tmp_path, *words)
    run("convert", folder / LORA, out, "--to", "hf", *words)
    assert_has_logits_of(folder / "lora", out, tmp_path)
    report = validate(out, "--reference", folder / LORA, *words, "--tokens", "5,9,33,2,71,8")
    assert [check["status"] for check in report["checks"]] == ["SUCCESS"] * 6


@pytest.mark.parametrize("name", ADAPTED)
def test_peft_adapter_makes_the_merged_model(tunix, name, tmp_path, out):
    folder = tunix / name
    words = ("--base", folder / "hf", ALPHA)
    run("convert", folder / LORA, tmp_path / "merged", "--to", "hf", *words)
    warnings = run("convert", folder / LORA, out, "--to", "peft", *words).stderr
    assert ("give its base the values" in warnings) == ("as Tunix computes it" in warnings)
    config = json.loads((out / "adapter_config.json").read_text())
    factors = safetensors.numpy.load_file(out / "adapter_model.safetensors")
    weights = load_hf(folder / "hf")
    for key in (key for key in factors if ".lora_A." in key):
        module = key.removeprefix("base_model.model.").replace(".lora_A", "")
        product = factors[key.replace("lora_A", "lora_B")] @ factors[key]
        weights[module] = weights[module] + product * np.float32(config["lora_alpha"] / config["r"])
    assert_same(load_hf(tmp_path / "merged"), weights, atol=1e-6)


@pytest.mark.parametrize("name", ["llama3", "gemma3", "qwen3.5"])
@pytest.mark.parametrize("tree", ["linen", "tunix"])
def test_base_may_be_in_any_format(tunix, name, tree, tmp_path, out):
    folder, base = tunix / name, tmp_path / "base"
    run("convert", folder / "hf", base, "--tree", tree)
    run("convert", folder / LORA, out, "--to", "hf", "--base", base, ALPHA)
    assert_has_logits_of(folder / "lora", out, tmp_path)


def test_merge_may_go_to_maxtext_tunix_or_a_sampler(tunix, tmp_path):
    folder = tunix / "qwen2"
    words = ("--base", folder / "hf", ALPHA)
    for output, form in {"maxtext": ("--to", "maxtext"), "tunix": ("--tree", "tunix")}.items():
        run("convert", folder / LORA, tmp_path / output, *form, *words)
        assert_has_logits_of(folder / "lora", tmp_path / output, tmp_path)
    for target in ("hf", "direct"):
        files = [tmp_path / f"{target}-{side}.safetensors" for side in ("ours", "theirs")]
        run("rollout", folder / LORA, files[0], "--target", target, "--shards", "1", *words)
        run("rollout", tmp_path / "maxtext", files[1], "--target", target, "--shards", "1")
        assert_same(*map(safetensors.numpy.load_file, files), atol=1e-6)


def test_tree_with_both_weights_and_factors(tunix, tmp_path, out):
    folder = tunix / "gemma3"
    run("convert", folder / "hf", tmp_path / "base", "--tree", "tunix")
    both = restore(tmp_path / "base/0/model_params") | restore(folder / FACTORS)
    source = save_orbax(tmp_path / "both", both)
    refused(source, out, "--base", folder / "hf", naming=["lora.lora_alpha="])
    run("convert", source, out, "--base", folder / "hf", ALPHA)
    assert_has_logits_of(folder / "lora", out, tmp_path)
    validate(source, "--reference", out, "--base", folder / "hf", ALPHA)


def test_real_trainer_run(runs, golden, tmp_path, out):
    source, base = runs / "tunix-lora/checkpoints", ("--base", golden("qwen3").hf)
    run("convert", source, out, "--to", "hf", *base, "lora.lora_alpha=16")
    assert_has_logits_of(runs / "tunix-lora", out, tmp_path, atol=1e-4)
    validate(out, "--reference", source, *base, "lora.lora_alpha=8", status=1)


def test_missing_alpha_is_an_error(tunix, out):
    source, base = tunix / "qwen2" / LORA, tunix / "qwen2/hf"
    for target in ("hf", "peft", "maxtext"):
        refused(source, out, "--to", target, "--base", base, naming=["lora.lora_alpha="])
    for words in [
        ["validate", base, "--reference", source],
        ["validate", source, "--reference", base],
        ["validate", source],
        ["diff", source, base],
        ["generate", source, "--tokens", "1,2"],
        ["rollout", source, out, "--target", "hf", "--shards", "1"],
    ]:
        assert "lora.lora_alpha=" in run(*words, "--base", base, status=2).stderr, words


def test_adapter_needs_its_own_base(tunix, tmp_path, out):
    folder = tunix / "qwen2"
    refused(folder / LORA, out, ALPHA, naming=["--base"])
    shallow = {name: None for name in load_hf(folder / "hf") if "layers.2." in name}
    config = {"num_hidden_layers": 2, "layer_types": ["full_attention"] * 2}
    bases = {
        edited_hf(folder / "hf", tmp_path / "shallow", shallow, **config): "layers.2.attn.q_proj",
        tunix / "gemma3/hf": "belongs to no kernel of this Gemma 3",
        tunix / "qwen3.5/hf": "belongs to no kernel",
    }
    for base, cause in bases.items():
        for target in ("hf", "peft"):
            refused(folder / LORA, out, "--to", target, "--base", base, ALPHA, naming=[cause])


def test_factors_on_the_embedding_are_refused(tunix, tmp_path, out):
    def adapt_embedding(tensors):
        tensors["embedder.input_embedding_lora_a.value"] = np.ones((20, 3), np.float32)
        tensors["embedder.input_embedding_lora_b.value"] = np.ones((3, 90), np.float32)

    source = edited_tree(tunix / "gemma3" / FACTORS, tmp_path / "flat.safetensors", adapt_embedding)
    words = ("--to", "hf", "--base", tunix / "gemma3/hf", ALPHA)
    refused(source, out, *words, naming=["embedder.input_embedding", "module_path"])


def test_factors_alone_are_read_by_name(runs, tmp_path):
    source, flat = runs / "tunix-lora/checkpoints", tmp_path / "flat.safetensors"
    described = json.loads(run("inspect", source, "--json").stdout)
    assert (described["layout"], described["settings"]["lora.lora_rank"]["value"]) == ("Tunix", 4)
    assert validate(source, "--checks", "values").check("values")["status"] == "SUCCESS"
    run("convert", source, flat, "--to", "safetensors")
    assert report_of("diff", source, flat)["findings"] == []
    doubled = {name: 2 * factor for name, factor in safetensors.numpy.load_file(flat).items()}
    safetensors.numpy.save_file(doubled, flat)
    assert report_of("diff", source, flat, status=1).check("compare")["weights_differing"] == 42


def test_values_check_sees_the_factors(tunix, tmp_path):
    def spoil(tensors):
        tensors["layers.1.attn.q_proj.w_lora_b.value"][0, 0, 0] = np.nan

    source = edited_tree(tunix / "qwen2" / FACTORS, tmp_path / "flat.safetensors", spoil)
    for words in [(), ("--base", tunix / "qwen2/hf", ALPHA)]:
        assert (
            validate(source, "--checks", "values", *words, status=1).error["code"] == "non-finite"
        )

"""Tunix's own models, held to the logits and the trees that real Tunix made."""

import json

import numpy as np
import pytest
import safetensors.numpy
from support import (
    assert_same,
    copy_of,
    edited_hf,
    edited_tree,
    load_config,
    load_hf,
    logits,
    recorded,
    refused,
    report_of,
    restore,
    run,
    validate,
    write_sparse_safetensors,
)
from tunix_support import TEXT_MODELS, TOWER_MODELS, assert_has_logits_of, codes

MODELS = TEXT_MODELS + TOWER_MODELS
FULL = "full/checkpoints"
TREE = "full/checkpoints/1/model_params"


@pytest.mark.parametrize("name", MODELS)
def test_runs_and_exports_as_tunix_computes(tunix, name, tmp_path, out):
    folder = tunix / name
    source, base = folder / FULL, ("--base", folder / "hf")
    assert_has_logits_of(folder / "full", source, tmp_path, *base)
    run("convert", source, out, *base)
    assert_has_logits_of(folder / "full", out, tmp_path)
    for words in [(out, "--reference", source), (source, "--reference", out)]:
        report = validate(*words, *base, "--tokens", "5,9,33,2,71,8,40,12,6,80")
        assert [check["status"] for check in report["checks"]] == ["SUCCESS"] * 6


@pytest.mark.parametrize("name", MODELS)
def test_import_of_an_export_is_the_tree_that_tunix_saved(tunix, name, tmp_path, out):
    folder = tunix / name
    run("convert", folder / FULL, tmp_path / "hf", "--base", folder / "hf")
    tower = ["use_multimodal=true"] if name in TOWER_MODELS else []
    run("convert", tmp_path / "hf", out, "--tree", "tunix", *tower)
    expected = restore(folder / TREE)
    if (
        name == "gemma4-e"
    ):  # Its last layers use those of earlier ones, which Tunix's loader copies.
        for layer, donor in {7: 6, 8: 6, 9: 4}.items():
            for tensor in ("kv_einsum.w.value", "_key_norm.scale.value"):
                expected[f"layers.{layer}.attn.{tensor}"] = expected[
                    f"layers.{donor}.attn.{tensor}"
                ]
    assert_same(restore(out / "0/model_params"), expected)
    # The record is enough.
    run("convert", out, tmp_path / "again")
    assert_same(load_hf(tmp_path / "again"), load_hf(tmp_path / "hf"))


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_to_maxtext_and_back(tunix, name, tmp_path, out):
    folder = tunix / name
    named = ["--model", "gemma3-27b"] if name == "gemma3-qkv" else []
    run("convert", folder / FULL, out, "--to", "maxtext", "--base", folder / "hf", *named)
    assert_has_logits_of(folder / "full", out, tmp_path, atol=0.05 if "gemma" in name else 1e-3)
    report_of("diff", out, folder / FULL, "--base", folder / "hf")
    run("convert", out, tmp_path / "tunix", "--tree", "tunix")
    assert_has_logits_of(folder / "full", tmp_path / "tunix", tmp_path)


@pytest.mark.parametrize("name", ["llama3", "qwen3-moe", "qwen3.5", "gemma3", "gemma4-moe"])
@pytest.mark.parametrize("target", ["direct", "native", "hf"])
def test_rollout_is_that_of_the_import(tunix, name, target, tmp_path):
    folder = tunix / name
    base = ("--base", folder / "hf")
    run("convert", folder / FULL, tmp_path / "hf", *base)
    source = tmp_path / "maxtext"
    run("convert", tmp_path / "hf", source, "scan_layers=false")
    words = ("--target", target, "--shards", "1" if target == "hf" else "2")
    files = [tmp_path / f"{side}.safetensors" for side in ("ours", "theirs")]
    run("rollout", folder / FULL, files[0], *words, *base)
    run("rollout", source, files[1], *words)
    assert_same(*map(safetensors.numpy.load_file, files), atol=1e-6)


def test_real_trainer_run(runs, golden, tmp_path, out):
    source, base = runs / "tunix/checkpoints", golden("qwen3").hf
    assert "assumed" not in run("convert", source, out, "--base", base).stderr
    assert_has_logits_of(runs / "tunix", out, tmp_path, atol=1e-4)
    run("convert", source, tmp_path / "from-maxtext", "--base", runs / "inputs/q3-mt")
    assert_same(load_hf(tmp_path / "from-maxtext"), load_hf(out))
    answers = recorded(runs / "tunix")
    tokens = answers["input_ids"].ravel()
    words = ("--tokens", ",".join(map(str, tokens)), "--max-tokens", "1", "--base", base)
    best = answers["logits"].reshape(len(tokens), -1)[-1].argmax()
    assert run("generate", source, *words).stdout.strip().split(",")[-1] == str(best)


def test_llama_gets_the_rope_that_tunix_trained_it_with(tunix, tmp_path, out):
    folder = tunix / "llama3"
    base = ("--base", folder / "hf")
    message = run("convert", folder / FULL, out, *base).stderr
    assert "pass rope_max_timescale=400000" in message
    assert load_config(out)["rope_parameters"] == {"rope_type": "default", "rope_theta": 1e6}
    assert "tunix-differs" in codes(validate(folder / FULL, *base))

    kept = tmp_path / "kept"
    assert (
        "Tunix"
        not in run("convert", folder / FULL, kept, *base, "rope_max_timescale=400000").stderr
    )
    assert load_config(kept)["rope_parameters"] == load_config(folder / "hf")["rope_parameters"]


def test_import_of_llama_warns_and_stays_the_original(tunix, tmp_path, out):
    original = tunix / "llama3/hf"
    assert "results will differ" in run("convert", original, out, "--tree", "tunix").stderr
    assert codes(validate(out, "--reference", original)) == {"tunix-differs"}
    run("convert", out, tmp_path / "back")
    rope = load_config(tmp_path / "back")["rope_parameters"]
    assert rope == load_config(original)["rope_parameters"]
    as_tunix = edited_hf(original, tmp_path / "plain", rope_parameters={"rope_theta": 1e6})
    ours, theirs = (logits(p, range(20), tmp_path / f"{p.name}.st") for p in (out, as_tunix))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_run_that_continues_an_import_needs_no_base(tunix, tmp_path, out):
    folder, root = tunix / "qwen2", tmp_path / "run"
    done = run("convert", folder / "hf", root, "--tree", "tunix")
    assert f'CheckpointManager("{root}").maybe_restore(model)' in done.stdout
    copy_of(folder / FULL / "1", root / "1")
    assert "assumed" not in run("convert", root, out).stderr
    assert_has_logits_of(folder / "full", out, tmp_path)
    assert "assumed" not in run("convert", root, out, "--force", "--base", root).stderr


def test_without_a_base_the_model_must_be_named(runs, tmp_path, out):
    source = runs / "tunix/checkpoints"
    for target in ("hf", "maxtext"):
        refused(source, out, "--to", target, naming=["--base", "--model", "qwen3-0.6b"])
    message = run("convert", source, out, "--model", "qwen3-0.6b").stderr
    assert "assumed from the preset qwen3-0.6b: rope_max_timescale=1000000" in message
    assert_has_logits_of(runs / "tunix", out, tmp_path)
    assert "assumed-settings" in codes(validate(out, "--reference", source))
    run("convert", source, tmp_path / "other", "--model", "qwen3-0.6b", "rope_max_timescale=70")
    assert load_config(tmp_path / "other")["rope_theta"] == 70


def test_shapes_of_a_preset_name_the_model(tmp_path, out):
    shapes = {"embedder.input_embedding": [151936, 1024], "final_norm.w": [1024]}
    for layer in range(28):
        in_layer = {
            "input_layernorm.w": [1024],
            "post_attention_layernorm.w": [1024],
            "attn.q_proj.w": [1024, 16, 128],
            "attn.k_proj.w": [1024, 8, 128],
            "attn.v_proj.w": [1024, 8, 128],
            "attn.o_proj.w": [16, 128, 1024],
            "attn.q_norm.w": [128],
            "attn.k_norm.w": [128],
            "mlp.gate_proj.kernel": [1024, 3072],
            "mlp.up_proj.kernel": [1024, 3072],
            "mlp.down_proj.kernel": [3072, 1024],
        }
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in in_layer.items()}
    file = write_sparse_safetensors(tmp_path / "flat.safetensors", shapes)
    assert json.loads(run("inspect", file, "--json").stdout)["models"] == ["qwen3-0.6b"]
    assert "assumed from the preset qwen3-0.6b" in run("convert", file, out, "--dry-run").stderr


@pytest.mark.parametrize("name", MODELS)
def test_what_needs_no_model_works_without_one(tunix, name, tmp_path):
    source, flat = tunix / name / FULL, tmp_path / "flat.safetensors"
    assert json.loads(run("inspect", source, "--json").stdout)["layout"] == "Tunix"
    assert validate(source, "--checks", "values").check("values")["status"] == "SUCCESS"
    run("convert", source, flat, "--to", "safetensors")
    assert_same(safetensors.numpy.load_file(flat), restore(tunix / name / TREE))
    assert report_of("diff", source, flat).errors == []


@pytest.mark.parametrize(
    ("name", "other", "cause"),
    [
        ("qwen2", "llama3", "has no layers.0.attn.k_bias"),
        ("llama3", "qwen2", "layers.0.attn.k_bias, which the checkpoint lacks"),
        ("gemma2", "gemma2-qkv", "attn_vec_einsum.w.value is [4, 12, 20]"),
    ],
)
def test_another_base_is_refused(tunix, name, other, cause, out):
    words = ("--base", tunix / other / "hf")
    refused(tunix / name / FULL, out, *words, naming=["is not the model that", cause])


def test_families_that_tunix_lacks_are_refused(tunix, golden, out):
    mistral = golden("mistral").hf
    refused(tunix / "llama3" / FULL, out, "--base", mistral, naming=["tunix.models has no Mistral"])
    refused(mistral, out, "--tree", "tunix", naming=["tunix.models has no Mistral", "nnx-sft"])
    run("convert", mistral, out, "--tree", "nnx-sft")


def test_head_that_tunix_tied_needs_saying(tunix, tmp_path, out):
    folder = tunix / "llama3-tied"
    head = {"lm_head.weight": np.ones((90, 20), np.float32)}
    base = edited_hf(folder / "hf", tmp_path / "untied", head, tie_word_embeddings=False)
    refused(folder / FULL, out, "--base", base, naming=["lm_head.w", "logits_via_embedding=true"])
    run("convert", folder / FULL, out, "--base", base, "logits_via_embedding=true")
    assert_has_logits_of(folder / "full", out, tmp_path)


def test_text_model_of_a_multimodal_base(tunix, tmp_path, out):
    base = tunix / "gemma3-tower/hf"
    assert "use_multimodal=true" in run("convert", base, out, "--tree", "tunix").stderr
    tree = restore(out / "0/model_params")
    assert not any("vision" in name or "mm_" in name for name in tree)
    flat = tmp_path / "text.safetensors"
    safetensors.numpy.save_file(tree, flat)
    run("convert", flat, tmp_path / "hf", "--base", base)
    assert load_config(tmp_path / "hf")["model_type"] == "gemma3_text"
    assert not validate(tmp_path / "hf", "--reference", base).errors


def swap_keys_and_values(tensors):
    name = "layers.2.attn.kv_einsum.w.value"
    tensors[name] = tensors[name][::-1]


def store_heads_flat(tensors):
    name = "layers.2.attn.q_einsum.w.value"
    tensors[name] = tensors[name].transpose(1, 0, 2).reshape(tensors[name].shape)


@pytest.mark.parametrize("fault", [swap_keys_and_values, store_heads_flat])
def test_each_check_finds_a_misplaced_weight_by_itself(tunix, fault, tmp_path, out):
    folder = tunix / "gemma3"
    base = ("--base", folder / "hf")
    run("convert", folder / FULL, out, *base)
    broken = edited_tree(folder / TREE, tmp_path / "broken.safetensors", fault)
    for check in ("compare", "forward"):
        report = validate(broken, "--reference", out, *base, "--checks", check, status=1)
        assert {finding["layer"] for finding in report.errors} == {2}


def test_missing_tensor_is_named_as_tunix_spells_it(tunix, tmp_path, out):
    folder, lost = tunix / "qwen3", "layers.10.attn.q_norm.w.value"
    broken = edited_tree(folder / TREE, tmp_path / "broken.safetensors", lambda t: t.pop(lost))
    report = validate(broken, "--base", folder / "hf", "--checks", "shapes", status=1)
    assert (report.error["code"], report.error["tensor"]) == ("missing-tensor", lost)
    refused(broken, out, "--base", folder / "hf", naming=[f"missing: {lost}"])

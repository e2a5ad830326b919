"""Vision towers, against MaxText's own conversions, and the parts that MaxText has no place for."""

import numpy as np
import pytest
from support import (
    assert_same,
    edited_hf,
    load_config,
    load_hf,
    printed_arguments,
    refused,
    restore,
    run,
    save_hf,
    validate,
)

WITH_TOWER = ["qwen3.5-9b", "gemma4-31b"]
ONES = np.ones((2, 2), np.float32)


@pytest.mark.parametrize("name", WITH_TOWER)
def test_an_import_needs_no_flags_and_equals_maxtexts(golden, name, out):
    model = golden(name)
    arguments = printed_arguments(run("convert", model.hf, out, "scan_layers=false"))
    assert_same(restore(out / "0/items"), restore(model / "unscanned-multimodal"))
    assert (arguments["model_name"], arguments["use_multimodal"]) == (name, "true")
    assert arguments["hidden_size_for_vit"] == "24"


@pytest.mark.parametrize("name", WITH_TOWER)
def test_maxtexts_conversion_exports_to_the_original(golden, name, out):
    model = golden(name)
    run("convert", model / "unscanned-multimodal", out, *model.words, *model.tower_words)
    assert_same(load_hf(out), load_hf(model.hf), atol=1.2e-7)
    ours, theirs = load_config(out), load_config(model.hf)
    assert ours["architectures"] == theirs["architectures"]
    assert len(ours["vision_config"]) >= 10
    assert ours["vision_config"].items() <= theirs["vision_config"].items()


@pytest.mark.parametrize("name", [*WITH_TOWER, "gemma4-26b"])
def test_a_tower_survives_a_rescan_and_a_round_trip(golden, name, tmp_path, out):
    model = golden(name)
    run("convert", model.hf, tmp_path / "scanned")
    run("convert", tmp_path / "scanned", tmp_path / "flat", "--to", "maxtext", "scan_layers=false")
    run("convert", tmp_path / "flat", out)
    assert_same(load_hf(out), load_hf(model.hf), atol=1.2e-7)
    assert load_config(out)["vision_config"] == load_config(model.hf)["vision_config"]


def test_the_mixture_has_the_dense_models_tower(golden, tmp_path, out):
    dense, mixture = golden("qwen3.5-9b"), golden("qwen3.5")
    tower = {k: v for k, v in load_hf(dense.hf).items() if ".visual." in k}
    whole = load_config(dense.hf) | {"model_type": "qwen3_5_moe"}
    whole["text_config"] = load_config(mixture.hf)
    whole["text_config"]["rope_parameters"]["mrope_interleaved"] = True  # As it is published.
    source = save_hf(tmp_path / "hf", load_hf(mixture.hf) | tower, whole)
    run("convert", source, out, *mixture.version)
    theirs = {k: v for k, v in restore(dense / "unscanned-multimodal").items() if "vision" in k}
    assert_same(restore(out / "0/items"), restore(mixture / "scanned") | theirs)
    run("convert", out, tmp_path / "back")
    assert load_config(tmp_path / "back")["architectures"] == ["Qwen3_5MoeForConditionalGeneration"]
    assert validate(tmp_path / "back", "--reference", source)["findings"] == []


@pytest.mark.parametrize(
    ("name", "tensor", "change", "code"),
    [
        ("qwen3.5-9b", "model.visual.blocks.1.attn.proj.weight", np.transpose, "transposed"),
        ("qwen3.5-9b", "model.visual.blocks.0.norm1.weight", lambda x: x + 1, "norm-offset"),
        ("gemma4-31b", "model.vision_tower.std_scale", np.zeros_like, "all-zero"),
    ],
)
def test_a_fault_in_a_tower_is_named(golden, name, tensor, change, code, tmp_path):
    model = golden(name)
    wrong = {tensor: np.ascontiguousarray(change(load_hf(model.hf)[tensor]))}
    source = edited_hf(model.hf, tmp_path / "hf", wrong)
    reference = ["--reference", model / "unscanned-multimodal", *model.words, *model.tower_words]
    error = validate(source, *reference, "--checks", "compare", status=1).error
    assert (error["tensor"], error["code"]) == (tensor, code)


def test_another_pooling_is_a_difference(golden):
    model = golden("gemma4-31b")
    words = [*model.words, *model.tower_words, "vision_output_length=54", "--checks", "config"]
    error = validate(
        model / "unscanned-multimodal", *words, "--reference", model.hf, status=1
    ).error
    assert error["property"] == "vision tower"
    assert "merged 1 by 1" in error["actual"] and "merged 3 by 3" in error["expected"]


def test_qwens_prediction_module_is_left_out_with_a_note(golden, tmp_path, out):
    model = golden("qwen3.5-9b")
    source = edited_hf(model.hf, tmp_path / "hf", {"mtp.fc.weight": ONES})
    assert "mtp.fc.weight" in run("convert", source, out, "scan_layers=false").stderr
    assert_same(restore(out / "0/items"), restore(model / "unscanned-multimodal"))


def test_what_maxtext_lacks_of_gemma4_e_is_left_out_with_notes(golden, tmp_path, out):
    model = golden("gemma4-e2b")
    unused = "model.language_model.layers.14.self_attn.k_proj.weight"
    bound = "model.vision_tower.encoder.layers.0.mlp.up_proj.input_max"
    parts = {"model.audio_tower.output_proj.weight": ONES + [0, 1], unused: ONES}
    parts = {k: v.astype(np.float32) for k, v in parts.items()}
    source = edited_hf(model.hf, tmp_path / "hf", parts | {bound: np.array(np.inf, np.float32)})
    said = run("convert", source, out).stderr
    for part in ("the audio tower", "vision tower", "1 tensor that the model never uses"):
        assert part in said
    assert_same(restore(out / "0/items"), restore(model / "unscanned"))
    assert {f["code"] for f in validate(source)["findings"]} == {"not-checked"}
    refused(source, tmp_path / "other", "use_multimodal=true", naming=["use_multimodal=false"])


def test_a_tower_that_maxtext_cannot_build_is_left_out(golden, tmp_path, out):
    model = golden("gemma4-31b")
    vision = load_config(model.hf)["vision_config"] | {"use_clipped_linears": True}
    source = edited_hf(model.hf, tmp_path / "hf", vision_config=vision)
    assert "the vision tower, which MaxText cannot take" in run("convert", source, out).stderr
    assert_same(restore(out / "0/items"), restore(model / "scanned"))

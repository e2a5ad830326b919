"""A quantised copy passes within its rounding, and what is beyond that is named."""

import numpy as np
import pytest
from quantized_support import FP8, fp8_config, quantized_model, spread, stored_tensors
from support import (
    BF16,
    edited_hf,
    load_config,
    load_hf,
    random_llama,
    report_of,
    run,
    save_hf,
    validate,
)

SIZES = {"embed": 256, "heads": 4, "kv_heads": 2, "head": 64, "mlp": 384, "layers": 3, "vocab": 50}
UP = "model.layers.1.mlp.up_proj.weight"
SCALES = f"{UP}_scale_inv"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return random_llama(tmp_path_factory.mktemp("copies") / "original", **SIZES)


def copy_with(original, folder, edit=lambda tensors: None):
    tensors = quantized_model(load_hf(original), "fp8")
    edit(tensors)
    return save_hf(folder, tensors, load_config(original) | {"quantization_config": fp8_config()})


def test_a_copy_passes_against_either_format(original, tmp_path):
    copy = copy_with(original, tmp_path / "copy")
    run("convert", original, tmp_path / "maxtext")
    for reference in (original, tmp_path / "maxtext"):
        report = validate(copy, "--reference", reference)
        assert report["findings"] == [] and report.check("compare")["weights_quantized"] == 21
        (warning,) = validate(reference, "--reference", copy)["findings"]
        assert warning["code"] == "rounded-reference"


def test_a_tool_that_divides_in_bfloat16_passes(original, tmp_path):
    def divide(tensors):
        wide = spread(tensors[SCALES], tensors[UP].shape, (128, 128))
        tensors[UP] = (load_hf(original)[UP] / wide).astype(BF16).clip(-448, 448).astype(FP8)

    report_of("diff", copy_with(original, tmp_path / "copy", divide), original)


@pytest.mark.parametrize("factor", [2, 0.95, -1, 1e6])
def test_a_wrong_scale_is_named(original, factor, tmp_path):
    def rescale(tensors):
        tensors[SCALES][2, 1] *= factor

    error = report_of(
        "diff", copy_with(original, tmp_path / "copy", rescale), original, status=1
    ).error
    assert (error["code"], error["tensor"], error["layer"]) == ("quantisation-scales", UP, 1)
    assert "1 of its 6 blocks" in error["message"] and "[256:384, 128:256]" in error["message"]
    assert float(error["message"].split(" times")[0].split()[-1]) == pytest.approx(factor, rel=0.01)


@pytest.mark.parametrize("code", [0x02, 0x09, 0x50, 0x57])
def test_a_code_that_is_one_step_off_is_named(original, code, tmp_path):
    """The weight lies on its code, so the next one is a whole step away."""
    weight = load_hf(original)[UP].copy()
    scale = quantized_model(load_hf(original), "fp8")[SCALES][1, 0]
    weight[130, 5] = np.uint8(code).view(FP8).astype(np.float32) * scale
    edited = edited_hf(original, tmp_path / "edited", {UP: weight})

    def step(tensors):
        tensors[UP].view(np.uint8)[130, 5] += 1

    error = report_of("diff", copy_with(edited, tmp_path / "copy", step), edited, status=1).error
    assert (error["code"], error["differing"]) == ("quantisation-blocks", 1)
    assert "[128:256, 0:128]" in error["message"]


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_scale_that_is_no_number_fails(original, value, tmp_path):
    def spoil(tensors):
        tensors[SCALES][0, 1] = value

    copy = copy_with(original, tmp_path / "copy", spoil)
    assert report_of("diff", copy, original, status=1).error["tensor"] == UP


def test_another_weight_in_its_place_fails(original, tmp_path):
    def swap(tensors):
        for name in (UP, SCALES):
            tensors[name] = tensors[name.replace("up_proj", "gate_proj")]

    report = validate(
        copy_with(original, tmp_path / "copy", swap), "--reference", original, status=1
    )
    assert [(error["check"], error["layer"]) for error in report.errors] == [
        ("values", 1),
        ("compare", 1),
        ("forward", 1),
    ]


def test_what_was_dequantised_must_still_be_exact(original, tmp_path):
    copy = copy_with(original, tmp_path / "copy")
    run("convert", copy, tmp_path / "wide", "--to", "hf")
    weight = load_hf(tmp_path / "wide")[UP].copy()
    weight[:8] *= BF16(1.02)
    nudged = edited_hf(tmp_path / "wide", tmp_path / "nudged", {UP: weight})
    assert report_of("diff", nudged, copy, status=1).error["tensor"] == UP


def test_a_wrong_channel_is_named(original, tmp_path, out):
    run("convert", original, out, "--quantize", "fp8-channel")
    tensors = stored_tensors(out)
    tensors[f"{UP}_scale"][7] *= BF16(1.5)
    error = report_of(
        "diff", save_hf(tmp_path / "copy", tensors, load_config(out)), original, status=1
    ).error
    assert error["code"] == "quantisation-scales" and "[7, 0:256]" in error["message"]


def test_forward_names_the_modules_to_leave_out(original, tmp_path):
    def cost(*words):
        run("convert", original, tmp_path / "copy", "--force", "--quantize", "fp8", *words)
        return validate(tmp_path / "copy", "--reference", original).check("forward")

    whole = cost()
    modules = [row["module"] for row in whole["quantization"]]
    assert sorted(modules) == [
        f"layers.{i}.{name}" for i in range(3) for name in ("mlp", "self_attn")
    ]
    assert all(0.02 < row["relative_error"] < 0.1 for row in whole["quantization"])
    shown = run("validate", tmp_path / "copy", "--reference", original).stdout
    assert "quantising cost a mean KL" in shown and modules[0] in shown
    validate(tmp_path / "copy", "--reference", original, "max_kl_div=1e-6", status=1)
    part = cost("--unquantized-modules", ",".join(modules[:4]))
    assert sorted(row["module"] for row in part["quantization"]) == sorted(modules[4:])
    assert 0 < part["quantization_kl"] < whole["quantization_kl"] / 2


@pytest.mark.parametrize("factor", [1e4, 1e5])
def test_a_scale_that_rounds_its_block_away_is_named(original, factor, tmp_path):
    def coarsen(tensors):
        tensors[SCALES][2, 1] *= factor
        wide = spread(tensors[SCALES], tensors[UP].shape, (128, 128))
        tensors[UP] = (load_hf(original)[UP] / wide).clip(-448, 448).astype(FP8)

    copy = copy_with(original, tmp_path / "copy", coarsen)
    error = report_of("diff", copy, original, status=1).error
    assert (error["code"], error["tensor"]) == ("quantisation-scales", UP)
    assert "too large a scale in 1 of its 6 blocks" in error["message"]
    report_of("diff", original, copy, status=1)


def test_forward_names_experts_as_a_pattern_can(golden, tmp_path, out):
    original = golden("qwen3-moe").hf
    words = ["--force", "--quantize", "fp8-channel"]
    run("convert", original, out, *words)
    rows = validate(out, "--reference", original).check("forward")["quantization"]
    experts = next(row["module"] for row in rows if "mlp" in row["module"])
    assert experts.endswith(".mlp.experts")
    run("convert", original, out, *words, "--unquantized-modules", experts)


def test_a_copy_of_a_float32_model_has_no_finding(golden, out):
    run("convert", golden("llama").hf, out, "--quantize", "fp8-channel", "--dtype", "float32")
    assert validate(out)["findings"] == []
    run("convert", golden("llama").hf, out, "--force", "--quantize", "fp8", "--dtype", "float32")
    assert validate(out)["findings"] == []

"""--quantize writes what NumPy works out, from either format."""

import json

import numpy as np
import pytest
import tensorferry
from quantized_support import FP8, fp8_config, quantized_model, stored_tensors
from support import (
    BF16,
    IS_SANITIZED,
    assert_same,
    edited_hf,
    load_config,
    load_hf,
    peak_mib,
    random_llama,
    refused,
    run,
    save_hf,
    validate,
)

SCHEMES = ["fp8", "fp8-channel"]
SIZES = {"embed": 300, "heads": 4, "kv_heads": 2, "head": 64, "mlp": 700, "layers": 2, "vocab": 50}
DOWN = "model.layers.1.mlp.down_proj.weight"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Its blocks at the edges are smaller, and one block and one row are all zeros."""
    model = random_llama(tmp_path_factory.mktemp("quantize") / "plain", **SIZES)
    down = load_hf(model)[DOWN].copy()
    down[:128, 128:256] = down[200] = 0
    down[130, :300] *= BF16(2**-12)  # Subnormal codes.
    return edited_hf(model, model.parent / "llama", {DOWN: down})


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Each of its MLP's matrices is several tiles."""
    sizes = SIZES | {"embed": 2100, "mlp": 4500, "layers": 2}
    return random_llama(tmp_path_factory.mktemp("quantize") / "large", **sizes, rope_scaling=None)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32])
def test_codes_and_scales_are_numpys(llama, scheme, dtype, tmp_path, out):
    tensors = {name: tensor.astype(dtype) for name, tensor in load_hf(llama).items()}
    run("convert", edited_hf(llama, tmp_path / "source", tensors), out, "--quantize", scheme)
    assert_same(stored_tensors(out), quantized_model(tensors, scheme))
    assert load_config(out)["dtype"] == np.dtype(dtype).name


@pytest.mark.parametrize("scheme", SCHEMES)
def test_from_maxtext_in_little_memory(large, scheme, tmp_path, out):
    run("convert", large, tmp_path / "maxtext", "--compress")
    words = ["--quantize", scheme, "--memory", "64MiB", "--shard-size", "20MB"]
    assert peak_mib("convert", tmp_path / "maxtext", out, *words) < 128 or IS_SANITIZED
    assert_same(stored_tensors(out), quantized_model(load_hf(large), scheme))
    validate(out, "--checks", "values")


@pytest.mark.parametrize("where", ["disk", "bucket"])
def test_parts_join_into_the_same_model(large, where, bucket, tmp_path, out):
    destination = out if where == "disk" else "gs://bucket/out"
    for share in (["--part", "0/3"], ["--part", "2/3"], ["--part", "1/3"], ["--commit"]):
        run("convert", large, destination, "--quantize", "fp8", *share)
    run("convert", destination, tmp_path / "flat.safetensors", "--to", "safetensors")
    assert_same(
        stored_tensors(tmp_path / "flat.safetensors"), quantized_model(load_hf(large), "fp8")
    )


def test_an_interrupted_run_resumes(large, out):
    def stop(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tensorferry.convert(large, out, quantize="fp8", progress=stop, threads=1)
    done = run("convert", large, out, "--quantize", "fp8", "--json")
    assert json.loads(done.stdout)["resumed_bytes"] > 0
    assert_same(stored_tensors(out), quantized_model(load_hf(large), "fp8"))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_family_passes_every_check(golden, scheme, tmp_path):
    for model in golden.all():
        out = tmp_path / model.folder.name
        run("convert", model.published, out, "--quantize", scheme)
        report = validate(out, "--reference", model.published, "--tokens", "1,2,3,4,5,6,7,8")
        assert report.check("compare")["weights_quantized"] > 0, model.folder.name


def test_the_config_lists_what_is_left_out(golden, out):
    run("convert", golden("qwen3-moe").hf, out, "--quantize", "fp8-channel")
    left_out = load_config(out)["quantization_config"]["ignore"]
    assert {"lm_head", "model.embed_tokens", "model.layers.0.mlp.gate"} <= set(left_out)
    for name, tensor in stored_tensors(out).items():
        if name.endswith(".weight") and tensor.ndim == 2:
            assert (tensor.dtype == FP8) != (name.removesuffix(".weight") in left_out), name


def test_a_pattern_leaves_modules_out_with_those_that_are_fused(llama, out):
    patterns = ["--unquantized-modules", "layers.0.*.k_proj, down_proj"]
    assert "q_proj" in run("convert", llama, out, "--quantize", "fp8", *patterns).stderr
    leaving = ["down_proj", *(f"0.self_attn.{letter}_proj" for letter in "qkv")]
    assert_same(stored_tensors(out), quantized_model(load_hf(llama), "fp8", leaving))
    listed = load_config(out)["quantization_config"]["modules_to_not_convert"]
    assert "model.layers.0.self_attn.v_proj" in listed


def test_sizes_that_loaders_refuse_get_a_warning(llama, tmp_path):
    assert "fp8-channel" in run("convert", llama, tmp_path / "a", "--quantize", "fp8").stderr
    assert "warning" not in run("convert", llama, tmp_path / "b", "--quantize=fp8-channel").stderr


@pytest.mark.parametrize("scheme", SCHEMES)
def test_codes_in_the_same_scheme_are_kept(llama, scheme, tmp_path, out):
    run("convert", llama, tmp_path / "first", "--quantize", scheme)
    assert "keeping" in run("convert", tmp_path / "first", out, "--quantize", scheme).stderr
    assert_same(stored_tensors(out), stored_tensors(tmp_path / "first"))


def test_a_mean_is_quantised_once(runs, tmp_path, out):
    run("convert", runs / "pretrain", tmp_path / "mean", "--average", "2")
    run("convert", runs / "pretrain", out, "--average", "2", "--quantize", "fp8")
    assert_same(stored_tensors(out), quantized_model(load_hf(tmp_path / "mean"), "fp8"))


@pytest.mark.parametrize("name", [DOWN, "model.norm.weight"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_weight_that_is_not_finite_is_refused(llama, name, value, tmp_path, out):
    spoilt = load_hf(llama)[name].copy()
    spoilt.flat[-1] = value
    source = edited_hf(llama, tmp_path / "source", {name: spoilt})
    refused(source, out, "--quantize", "fp8", naming=[name, "NaN or infinity"])
    assert validate(source, "--checks", "values", status=1).error["tensor"] == name


@pytest.mark.parametrize(
    ("words", "naming"),
    [
        ("--quantize int4", ["fp8, fp8-channel", "int4"]),
        ("--unquantized-modules mlp", ["--quantize"]),
        ("--quantize fp8 --unquantized-modules layers.2", ["layers.2", "matches no module"]),
        ("--quantize fp8 --unquantized-modules *", ["no kernel is left"]),
        ("--quantize fp8 --to safetensors", ["--to hf"]),
        ("--quantize fp8 unquantized_modules=[mlp]", ["--unquantized-modules"]),
        ("--quantize fp8 fp8_moe=true", ["--quantize fp8-channel"]),
        ("--quantize fp8 --tree tunix", ["Tunix"]),
        ("--to hf --dtype float8_e4m3fn", ["is not FP8", "--quantize"]),
    ],
)
def test_bad_options(llama, words, naming, out):
    refused(llama, out, *words.split(), naming=naming)


def test_training_in_fp8_is_not_taken_for_fp8_weights(runs, tmp_path):
    words = [runs / "pretrain", "quantization=fp8"]
    said = run("convert", words[0], tmp_path / "plain", words[1]).stderr
    assert "writes no FP8" in said and "--quantize fp8" in said
    assert (
        "writes no FP8"
        not in run("convert", words[0], tmp_path / "fp8", words[1], "--quantize=fp8").stderr
    )


@pytest.mark.parametrize(("family", "is_quantized"), [("gpt-oss", False), ("qwen3.5", True)])
def test_no_stack_of_experts_gets_scales(golden, family, is_quantized, out):
    said = run("convert", golden(family).published, out, "--quantize", "fp8").stderr
    assert ("experts stay unquantised" in said) != is_quantized
    codes = {name: t for name, t in stored_tensors(out).items() if t.dtype == FP8}
    assert {tensor.ndim for tensor in codes.values()} == {2}
    assert any(".experts." in name for name in codes) == is_quantized


def test_kept_codes_never_split_what_vllm_fuses(llama, tmp_path, out):
    key = "model.layers.1.self_attn.k_proj"
    mixed = quantized_model(load_hf(llama), "fp8", leaving=[key])
    config = load_config(llama) | {"quantization_config": fp8_config()}
    run(
        "convert",
        save_hf(tmp_path / "mixed", mixed, config),
        out,
        "--to=hf",
        "--dtype",
        FP8.__name__,
    )
    written = stored_tensors(out)
    types = [written[f"model.layers.{i}.self_attn.q_proj.weight"].dtype for i in range(2)]
    assert types == [FP8, BF16]

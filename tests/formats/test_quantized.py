"""FP8 and MXFP4 sources, against NumPy."""

import json

import numpy as np
import pytest
from quantized_support import fp8_config, from_mxfp4, random_mxfp4, to_fp8
from support import (
    BF16,
    assert_same,
    edited_hf,
    edited_tree,
    llama_in_maxtext,
    load_config,
    load_hf,
    random_llama,
    refused,
    report_of,
    restore,
    run,
    save_hf,
    validate,
)

GATE = "model.layers.1.mlp.gate_proj.weight"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """No matrix is a whole number of blocks, and the query's fold is no power of two."""
    sizes = dict(embed=200, heads=6, kv_heads=2, head=24, mlp=300, layers=2, vocab=50)
    return random_llama(tmp_path_factory.mktemp("plain") / "hf", **sizes)


def quantised(plain, folder, block=(128, 128), edit=None, **options):
    stored, exact = to_fp8(load_hf(plain), block, **options)
    config = load_config(plain) | {"quantization_config": fp8_config(block)}
    if edit:
        edit(stored, config)
    return save_hf(folder / "fp8", stored, config), exact


@pytest.mark.parametrize("dtype", [None, "float32", "float16"])
def test_an_import_rounds_once(plain, tmp_path, out, dtype):
    source, exact = quantised(plain, tmp_path, keep=["layers.0.mlp.down"])
    run("convert", source, out, *(["--dtype", dtype] if dtype else []))
    wide = llama_in_maxtext(save_hf(tmp_path / "exact", exact, load_config(plain)))
    assert_same(restore(out / "0/items"), {k: v.astype(dtype or BF16) for k, v in wide.items()})
    assert validate(out, "--reference", source)["findings"] == []


@pytest.mark.parametrize(
    ("block", "scale_type"), [((128, 128), BF16), ((64, 20), np.float32), ((1, 32), np.float16)]
)
def test_the_block_size_is_the_configs(plain, tmp_path, out, block, scale_type):
    source, exact = quantised(plain, tmp_path, block, scale_type=scale_type)
    run("convert", source, out, "--to", "hf", "--dtype", "float32")
    assert_same(load_hf(out), exact)
    assert "quantization_config" not in load_config(out)


def test_a_round_trip_leaves_no_quantization_config(plain, tmp_path, out):
    source, _ = quantised(plain, tmp_path)
    run("convert", source, tmp_path / "maxtext")
    run("convert", tmp_path / "maxtext", out)
    assert "quantization_config" not in load_config(out)
    assert load_config(out)["dtype"] == "bfloat16"


def test_every_command_but_inspect_sees_bfloat16(plain, tmp_path):
    source, exact = quantised(plain, tmp_path)
    rounded = {name: values.astype(BF16) for name, values in exact.items()}
    twin = save_hf(tmp_path / "twin", rounded, load_config(plain))
    assert validate(source)["findings"] == report_of("diff", twin, source)["findings"] == []
    assert report_of("diff", plain, source)["findings"][0]["code"] == "rounded-reference"
    for folder in (source, twin):
        run("logits", folder, "--tokens", "1,2,3", "--output", folder.with_suffix(".logits"))
    assert source.with_suffix(".logits").read_bytes() == twin.with_suffix(".logits").read_bytes()
    listed = run("inspect", source).stdout
    assert "float8_e4m3fn" in listed and "weight_scale_inv" in listed


def test_the_values_check_sees_a_scale_that_is_nan(plain, tmp_path):
    def spoil(stored, config):
        stored[GATE + "_scale_inv"][2, 1] = np.nan

    error = validate(quantised(plain, tmp_path, edit=spoil)[0], status=1).error
    assert (error["check"], error["tensor"]) == ("values", GATE)


@pytest.mark.parametrize(
    ("tensors", "naming"),
    [
        ({"_scale_inv": None}, [GATE, "scales", "missing"]),
        ({"_scale_inv": np.ones((2, 2), np.float32)}, ["is [2, 2]", "needs [3, 2]"]),
        ({"_scale_inv": np.ones((3, 2), np.int32)}, ["int32"]),
        ({"_scale_inv": np.ones((), np.float32)}, ["is []", "needs [3, 2]"]),
        ({"_scale_inv": None, "_scale": np.ones((), np.float32)}, ["is []", "needs [3, 2]"]),
        ({"": np.ones((300, 200), BF16)}, ["never have been applied"]),
        ({"": np.ones((300, 100), np.int8)}, [GATE, "int8"]),
        ({"": None, "_packed": np.ones((300, 25), np.int32)}, ["compressed-tensors"]),
        ({".absmax": np.ones(8, np.float32)}, ["bitsandbytes"]),
    ],
)
def test_codes_and_scales_that_do_not_fit_are_refused(plain, tmp_path, out, tensors, naming):
    def edit(stored, config):
        for ending, value in tensors.items():
            stored[GATE + ending] = value
            if value is None:
                del stored[GATE + ending]

    source, _ = quantised(plain, tmp_path, edit=edit)
    refused(source, out, naming=naming)
    assert validate(source, status=1).errors[0]["code"] == "quantisation"


@pytest.mark.parametrize(
    ("described", "name"),
    [
        ({"quant_method": "gptq", "bits": 4}, "gptq"),
        ({"quant_method": "compressed-tensors"}, "compressed-tensors"),
        ({"quant_method": "fbgemm_fp8"}, "fbgemm_fp8"),
        ({"load_in_4bit": True}, "bitsandbytes"),
        (fp8_config([128, 0]), "weight_block_size"),
    ],
)
def test_other_schemes_are_refused_by_name(plain, tmp_path, out, described, name):
    source, _ = quantised(
        plain, tmp_path, edit=lambda _, c: c.update(quantization_config=described)
    )
    refused(source, out, naming=[name, "config.json"])
    assert json.loads(run("inspect", source, "--json").stdout)["tensors"]


@pytest.mark.parametrize(
    ("leaf", "name"),
    [("AqtDotGeneral_0.qrhs.frozen.qvalue", "AQT"), ("kernel.array.qvalue", "Qwix")],
)
def test_quantised_maxtext_trees_are_refused_by_name(golden, tmp_path, out, leaf, name):
    def quantise(tensors):
        kernel = tensors.pop("decoder.layers.mlp.wo.kernel")
        tensors[f"decoder.layers.mlp.wo.{leaf}"] = kernel.astype(np.int8)

    model = golden("qwen3")
    run("convert", model.hf, tmp_path / "maxtext")
    source = edited_tree(tmp_path / "maxtext/0/items", tmp_path / "flat.safetensors", quantise)
    refused(source, out, naming=[name, leaf])
    refused(source, out, *model.words, naming=[name, leaf])


def test_a_tensor_larger_than_a_tile_is_cut_inside_its_blocks(tmp_path, out):
    sizes = dict(embed=1100, heads=2, kv_heads=2, head=8, mlp=4100, layers=1, vocab=10)
    source, exact = quantised(random_llama(tmp_path / "plain", **sizes), tmp_path)
    run("convert", source, out, "--to", "hf")
    assert_same(load_hf(out), {name: values.astype(BF16) for name, values in exact.items()})


def mxfp4_gpt_oss(golden, folder):
    """The golden model, widened so that the experts' inputs are whole groups."""
    wider, stored, exact = {24: 64, 20: 96, 40: 192}, {}, {}
    for seed, (name, values) in enumerate(load_hf(golden("gpt-oss").hf).items()):
        shape = [wider.get(extent, extent) for extent in values.shape]
        if name.endswith("_proj"):
            blocks, scales = random_mxfp4(shape, seed)
            stored |= {name + "_blocks": blocks, name + "_scales": scales}
            exact[name] = from_mxfp4(blocks, scales).astype(BF16)
        else:
            stored[name] = exact[name] = np.resize(values, shape).astype(BF16)
    config = load_config(golden("gpt-oss").hf) | {"hidden_size": 64, "intermediate_size": 96}
    twin = save_hf(folder / "twin", exact, config)
    return stored, config | {"quantization_config": {"quant_method": "mxfp4"}}, twin


def test_mxfp4_is_read_as_its_bfloat16_twin(golden, tmp_path, out):
    stored, config, twin = mxfp4_gpt_oss(golden, tmp_path)
    source = save_hf(tmp_path / "mxfp4", stored, config)
    run("convert", source, out, "--to", "hf")
    assert_same(load_hf(out), load_hf(twin))
    assert "quantization_config" not in load_config(out)
    run("convert", source, tmp_path / "a")
    run("convert", twin, tmp_path / "b")
    assert_same(restore(tmp_path / "a/0/items"), restore(tmp_path / "b/0/items"))
    assert validate(tmp_path / "b", "--reference", source).errors == []
    assert validate(source, "--reference", tmp_path / "b").errors == []


def test_mxfp4_faults_are_named(golden, tmp_path, out):
    stored, config, twin = mxfp4_gpt_oss(golden, tmp_path)
    source = save_hf(tmp_path / "mxfp4", stored, config)
    name = "model.layers.1.mlp.experts.down_proj"
    blocks, scales = stored[name + "_blocks"], stored.pop(name + "_scales")
    for code, values in {
        "quantisation-packing": from_mxfp4(blocks << 4 | blocks >> 4, scales),
        "quantisation-scales": from_mxfp4(blocks, np.full_like(scales, 127)),
    }.items():
        wrong = edited_hf(twin, tmp_path / code, {name: values.astype(BF16)})
        errors = report_of("diff", wrong, source, status=1).errors
        assert {(error["code"], error["layer"]) for error in errors} == {(code, 1)}
    refused(save_hf(tmp_path / "lost", stored, config), out, naming=[name + "_scales", "MXFP4"])

"""Packed int4, FP4, and FP8 with a scale for each tensor or channel, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from quantized_support import FP8, fp8_config, from_mxfp4
from support import (
    BF16,
    assert_same,
    edited_hf,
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
INT4 = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": 32}


def compressed(form="pack-quantized", **changes):
    groups = {"group_0": {"targets": ["Linear"], "weights": INT4 | changes}}
    return {"quant_method": "compressed-tensors", "format": form, "config_groups": groups}


def pack(integers):
    padded = np.pad(integers + 8, [(0, 0), (0, -integers.shape[1] % 8)]).astype(np.uint8)
    return np.ascontiguousarray(padded[:, ::2] | padded[:, 1::2] << 4).view(np.int32)


def to_int4(tensors, group=32, scale_type=BF16, chosen="_proj.weight"):
    """The stored tensors, and the values that they stand for."""
    random = np.random.default_rng(2)
    stored, values = dict(tensors), dict(tensors)
    for name in (name for name in tensors if chosen in name):
        rows, columns = stored.pop(name).shape
        width = group or columns
        integers = random.integers(-8, 8, (rows, columns))
        scales = random.uniform(0.002, 0.01, (rows, columns // width)).astype(scale_type)
        stored |= {f"{name}_packed": pack(integers), f"{name}_scale": scales}
        stored[f"{name}_shape"] = np.array([rows, columns])
        exact = integers.astype(np.float32) * scales.astype(np.float32).repeat(width, 1)
        values[name] = exact.astype(scale_type)
    return stored, values


def llama(folder, embed=96, mlp=160, **more):
    sizes = dict(embed=embed, heads=4, kv_heads=2, head=16, mlp=mlp, layers=2, vocab=50)
    return random_llama(folder, **sizes | more)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return llama(tmp_path_factory.mktemp("plain") / "hf")


def saved(plain, folder, stored, described, **more):
    return save_hf(folder, stored, load_config(plain) | {"quantization_config": described} | more)


@pytest.mark.parametrize("scale_type", [BF16, np.float16, np.float32])
@pytest.mark.parametrize(("embed", "mlp", "group"), [(96, 160, 32), (44, 53, None), (44, 52, 4)])
def test_int4_is_read_in_the_type_of_its_scales(embed, mlp, group, scale_type, tmp_path, out):
    plain = llama(tmp_path / "plain", embed, mlp)
    stored, values = to_int4(load_hf(plain), group, scale_type)
    described = compressed(strategy="group" if group else "channel", group_size=group)
    run("convert", saved(plain, tmp_path / "int4", stored, described), out, "--to", "hf")
    assert_same(load_hf(out), values)
    assert "quantization_config" not in load_config(out)


def test_int4_larger_than_a_tile_is_read_from_a_bucket(bucket, tmp_path, out):
    plain = llama(tmp_path / "plain", 1120, 4128, layers=1)
    stored, values = to_int4(load_hf(plain))
    source = saved(plain, tmp_path / "int4", stored, compressed())
    bucket.upload(source, "int4")
    run("convert", "gs://bucket/int4", out, "--to", "hf")
    assert_same(load_hf(out), values)


def test_every_check_reads_int4_and_names_its_faults(plain, tmp_path, out):
    stored, values = to_int4(load_hf(plain))
    source = saved(plain, tmp_path / "int4", stored, compressed())
    run("convert", source, out)
    assert validate(out, "--reference", source)["findings"] == []
    twin = save_hf(tmp_path / "twin", values, load_config(plain))
    scales = stored[GATE + "_scale"].astype(np.float32).repeat(32, 1)
    integers = np.round(values[GATE].astype(np.float32) / scales)
    for code, wrong in {
        "quantisation-packing": integers.reshape(160, -1, 2)[..., ::-1].reshape(160, -1) * scales,
        "quantisation-scales": integers,
    }.items():
        broken = edited_hf(twin, tmp_path / code, {GATE: wrong.astype(BF16)})
        errors = report_of("diff", broken, source, status=1).errors
        assert {(error["code"], error["layer"]) for error in errors} == {(code, 1)}


def test_kimi_k2_6_is_its_text_model(golden, tmp_path, out):
    original = golden("deepseek3").hf
    stored, values = to_int4(load_hf(original), 1, np.float32, ".experts.")
    config = load_config(original)
    text = config | {"model_type": "kimi_k2", "quantization_config": compressed(group_size=1)}
    stored = {f"language_model.{name}": tensor for name, tensor in stored.items()}
    stored |= dict.fromkeys(["vision_tower.a.weight", "mm_projector.b.weight"], np.ones(3, BF16))
    source = save_hf(tmp_path / "kimi", stored, {"model_type": "kimi_k25", "text_config": text})
    assert "leaving out the vision tower" in run("convert", source, out).stderr
    run("convert", save_hf(tmp_path / "twin", values, config), tmp_path / "wanted")
    assert_same(restore(out / "0/items"), restore(tmp_path / "wanted/0/items"))
    assert validate(out, "--reference", source).errors == []


def fp8_of(strategy):
    return compressed("float-quantized", type="float", num_bits=8, strategy=strategy)


@pytest.mark.parametrize(
    ("described", "ending", "shape"),
    [
        ({"quant_method": "fp8", "activation_scheme": "static"}, "_scale", lambda rows: ()),
        ({"quant_method": "fp8"}, "_scale", lambda rows: (rows,)),
        (fp8_config(None), "_scale_inv", lambda rows: ()),
        (fp8_of("tensor"), "_scale", lambda rows: (1,)),
        (fp8_of("channel"), "_scale", lambda rows: (rows, 1)),
    ],
)
def test_fp8_with_a_scale_for_each_tensor_or_row(described, ending, shape, plain, tmp_path, out):
    random = np.random.default_rng(3)
    stored, values = load_hf(plain), load_hf(plain)
    for name in [name for name in stored if "_proj" in name]:
        scales = np.array(random.uniform(0.001, 0.002, shape(len(stored[name])))).astype(BF16)
        codes = random.normal(0, 50, stored[name].shape).astype(FP8)
        values[name] = (codes.astype(np.float32) * scales.reshape(-1, 1)).astype(BF16)
        inputs = name.replace("weight", "input_scale")
        stored |= {name: codes, name + ending: scales, inputs: np.ones(1, np.float32)}
    done = run("convert", saved(plain, tmp_path / "fp8", stored, described), out, "--to", "hf")
    assert_same(load_hf(out), values)
    assert "activation scales" in done.stderr


def test_deepseek_s_fp4_experts(plain, tmp_path, out):
    random = np.random.default_rng(4)
    stored, values = load_hf(plain), load_hf(plain)
    codes = random.integers(0, 256, (160, 3, 16), np.uint8)
    scales = random.integers(119, 124, (160, 3), np.uint8)
    stored[GATE] = codes.reshape(160, 48).view(np.int8)
    stored[GATE.replace("weight", "scale")] = scales.view(ml_dtypes.float8_e8m0fnu)
    values[GATE] = from_mxfp4(codes, scales).T.astype(BF16)
    source = saved(plain, tmp_path / "fp4", stored, fp8_config(), expert_dtype="fp4")
    run("convert", source, out, "--to", "hf")
    assert_same(load_hf(out), values)
    assert "expert_dtype" not in load_config(out)
    unstated = saved(plain, tmp_path / "int8", stored, fp8_config())
    refused(unstated, tmp_path / "no", naming=[GATE, "int8"])


@pytest.mark.parametrize(
    ("tensors", "weights", "naming"),
    [
        ({"_scale": None}, {}, [GATE + "_scale", "missing"]),
        ({"_scale": np.ones((3, 160), BF16)}, {}, [GATE + "_scale", "needs [160, 3]"]),
        ({}, {"group_size": 64}, ["weight_scale", "groups of 64", "do not divide"]),
        ({"_zero_point": np.ones((20, 3), np.int32)}, {}, [GATE + "_zero_point", "asymmetric"]),
        ({"_g_idx": np.zeros(96, np.int32)}, {}, [GATE + "_g_idx", "reordered"]),
        ({"": np.ones((160, 96), BF16)}, {}, [GATE + "_packed", "unquantised copy"]),
        ({}, {"symmetric": False}, ["config.json", "asymmetric"]),
        ({}, {"actorder": "group"}, ["config.json", "reordered"]),
        ({}, {"num_bits": 8}, ["config.json", "int8"]),
        ({}, {"type": "float"}, ["config.json", "float4"]),
        ({}, {"strategy": "tensor_group"}, ["config.json", "tensor_group"]),
    ],
)
def test_what_is_not_read_is_refused_by_name(tensors, weights, naming, plain, tmp_path, out):
    stored = to_int4(load_hf(plain))[0] | {GATE + k: v for k, v in tensors.items()}
    stored = {name: tensor for name, tensor in stored.items() if tensor is not None}
    refused(saved(plain, tmp_path / "int4", stored, compressed(**weights)), out, naming=naming)


def test_rotated_weights_are_refused(plain, tmp_path, out):
    described = compressed() | {"transform_config": {"config_groups": {"u": {"type": "hadamard"}}}}
    source = saved(plain, tmp_path / "int4", to_int4(load_hf(plain))[0], described)
    refused(source, out, naming=["transform_config"])


def test_zero_points_of_zero_and_an_undone_order_are_read(plain, tmp_path, out):
    stored, values = to_int4(load_hf(plain))
    stored[GATE + "_zero_point"] = np.zeros((160, 3), np.int8)
    source = saved(plain, tmp_path / "int4", stored, compressed(actorder="weight"))
    run("convert", source, out, "--to", "hf")
    assert_same(load_hf(out), values)

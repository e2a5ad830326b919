"""A rollout in FP8 is the plain one, quantised."""

import numpy as np
import pytest
import safetensors.numpy
import tensorferry
from quantized_support import FP8, quantized, quantized_model, stored_tensors
from support import BF16, assert_same, report_of, run
from tensorferry import rollout

MODEL = "qwen3-30b-a3b"
SIZES = "base_emb_dim=256 base_num_query_heads=4 base_num_kv_heads=2 head_dim=128 vocab_size=64"
SIZES += " base_num_decoder_layers=2 num_experts=9 base_moe_mlp_dim=512 base_mlp_dim=512"
OVERRIDES = dict(word.split("=") for word in SIZES.split())
SCHEMES = ["fp8", "fp8-channel"]


@pytest.fixture(scope="module")
def params():
    random = np.random.default_rng(0)
    shapes = tensorferry.blueprint(MODEL, overrides=OVERRIDES)
    return {
        name.replace("-", "."): random.standard_normal(shape, np.float32).astype(BF16)
        for name, shape in shapes.items()
    }


@pytest.fixture(scope="module")
def saved(params, tmp_path_factory):
    file = tmp_path_factory.mktemp("fp8") / "tree.safetensors"
    safetensors.numpy.save_file(params, file)
    return file


def rolled(source, **options):
    return dict(rollout.stream(source, model=MODEL, overrides=OVERRIDES, **options))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_hf_from_arrays_and_from_a_checkpoint(params, saved, scheme):
    plain = rolled(params, target="hf")
    expected = quantized_model(plain, scheme)
    for source in (params, saved):
        assert_same(rolled(source, target="hf", quantize=scheme, piece_size=1), expected)
    assert sum(t.nbytes for t in expected.values()) < 0.51 * sum(t.nbytes for t in plain.values())


@pytest.mark.parametrize("scheme", SCHEMES)
def test_native_has_scales_for_its_fused_tensors(params, scheme):
    expected = rolled(params, target="native", shards=4)
    for name, weight in list(expected.items()):
        if not name.endswith(("proj.weight", "w13_weight", "w2_weight")) or "0.self_attn" in name:
            continue
        channel = (1, weight.shape[1], 1)[: weight.ndim]
        block, ending = (
            ((1, 128, 128)[-weight.ndim :], "_scale_inv")
            if scheme == "fp8"
            else (channel, "_scale")
        )
        expected[name], expected[name + ending] = quantized(weight, block)
    options = {"quantize": scheme, "unquantized_modules": ["layers.0.self_attn"]}
    assert_same(rolled(params, target="native", shards=4, **options), expected)


def test_direct_has_the_experts_of_fp8_moe(params):
    expected = rolled(params, target="direct", shards=2)
    for name in [name for name in expected if name.endswith((".wi_0", ".wi_1", ".wo"))]:
        block = (1, expected[name].shape[1], 1)
        expected[name], expected[f"{name}_scale"] = quantized(expected[name], block)
    plan = rollout.Plan(
        params,
        model=MODEL,
        overrides=OVERRIDES,
        target="direct",
        shards=2,
        quantize="fp8-channel",
        like=expected,
    )
    out = plan.allocate()
    assert_same(dict(plan.stream(params, out=out)), expected)
    assert_same(out, expected)


def test_the_command_writes_and_verifies(params, saved, tmp_path):
    file = tmp_path / "sampler.safetensors"
    words = [saved, file, "--model", MODEL, *SIZES.split(), "--target=native", "--quantize=fp8"]
    run("rollout", *words, "--shards=2")
    written = stored_tensors(file)
    assert_same(written, rolled(params, target="native", shards=2, quantize="fp8"))
    report_of("rollout", *words, "--shards=2", "--verify")
    assert {
        e["code"] for e in report_of("rollout", *words, "--shards=1", "--verify", status=1).errors
    } == {"shard-fusion"}
    name = next(name for name in written if name.endswith("w2_weight"))
    assert written[name].dtype == FP8
    written[f"{name}_scale_inv"][3, 1, 0] *= 2
    safetensors.numpy.save_file(written, file)
    assert report_of("rollout", *words, "--shards=2", "--verify", status=1).error["tensor"] == name


def test_shards_must_be_made_of_whole_blocks():
    overrides = OVERRIDES | {"head_dim": 64}
    shapes = {
        k.replace("-", "."): (v, BF16)
        for k, v in tensorferry.blueprint(MODEL, overrides=overrides).items()
    }
    options = {"model": MODEL, "overrides": overrides, "target": "native"}
    with pytest.raises(tensorferry.InputError, match=r"qkv_proj.*fp8-channel, or fewer shards"):
        rollout.Plan(shapes, shards=2, quantize="fp8", **options)
    rollout.Plan(shapes, shards=2, quantize="fp8-channel", **options)
    rollout.Plan(shapes, shards=1, quantize="fp8", **options)


def test_a_live_weight_that_is_not_finite_is_refused(params):
    name = next(name for name in params if name.endswith("wi_1"))
    spoilt = params[name].copy()
    spoilt.flat[77] = np.nan
    with pytest.raises(tensorferry.InputError, match=r"up_proj.weight has NaN.*wi_1"):
        rolled(params | {name: spoilt}, target="hf", quantize="fp8")


def test_live_codes_are_refused_by_name(params):
    name = next(name for name in params if name.endswith("wi_1"))
    with pytest.raises(tensorferry.InputError, match=r"wi_1 is quantised"):
        rolled(params | {name: params[name].astype(FP8)}, target="direct", shards=1)

"""Every case that upstream's converters made, from live arrays and through the command."""

import json
import lzma
import struct

import numpy as np
import pytest
import safetensors.numpy
from rollout_support import MOE, QUIET, roll
from support import DATA, as_words, assert_same, run

pytestmark = pytest.mark.filterwarnings(QUIET)

FILE = lzma.decompress((DATA / "rollout-vectors.safetensors.xz").read_bytes())
TENSORS = safetensors.numpy.load(FILE)
HEADER = json.loads(FILE[8 : 8 + struct.unpack("<Q", FILE[:8])[0]])
CASES = json.loads(HEADER["__metadata__"]["cases"])
CLAMPED = "qkv_q8_kv2_tp4_clamped"
CYCLE = "inhomogeneous_layer_cycle_interval"


def side(case, which):
    prefix = f"{case}/{which}/"
    return {k.removeprefix(prefix): v for k, v in TENSORS.items() if k.startswith(prefix)}


def problem(name):
    """The source, the options and the expected tensors of a case."""
    case, given, wanted = CASES[name], side(name, "in"), side(name, "out")
    op = case["op"]
    options = {"model": MOE, "target": "direct", "shards": case.get("tp", 1), "overrides": {}}
    if op == "unscan":
        options["model"] = "qwen3-8b" if case["cycle"] == 1 else "qwen3-next-80b-a3b"
        options["overrides"] = {"param_scan_axis": case["scan_axis"], CYCLE: case["cycle"]}
    elif op.startswith("qkv"):
        options |= {"model": "qwen3-8b", "target": "native"}
        given = {f"decoder.layers.self_attention.{k}.kernel": v for k, v in given.items()}
        wanted = {
            f"vllm_model.model.layers.{k[-1]}.self_attn.qkv_proj.weight": v
            for k, v in wanted.items()
        }
    elif op == "kv_repeat":
        options["shards"] = case["target_heads"]
        key = "decoder.layers_0.self_attention.key.kernel"
        given, wanted = {key: given["kernel"]}, {key: wanted["kernel"]}
    elif op in ("w13", "fuse", "pad"):
        given = {f"decoder.layers.moe_block.{k}": v[:, None] for k, v in given.items()}
        if op == "w13":
            options["target"] = "native"
            wanted = {"vllm_model.model.layers.0.mlp.experts.w13_weight": wanted["w13"]}
        else:
            wanted = {f"decoder.layers_0.moe_block.{k}": v for k, v in wanted.items()}
            options["overrides"] = {"padded_base_moe_mlp_dim": case["padded"]}
    elif op == "model_native":
        options["target"] = "native"
    elif op == "model_native_hybrid":
        options |= {"model": "qwen3.5-35b-a3b", "target": "native"}
        options["overrides"] = {
            CYCLE: case["cycle"],
            "gdn_num_key_heads": case["gdn_key_heads"],
            "gdn_key_head_dim": case["gdn_key_dim"],
        }
    if op in ("fuse", "model_direct"):
        options["overrides"]["prefuse_moe_weights"] = True
        options["lanes"] = case["lane"] or None
    return given, options, wanted


@pytest.mark.parametrize("name", sorted(set(CASES) - {CLAMPED}))
def test_live_arrays(name):
    given, options, wanted = problem(name)
    assert_same(roll({f"base.{k}": v for k, v in given.items()}, **options), wanted)


@pytest.mark.parametrize("name", sorted(set(CASES) - {CLAMPED}))
def test_command(name, tmp_path):
    given, options, wanted = problem(name)
    source, result = tmp_path / "trainer.safetensors", tmp_path / "sampler.safetensors"
    safetensors.numpy.save_file({k: np.ascontiguousarray(v) for k, v in given.items()}, source)
    settings = as_words(options.pop("overrides"))
    flags = [f"--{key}={value}" for key, value in options.items() if value]
    run("rollout", source, result, *flags, *settings)
    assert_same(safetensors.numpy.load_file(result), wanted)


def test_upstreams_clamped_qkv_is_refused_as_a_target():
    given, options, clamped = problem(CLAMPED)
    with pytest.raises(ValueError, match=r"would be \[32, 3\], but the target has \[24, 3\]"):
        roll(given, like=clamped, **options)

"""The newer families in each layout, against MaxText's and transformers' own files."""

import numpy as np
import pytest
from rollout_support import QUIET, fused_experts, roll, shard_major
from support import assert_same, load_hf, restore, run, text_model
from tensorferry import rollout

pytestmark = pytest.mark.filterwarnings(QUIET)

WITHOUT_NATIVE = [
    "gemma4-e2b",
    "deepseek3.2-671b",
    "glm5.1-744b",
    "glm5.2-744b",
    "deepseek4",
    "kimi-k3",
    "hy4-preview",
    "qwen3.8-flash-next",
    "granite-3.0-1b-a400m",
    "llama4-17b-16e",
]
NAMES = [
    "qwen3.5-9b",
    "gemma4-31b",
    "gemma4-26b",
    "qwen3-vl-2b",
    "qwen3-vl-30b-a3b",
    *WITHOUT_NATIVE,
]
VLLM = "vllm_model.language_model."


def streamed(model, layout, target, shards=1):
    options = {"model": model.name, "overrides": model.overrides, "shards": shards}
    return dict(rollout.stream(model / layout, target=target, **options))


@pytest.mark.parametrize("name", [name for name in NAMES if name != "llama4-17b-16e"])
def test_direct_is_maxtexts_unscanned_tree(golden, name):
    model = golden(name)
    flat = {k.split(".", 2)[2]: v for k, v in restore(model / "unscanned").items()}
    live = roll(
        restore(model / model.layouts[0]),
        model=model.name,
        target="direct",
        shards=1,
        overrides=model.overrides,
    )
    for found in (streamed(model, model.layouts[0], "direct"), live):
        assert sorted(found) == sorted(flat)
        for key, tensor in flat.items():
            # Experts are padded for the grouped product.
            np.testing.assert_array_equal(found[key][tuple(map(slice, tensor.shape))], tensor)


@pytest.mark.parametrize("name", NAMES)
def test_hf_is_the_original(golden, name):
    model = golden(name)
    original = load_hf(model.published)
    # These follow from the config, and never change in training.
    original = {
        k: v for k, v in original.items() if "ple_embedding" not in k or v.dtype.kind == "f"
    }
    if "-vl-" not in name:
        original = text_model(original)
    assert_same(streamed(model, model.layouts[0], "hf"), original, atol=1.2e-7)


@pytest.mark.parametrize("name", ["qwen3.5-9b", "gemma4-31b"])
def test_hf_with_a_tower_has_the_published_names(golden, name, tmp_path, out):
    model = golden(name)
    run("convert", model.hf, tmp_path / "orbax")
    run("rollout", tmp_path / "orbax", out, "--target", "hf", "--shards", 1)
    assert_same(load_hf(out), load_hf(model.hf), atol=1.2e-7)
    native = [
        "rollout",
        tmp_path / "orbax",
        tmp_path / "native",
        "--target",
        "native",
        "--shards",
        1,
    ]
    assert "use_multimodal=false" in run(*native, status=2).stderr
    run(*native, "use_multimodal=false")


@pytest.mark.parametrize("name", ["qwen3.8-flash-next", "kimi-k3", "hy4-preview", "deepseek4"])
def test_the_depth_need_not_be_stated(golden, name):
    model = golden(name)
    sizes = {k: v for k, v in model.overrides.items() if k != "base_num_decoder_layers"}
    found = rollout.stream(model / "scanned", model=model.name, overrides=sizes, target="hf")
    assert_same(dict(found), streamed(model, "scanned", "hf"))


def test_each_layer_repeats_its_own_kv_heads(golden):
    model = golden("gemma4-31b")
    found, flat = streamed(model, "scanned", "direct", 6), restore(model / "unscanned")
    for layer, copies in ((4, 2), (5, 3)):
        key = f"decoder.layers_{layer}.self_attention.key.kernel"
        np.testing.assert_array_equal(found[key], flat["params.params." + key].repeat(copies, 1))


def test_native_gemma4_is_as_maxtexts_converter_writes_it(golden):
    model = golden("gemma4-31b")
    found, hf = streamed(model, "scanned", "native", 6), text_model(load_hf(model.hf))
    for layer, head, values in ((4, 8, "v"), (5, 16, "k")):
        module = f"model.layers.{layer}.self_attn."
        query, *others = (hf[f"{module}{part}_proj.weight"] for part in ("q", "k", values))
        heads = [x.reshape(-1, head, 20) for x in others]
        repeated = [x.repeat(6 // len(x), 0).reshape(-1, 20) for x in heads]
        expected = shard_major([query, *repeated], 6)
        np.testing.assert_array_equal(found[f"{VLLM}{module}qkv_proj.weight"], expected)
    assert f"{VLLM}model.layers.0.mlp.gate_proj.weight" in found
    np.testing.assert_array_equal(
        found[VLLM + "lm_head.weight"], found[VLLM + "model.embed_tokens.weight"]
    )


def test_native_gemma4_experts(golden):
    model = golden("gemma4-26b")
    found, hf = streamed(model, "scanned", "native"), text_model(load_hf(model.hf))
    layer = "model.layers.3."
    gate, up = np.split(hf[layer + "experts.gate_up_proj"].swapaxes(1, 2), 2, axis=2)
    expected = {
        "moe.experts.w13_weight": fused_experts(gate, up, 1, 128),
        "moe.per_expert_scale": hf[layer + "router.per_expert_scale"],
        "router.scale": hf[layer + "router.scale"],
        "mlp.gate_up_proj.weight": np.concatenate(
            [hf[f"{layer}mlp.{part}_proj.weight"] for part in ("gate", "up")]
        ),
    }
    assert_same({name: found[VLLM + layer + name] for name in expected}, expected)


def test_native_dense_qwen(golden):
    model = golden("qwen3.5-9b")
    found, hf = streamed(model, "scanned", "native", 2), text_model(load_hf(model.hf))
    mlp = "model.layers.1.mlp."
    expected = shard_major([hf[mlp + "gate_proj.weight"], hf[mlp + "up_proj.weight"]], 2)
    np.testing.assert_array_equal(found[VLLM + mlp + "gate_up_proj.weight"], expected)
    assert f"{VLLM}model.layers.1.linear_attn.in_proj_qkvz.weight" in found


@pytest.mark.parametrize("name", WITHOUT_NATIVE)
def test_a_family_without_a_native_layout_names_the_others(golden, name, out):
    model = golden(name)
    words = ["rollout", model / model.layouts[0], out, *model.words, "--shards", 1, "--target"]
    assert "Use the hf or the direct target" in run(*words, "native", status=2).stderr

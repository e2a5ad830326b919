"""Whole models in each layout, against MaxText's and transformers' own files."""

import json

import numpy as np
import pytest
import safetensors.numpy
import tensorferry
from rollout_support import MOE, QUIET, fused_experts, moe_tree, native_from_hf, roll
from support import BF16, DENSE, assert_same, load_hf, nest, restore, run, save_orbax
from tensorferry import rollout

pytestmark = pytest.mark.filterwarnings(QUIET)

NATIVE = [*DENSE, "mixtral", "qwen3-moe", "olmo3", "qwen3-next"]
FAMILIES = [*NATIVE, "deepseek3", "gpt-oss"]
FOLDED = 1.2e-7
FUSED = {"prefuse_moe_weights": True}


def stream(model, layout, overrides=None, **options):
    overrides = model.overrides | (overrides or {})
    return dict(rollout.stream(model / layout, model=model.name, overrides=overrides, **options))


@pytest.mark.parametrize("family", [*FAMILIES, "gemma3-multimodal"])
def test_direct_is_maxtexts_unscanned_tree(golden, family):
    model = golden(family)
    wanted = {k.split(".", 2)[2]: v for k, v in restore(model / "unscanned").items()}
    unpadded = {"padded_base_moe_mlp_dim": model.overrides.get("base_moe_mlp_dim")}
    for layout in ("scanned", "unscanned"):
        assert_same(stream(model, layout, unpadded, target="direct", shards=1), wanted)


@pytest.mark.parametrize("family", FAMILIES)
def test_hf_is_the_original(golden, family):
    model = golden(family)
    for layout in ("scanned", "unscanned"):
        assert_same(stream(model, layout, target="hf"), load_hf(model.hf), atol=FOLDED)


@pytest.mark.parametrize("family", NATIVE)
def test_native_is_the_original_as_vllm_loads_it(golden, family):
    model = golden(family)
    shards = 2 if model.overrides["base_num_query_heads"] % 2 == 0 else 1
    wanted = native_from_hf(load_hf(model.hf), model.overrides["base_num_kv_heads"], shards)
    assert_same(stream(model, "scanned", target="native", shards=shards), wanted, atol=FOLDED)


@pytest.mark.parametrize("layout", ["nnx-sft", "nnx-rl", "train-state"])
def test_only_the_weights_of_a_state_are_sent(golden, layout):
    model = golden("qwen3")
    assert_same(stream(model, layout, target="hf"), load_hf(model.hf))


def test_an_import_needs_no_settings_and_is_unfused(golden, tmp_path):
    model = golden("qwen2.5")
    run("convert", model.hf, tmp_path / "run", "fused_qkv=true", "fused_mlp=true")
    run("rollout", tmp_path / "run", tmp_path / "sampler", "--target", "native", "--shards", 2)
    wanted = native_from_hf(load_hf(model.hf), model.overrides["base_num_kv_heads"], 2)
    assert_same(load_hf(tmp_path / "sampler"), wanted)


def test_a_norm_across_heads_is_repeated_with_them():
    key, norm = (f"decoder.layers_0.attention.{name}" for name in ("key.kernel", "key_norm.scale"))
    tree = {key: np.ones((3, 2, 2), np.float32), norm: np.float32([1, 2, 3, 4])}
    found = roll(tree, model="olmo3-7b", target="direct", shards=4)
    assert found[norm].tolist() == [1, 2, 1, 2, 3, 4, 3, 4]


@pytest.mark.parametrize("axis", [0, 2, 3])
@pytest.mark.parametrize("target", ["direct", "native", "hf"])
def test_any_scan_axis(axis, target):
    tree = moe_tree(layers=7)
    turned = {
        name: np.moveaxis(value, 1, min(axis, value.ndim - 1)) if ".layers." in name else value
        for name, value in tree.items()
    }
    options = {"model": MOE, "target": target, "shards": 4}
    stated = {"param_scan_axis": axis} if axis > 0 else {}
    assert_same(roll(turned, overrides=stated, **options), roll(tree, **options))


@pytest.mark.parametrize("target", ["direct", "native"])
def test_a_cycle_on_two_scan_axes(golden, target):
    model = golden("qwen3-next")
    slots = restore(model / "scanned")
    nested = {k.replace("layer_3", "global_layer"): v for k, v in slots.items()}
    for name in [name for name in slots if ".layer_0." in name]:
        places = [nested.pop(name.replace("layer_0", f"layer_{slot}")) for slot in range(3)]
        nested[name.replace("layer_0", "local_layers")] = np.stack(places, axis=2)
    options = {"model": model.name, "overrides": model.overrides, "target": target, "shards": 2}
    assert_same(roll(nested, **options), roll(slots, **options))


def test_a_router_bias_that_is_state_has_its_layers_on_axis_0(golden):
    model = golden("deepseek3")
    tree = {
        name.replace("params.params", "params.MoEBiasVar") if "gate.bias" in name else name: (
            value.T if "gate.bias" in name else value
        )
        for name, value in restore(model / "scanned").items()
    }
    found = roll(tree, model=model.name, overrides=model.overrides, target="hf")
    assert_same(found, load_hf(model.hf))


@pytest.mark.parametrize("prefused", [False, True])
@pytest.mark.parametrize("target", ["direct", "native", "hf"])
def test_a_source_with_fused_experts_is_detected(target, prefused):
    tree = moe_tree()
    fused = dict(tree)
    halves = [fused.pop(f"decoder.layers.moe_block.wi_{half}") for half in (0, 1)]
    fused["decoder.layers.moe_block.wi"] = np.concatenate(halves, axis=3)
    overrides = {"prefuse_moe_weights": prefused}
    options = {"model": MOE, "target": target, "shards": 2, "overrides": overrides}
    assert_same(roll(fused, **options), roll(tree, **options))


@pytest.mark.parametrize(
    ("width", "shards", "padded"), [(768, 4, 1024), (1408, 2, 1536), (512, 2, 512), (6, 1, 256)]
)
def test_direct_pads_each_shard_to_a_multiple_of_256(width, shards, padded):
    tree = moe_tree(width=width)
    options = {"model": MOE, "target": "direct", "shards": shards}
    gate, down = (tree[f"decoder.layers.moe_block.{name}"][:, 1] for name in ("wi_0", "wo"))
    found = roll(tree, **options)
    wide = found["decoder.layers_1.moe_block.wi_0"].reshape(2, 3, shards, padded // shards)
    np.testing.assert_array_equal(wide[..., : width // shards].reshape(gate.shape), gate)
    assert not wide[..., width // shards :].any()
    np.testing.assert_array_equal(found["decoder.layers_1.moe_block.wo"], down)

    tall = roll(tree, pad_down=True, **options)["decoder.layers_1.moe_block.wo"]
    np.testing.assert_allclose(wide.reshape(2, 3, padded) @ tall, gate @ down, rtol=1e-5)


def test_under_expert_parallelism_only_the_heads_are_sharded():
    tree = moe_tree(width=6)
    found = roll(tree, model=MOE, target="direct", shards=4, expert_shards=1, overrides=FUSED)
    gate, up = (tree[f"decoder.layers.moe_block.wi_{half}"][:, 0] for half in (0, 1))
    assert_same({"": found["decoder.layers_0.moe_block.wi"]}, {"": fused_experts(gate, up, 1, 256)})
    assert found["decoder.layers_0.self_attention.key.kernel"].shape == (3, 4, 2)


def test_lanes_give_way_where_128_does_not_divide_a_shard():
    tree = moe_tree(width=200)
    overrides = FUSED | {"padded_base_moe_mlp_dim": 768}
    found = roll(tree, model=MOE, target="direct", shards=4, lanes=128, overrides=overrides)
    gate, up = (tree[f"decoder.layers.moe_block.wi_{half}"][:, 0] for half in (0, 1))
    wanted = fused_experts(gate, up, 4, 192)
    np.testing.assert_array_equal(found["decoder.layers_0.moe_block.wi"], wanted)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Its tensors are many tiles each, and its chunks are compressed and hold every layer."""
    tree = moe_tree(layers=3, embed=520, kv=2, head=136, experts=5, width=1184, dtype=BF16)
    return tree, save_orbax(tmp_path_factory.mktemp("large") / "items", tree)


@pytest.mark.parametrize("lanes", [None, 128])
def test_large_tensors_on_every_path(large, lanes, tmp_path):
    tree, stored = large
    hf = roll(tree, model=MOE, target="hf")
    np.testing.assert_array_equal(
        hf["model.layers.2.mlp.experts.4.up_proj.weight"],
        tree["decoder.layers.moe_block.wi_1"][4, 2].T,
    )
    wanted = native_from_hf(hf, 2, 4, lanes)
    options = {"model": MOE, "target": "native", "shards": 4, "lanes": lanes}
    assert_same(roll(tree, **options), wanted)
    for memory in ("8MiB", "1GiB"):
        assert_same(dict(rollout.stream(stored, memory=memory, threads=3, **options)), wanted)
    flags = [f"--{key}={value}" for key, value in options.items() if value]
    run("rollout", stored, tmp_path / "out.safetensors", "--memory=16MiB", *flags)
    assert_same(safetensors.numpy.load_file(tmp_path / "out.safetensors"), wanted)


@pytest.mark.parametrize("name", ["gemma3-27b", "gemma2-9b", "deepseek3-671b"])
def test_a_full_size_plan_lists_maxtexts_unscanned_shapes(blueprints, name):
    built = json.loads((blueprints / f"{name}.json").read_text())
    scanned, unscanned = (
        {k.replace("-", ".").removeprefix("params."): tuple(v) for k, v in built[layout].items()}
        for layout in ("scanned", "unscanned")
    )
    width = next((shape[-1] for key, shape in scanned.items() if key.endswith("wi_0")), None)
    plan = rollout.Plan(
        nest({key: (shape, "bfloat16") for key, shape in scanned.items()}),
        model=name,
        target="direct",
        shards=1,
        overrides={"padded_base_moe_mlp_dim": width},
    )
    assert {key: spec.shape for key, spec in plan.tensors.items()} == unscanned


def shapes_of(model, **settings):
    built = tensorferry.blueprint(model, overrides=settings)
    return {name.replace("-", ".").removeprefix("params."): built[name] for name in built}


@pytest.mark.parametrize(
    ("model", "depth"),
    [("gemma3-4b", 4), ("gemma4-31b", 12), ("gemma4-31b", 14), ("deepseek4-tiny", 7)],
)
def test_the_depth_of_blocks_and_leftover_layers_is_detected(model, depth):
    scanned, unscanned = (
        shapes_of(model, base_num_decoder_layers=depth, scan_layers=scan) for scan in (True, False)
    )
    source = {name: (shape, "float32") for name, shape in scanned.items()}
    plan = rollout.Plan(source, model=model, target="direct", shards=1)
    assert sorted(plan.tensors) == sorted(unscanned)


def test_leftover_layers_of_a_part_follow_the_presets_cycles():
    part = {"decoder.layers_remainder.layers_1.pre_ffw_norm.scale": np.ones(3)}
    found = roll(part, model="gemma3-4b", target="direct", shards=1)
    assert list(found) == ["decoder.layers_31.pre_ffw_norm.scale"]


def test_lora_factors_go_with_their_kernels_or_are_refused():
    key, random = "self_attention.key.kernel", np.random.default_rng(0)
    tree = moe_tree() | {
        f"decoder.layers.{key}_lora_a": random.random((3, 2, 5), np.float32),
        f"decoder.layers.{key}_lora_b": random.random((5, 2, 4), np.float32),
    }
    a, b = (tree[f"decoder.layers.{key}_lora_{factor}"][:, 1] for factor in "ab")
    found = roll(tree, model=MOE, target="direct", shards=4)
    update = found[f"decoder.layers_1.{key}_lora_a"] @ found[f"decoder.layers_1.{key}_lora_b"]
    np.testing.assert_allclose(update.reshape(3, 4, 2), (a @ b).reshape(3, 2, 2).repeat(2, 1), 1e-6)

    for target in ("native", "hf"):
        with pytest.raises(tensorferry.InputError, match="has LoRA factors.*Merge them"):
            roll(tree, model=MOE, target=target, shards=2)
    for setting in ("lora.lora_restore_path", "lora_input_adapters_path"):
        with pytest.raises(tensorferry.InputError, match="(?i)merge"):
            roll(moe_tree(), model=MOE, target="direct", shards=2, overrides={setting: "run"})

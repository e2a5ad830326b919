"""Layer order, filters, ranks and pickled plans, and the layouts of released samplers."""

import pickle
import re

import numpy as np
import pytest
import safetensors.numpy
from rollout_support import MOE, QUIET, fused_experts, moe_tree, roll
from support import assert_same, nest, report_of, run, save_orbax
from tensorferry import InputError, rollout

pytestmark = pytest.mark.filterwarnings(QUIET)
TREE = moe_tree(layers=12, embed=6, experts=4)
LAYER = "model.layers.3."
EXPERTS = f"{LAYER}mlp.experts.routed_experts."


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("choices") / "7/items"
    save_orbax(folder, {f"params.params.{name}": x for name, x in TREE.items()})
    return folder.parent.parent


@pytest.mark.parametrize("target", ["hf", "direct", "native", "vllm", "tpu-inference"])
def test_layer_order(saved, target):
    options = {"model": MOE, "target": target, "shards": 2}
    for source in (saved, nest(TREE)):
        ordered = dict(rollout.stream(source, order="layer", **options))
        assert_same(ordered, roll(TREE, **options))
        first, *layers, _, _ = ordered
        numbers = [int(re.search(r"layers[._](\d+)", name)[1]) for name in layers]
        assert "embed" in first and numbers == sorted(numbers)


def test_layer_order_holds_where_stacks_do_not_fit_in_memory(tmp_path):
    tree = moe_tree(layers=8, embed=256, experts=8, width=512)
    save_orbax(tmp_path / "items", {f"params.params.{name}": x for name, x in tree.items()})
    plan = rollout.Plan(tmp_path / "items", model=MOE, target="hf", order="layer", memory="64MiB")
    ordered = dict(plan.stream(tmp_path / "items"))
    assert list(ordered) == list(plan.tensors)
    assert_same(ordered, roll(tree, model=MOE, target="hf"))


@pytest.mark.parametrize("names", ["*layers.3.*", [f"{LAYER}*"], lambda name: ".layers.3." in name])
def test_names_choose_tensors(saved, names):
    whole = roll(TREE, model=MOE, target="hf")
    expected = {name: x for name, x in whole.items() if name.startswith(LAYER)}
    for source in (saved, nest(TREE)):
        assert_same(dict(rollout.stream(source, model=MOE, target="hf", names=names)), expected)


def test_codes_keep_their_scales():
    name = f"{LAYER}self_attn.o_proj.weight"
    chosen = roll(TREE, model=MOE, target="hf", quantize="fp8-channel", names=name)
    assert list(chosen) == [name, f"{name}_scale"]


def test_a_plan_can_be_pickled(saved):
    options = {"model": MOE, "target": "vllm", "shards": 2, "rank": 1, "order": "layer"}
    for source in (saved, nest(TREE)):
        plan = rollout.Plan(source, names=lambda name: "mlp" in name, dtype=np.float16, **options)
        twin = pickle.loads(pickle.dumps(plan))
        assert list(twin.tensors.items()) == list(plan.tensors.items())
        assert_same(dict(twin.stream(source)), dict(plan.stream(source)))


def test_vllm_has_the_experts_unpadded_with_their_outputs_first():
    hf = roll(TREE, model=MOE, target="hf")
    rank = roll(TREE, model=MOE, target="vllm", shards=2, rank=1)
    gate, up, down = (hf[f"{LAYER}mlp.experts.2.{x}_proj.weight"] for x in ("gate", "up", "down"))
    assert np.array_equal(rank[f"{EXPERTS}w13_weight"][2], np.concatenate([gate[4:], up[4:]]))
    assert np.array_equal(rank[f"{EXPERTS}w2_weight"][2], down[:, 4:])
    out = f"{LAYER}self_attn.o_proj.weight"
    assert np.array_equal(rank[out], hf[out][:, 8:])
    assert rank["lm_head.weight"].shape == (32, 6) and not rank["lm_head.weight"].any()
    whole_experts = roll(TREE, model=MOE, target="vllm", shards=2, rank=1, expert_shards=1)
    assert np.array_equal(whole_experts[f"{EXPERTS}w13_weight"][0], np.concatenate([gate, up]))


def test_tpu_inference_transposes_its_linear_layers():
    native = roll(TREE, model=MOE, target="native", shards=4)
    expected = {}
    for name, x in native.items():
        if name.endswith(("embed_tokens.weight", "lm_head.weight")):
            expected[name] = np.pad(x, ((0, 59), (0, 0)))
        else:
            expected[name.replace("experts.", "experts.routed_experts.")] = (
                x.T if x.ndim == 2 else x
            )
    found = roll(TREE, model=MOE, target="tpu-inference", shards=4)
    assert_same(found, expected)
    gate, up = (TREE[f"decoder.layers.moe_block.wi_{i}"][:, 3] for i in range(2))
    assert np.array_equal(found[f"vllm_model.{EXPERTS}w13_weight"], fused_experts(gate, up, 4, 128))


@pytest.mark.parametrize("target", ["native", "vllm", "tpu-inference"])
def test_the_ranks_make_the_whole(saved, target):
    options = {"model": MOE, "target": target, "shards": 4}
    tree = TREE | {"token_embedder.embedding": np.ones((8, 6), np.float32)}
    tree["decoder.logits_dense.kernel"] = np.arange(48, dtype=np.float32).reshape(6, 8)
    ranks = [roll(tree, rank=rank, **options) for rank in range(4)]
    for name, whole in roll(tree, **options).items():
        shares = [rank[name] for rank in ranks]
        (cut,) = np.nonzero(np.not_equal(shares[0].shape, whole.shape))
        assert len(cut) == (not re.search(r"norm|mlp\.gate", name)), name
        assert np.array_equal(np.concatenate(shares, cut[0]) if len(cut) else shares[3], whole)


def test_the_command_writes_and_verifies_a_rank(saved, tmp_path):
    words = [saved, tmp_path / "rank.safetensors", "--model", MOE, "--target=vllm", "--shards=2"]
    run("rollout", *words, "--rank", 1)
    expected = roll(TREE, model=MOE, target="vllm", shards=2, rank=1)
    assert_same(safetensors.numpy.load_file(words[1]), expected)
    report_of("rollout", *words, "--rank", 1, "--verify")
    report_of("rollout", *words, "--rank", 0, "--verify", status=1)


@pytest.mark.parametrize(
    ("options", "naming"),
    [
        ({"rank": 2}, "from 0 to 1, not 2"),
        ({"rank": 0, "target": "hf"}, "Leave the rank out"),
        ({"rank": 0, "target": "native"}, "cannot be divided among 2 ranks"),
        ({"order": "name"}, "'layer'"),
        ({"names": "q_proj"}, "no tensor matches 'q_proj'"),
        ({"names": lambda name: False}, "chooses no tensor"),
        ({"quantize": "fp8"}, "Use the hf target"),
    ],
)
def test_bad_choices(options, naming):
    with pytest.raises(InputError, match=naming):
        roll(TREE, **{"model": MOE, "target": "vllm", "shards": 2} | options)


def test_a_pickled_plan_finds_its_base_from_another_folder(runs, golden, tmp_path, monkeypatch):
    run("convert", golden("qwen3").hf, tmp_path / "base")
    monkeypatch.chdir(tmp_path)
    plan = rollout.Plan(runs / "lora", target="hf", base="base")
    monkeypatch.chdir(runs)
    assert_same(dict(pickle.loads(pickle.dumps(plan)).stream("lora")), dict(plan.stream("lora")))

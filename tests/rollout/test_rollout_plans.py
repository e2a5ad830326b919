"""Plans as an RL loop uses them: listed, checked, reused, streamed in pieces, and refused."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import tensorferry
from rollout_support import MOE, QUIET, moe_tree, roll
from support import (
    BF16,
    IS_SANITIZED,
    assert_same,
    flip_bit,
    largest_file,
    nest,
    report_of,
    run,
    save_orbax,
)
from tensorferry import rollout

pytestmark = pytest.mark.filterwarnings(QUIET)

NATIVE = {"model": MOE, "target": "native", "shards": 2}
DIRECT = {"model": MOE, "target": "direct", "shards": 2}
FLAGS = [f"--{key}={value}" for key, value in NATIVE.items()]
CYCLE = "inhomogeneous_layer_cycle_interval"
LAYER = "decoder.layers."
ROUTER = LAYER + "moe_block.gate.kernel"


def saved(tree, file):
    safetensors.numpy.save_file(tree, file)
    return file


def test_a_plan_from_shapes_serves_every_step_and_fills_the_same_buffers():
    tree = moe_tree()
    plan = rollout.Plan({name: (v.shape, v.dtype) for name, v in tree.items()}, **NATIVE)
    out = plan.allocate()
    for step in (1, 2):
        for buffer in out.values():
            buffer.fill(np.nan)
        weights = {name: step * value for name, value in tree.items()}
        found = dict(plan.stream(weights, out=out))
        assert list(found) == list(plan.tensors)
        assert all(np.shares_memory(found[name], out[name]) for name in out)
        assert_same(out, roll(weights, **NATIVE))


def test_arrays_that_are_kept_stay_right_and_share_nothing_with_the_source():
    tree = moe_tree(layers=6)
    wanted = {name: value.copy() for name, value in roll(tree, **NATIVE).items()}
    plan = rollout.Plan(tree, piece_size=1, **NATIVE)
    kept = {name: array[...] for name, array in plan.stream(tree) if ".1." in name}
    for value in tree.values():
        value.fill(0)
    dict(plan.stream(tree))
    assert_same(kept, {name: wanted[name] for name in wanted if ".1." in name})


@pytest.mark.parametrize("stored", [False, True])
def test_pieces_keep_to_their_size(stored, tmp_path):
    tree = moe_tree()
    source = save_orbax(tmp_path / "items", tree) if stored else tree
    plan, told = rollout.Plan(source, piece_size=400, **NATIVE), []
    out = plan.allocate()
    pieces = list(plan.pieces(source, out=out, progress=lambda *both: told.append(both)))
    assert all(len(p) == 1 or sum(a.nbytes for a in p.values()) <= 400 for p in pieces)
    assert max(map(len, pieces)) > 1
    assert sorted(name for piece in pieces for name in piece) == sorted(plan.tensors)
    assert len(told) == len(pieces) and told[-1] == (plan.nbytes, plan.nbytes)
    assert_same(out, roll(tree, **NATIVE))


def test_jax_arrays_in_nnx_nesting_sharded_or_not():
    import jax

    tree = moe_tree(embed=8, dtype=BF16)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("x",))
    rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
    state = {
        f"base.{name}.value": jax.device_put(value, rows if "wi" in name else None)
        for name, value in tree.items()
    } | {
        "base.decoder.dropout.rngs.params.key.value": jax.random.key(0),
        "base.decoder.layers.self_attention.cached_prefill_key.value": np.ones(3),
    }
    assert_same(roll(state, piece_size=1, **NATIVE), roll(tree, **NATIVE))


def test_arrays_of_any_strides_and_byte_order():
    tree = moe_tree()
    wanted = roll(tree, **NATIVE)
    for change in (
        np.asfortranarray,
        lambda a: a[::-1].copy()[::-1],
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        lambda a: a.astype(">f4"),
    ):
        changed = {name: change(value) for name, value in tree.items()}
        assert_same(roll(changed, **NATIVE), wanted)
        halved = {name: value.astype(BF16) for name, value in wanted.items()}
        assert_same(roll(changed, dtype="bfloat16", **NATIVE), halved)


def test_a_float32_gate_in_a_bfloat16_model_is_reported_or_cast():
    gate = "mlp.shared_expert_gate.kernel"
    tree = {
        "decoder.decoder_norm.scale": np.ones(3, BF16),
        "decoder.layers_0.input_layernorm.scale": np.ones(3, BF16),
        f"decoder.layers_0.{gate}": np.full((3, 1), 1.001, np.float32),
    }
    sampler = nest({f"model.{name}.value": value.astype(BF16) for name, value in tree.items()})
    options = {"model": "qwen3.5-35b-a3b", "target": "direct", "shards": 1}
    with pytest.warns(tensorferry.TensorferryWarning, match=f"stay float32: .*{gate}"):
        plan = rollout.Plan(tree, **options)
    with pytest.raises(ValueError, match=f"1 place:\n.*{gate} would be float32, but .* bfloat16"):
        plan.check(sampler)
    for cast in ({"like": sampler}, {"overrides": {"weight_dtype": "bfloat16"}}):
        assert_same(roll(tree, **options, **cast), {k: v.astype(BF16) for k, v in tree.items()})


def test_check_finds_what_is_unwritten_homeless_or_doubled():
    plan = rollout.Plan(moe_tree(), **DIRECT)
    sampler = {f"model.{k.replace('layers_', 'layers.')}": v for k, v in plan.tensors.items()}
    plan.check(sampler | {"model.decoder.layers.0.cache.key": ((2,), "int32")})
    norm = "model.decoder.decoder_norm.scale"
    with pytest.raises(ValueError, match="decoder_norm.scale.value would never be written"):
        plan.check(sampler | {norm + ".value": sampler[norm]})
    sampler["model.decoder.final_norm.scale"] = sampler.pop(norm)
    with pytest.raises(ValueError, match="final_norm.scale would never.*\n.*norm.scale has no pla"):
        plan.check(sampler)


def without(tree, name):
    return {key: value for key, value in tree.items() if key != LAYER + name}


TREE = moe_tree(layers=6, width=12)
HYBRID = {f"{LAYER}layer_{slot}.input_layernorm.scale": np.ones((3, 2)) for slot in range(4)}
BAD = {
    "shards": (TREE, NATIVE | {"shards": 3}, "2 KV heads or the 8 query heads.*work: 1, 2, 4\\."),
    "shards of experts": (TREE, DIRECT | {"shards": 8}, "12 columns.*work: 1, 2, 4\\."),
    "no shards": (TREE, NATIVE | {"shards": 0}, "from 1 to"),
    "fractional shards": (TREE, NATIVE | {"shards": 2.5}, "integer"),
    "lanes": (TREE, NATIVE | {"lanes": 64}, "128"),
    "target": (TREE, NATIVE | {"target": "sglang"}, "direct, native, hf, vllm"),
    "cycle": (
        HYBRID,
        DIRECT | {"model": "qwen3.5-35b-a3b", "overrides": {"base_num_decoder_layers": 10}},
        "cycles would work: 1, 2, 5, 10; so would a depth of 8 or 12",
    ),
    "cycle without slots": (TREE, DIRECT | {"overrides": {CYCLE: 2}}, "no place in a cycle"),
    "depth": (TREE, DIRECT | {"overrides": {"base_num_decoder_layers": 4}}, "stacks 6 layers"),
    "short stack": (TREE | {ROUTER: TREE[ROUTER][:, :5]}, DIRECT, "gate.kernel stacks 5 layers"),
    "no scan axis": (TREE | {ROUTER: np.ones(3)}, DIRECT, r"gate.kernel is \[3\]"),
    "misshapen": (TREE | {ROUTER: TREE[ROUTER][:2]}, NATIVE, r"gate.kernel is \[2, 6, 2\]"),
    "stray, direct": (TREE | {LAYER + "odd": np.ones((3, 6))}, DIRECT, "no target for .*odd"),
    "stray, native": (TREE | {"decoder.odd": np.ones(3)}, NATIVE, "no target for decoder.odd"),
    "half of QKV": (without(TREE, "self_attention.key.kernel"), NATIVE, "k_proj"),
    "half of w13": (without(TREE, "moe_block.wi_1"), NATIVE, "wi_1"),
    "narrow padding": (TREE, DIRECT | {"overrides": {"padded_base_moe_mlp_dim": 8}}, "12 would"),
    "odd padding": (TREE, DIRECT | {"overrides": {"padded_base_moe_mlp_dim": 15}}, "16 would"),
    "misspelt setting": (TREE, DIRECT | {"overrides": {"prefuse_moe_weight": 1}}, "Did you mean"),
    "settings as words": (TREE, DIRECT | {"overrides": ["scan_layers=false"]}, "must be a dict"),
    "integers": (moe_tree(dtype=np.int8), NATIVE | {"dtype": "bfloat16"}, "int8"),
    "no array": (TREE | {ROUTER: "text"}, NATIVE, "gate.kernel is a str"),
    "no data": (TREE | {ROUTER: ((3, 6, 2), "float32")}, NATIVE, "no data"),
    "no mapping": (
        {"decoder.decoder_norm.scale": np.ones(3)},
        NATIVE | {"model": "llama4-17b-16e"},
        "direct target",
    ),
    "empty": ({}, NATIVE, "no weights"),
    "no buffer": (TREE, NATIVE | {"out": {}}, "out has no"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_is_refused_before_the_first_piece(case):
    tree, options, message = BAD[case]
    with pytest.raises(tensorferry.InputError, match=message):
        rollout.stream(nest(tree), **options)


def test_a_buffer_that_would_not_take_the_tensor_is_refused():
    plan = rollout.Plan(TREE, **NATIVE)
    out, name = plan.allocate(), "vllm_model.lm_head.weight"
    frozen = np.broadcast_to(out[name], out[name].shape)
    for wrong in (out[name][1:], out[name].astype(BF16), np.asfortranarray(out[name]), frozen):
        with pytest.raises(tensorferry.InputError, match="lm_head.* must be"):
            plan.stream(TREE, out=out | {name: wrong})


def test_a_plan_refuses_other_tensors():
    plan = rollout.Plan(TREE, **NATIVE)
    for other, message in (
        (without(TREE, "moe_block.wo"), "lacks .*wo"),
        (TREE | {"odd": np.ones(2)}, "no target for odd"),
        (TREE | {ROUTER: TREE[ROUTER].astype(BF16)}, "is bfloat16 .* not float32"),
    ):
        with pytest.raises(tensorferry.InputError, match=message):
            plan.stream(other)


def test_a_part_of_a_model_is_converted_with_a_warning():
    with pytest.warns(tensorferry.TensorferryWarning, match="lacks 1 tensor .*moe_block.wo"):
        rollout.Plan(without(TREE, "moe_block.wo"), **NATIVE)


def test_a_stream_from_a_checkpoint_can_be_abandoned_and_reports_damage(golden, tmp_path):
    source = saved(moe_tree(width=2048), tmp_path / "trainer.safetensors")
    for _ in range(10):
        next(rollout.stream(source, memory="4KiB", **NATIVE))
    run("convert", golden("qwen3").hf, tmp_path / "run")
    flip_bit(largest_file(tmp_path / "run"))
    with pytest.raises(tensorferry.DamageError):
        dict(rollout.stream(tmp_path / "run", target="hf"))


GROWTH = """
import re, sys
import numpy as np
from tensorferry import rollout
def status(key):
    return int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
ones = np.broadcast_to(np.ones(512, np.float32), (4, 48, 256, 512))
source = sys.argv[1] or {f"decoder.layers.moe_block.wi_{half}": ones for half in (0, 1)}
before = status("VmRSS")
pairs = rollout.stream(source, model=sys.argv[2], target="native", shards=2, memory="64MiB")
print(sum(array.nbytes for _, array in pairs) >> 20, status("VmHWM") - before)
"""


@pytest.mark.parametrize("stored", [False, True])
def test_memory_is_bounded(stored, tmp_path):
    # A lone tensor whose every expert holds all layers invites a run that fills them all at once.
    tree = {LAYER + "moe_block.wo": np.ones((32, 48, 64, 512), np.float32)}
    source = save_orbax(tmp_path / "items", tree) if stored else ""
    printed = subprocess.check_output([sys.executable, "-Wignore", "-c", GROWTH, source, MOE])
    streamed, growth = map(int, printed.split())
    assert streamed == 192 and (growth < 64 or IS_SANITIZED)


def test_the_command_lists_checks_and_keeps_what_is_there(tmp_path):
    source, result = saved(TREE, tmp_path / "in.safetensors"), tmp_path / "out.safetensors"
    assert "w13_weight" in run("rollout", source, result, *FLAGS, "--dry-run").stdout
    assert "work: 1, 2, 4." in run("rollout", source, result, *FLAGS, "--shards=3", status=2).stderr
    assert "--shards" in run("rollout", source, result, "--target=direct", status=2).stderr
    run("rollout", source, source, *FLAGS, "--force", status=2)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/mine.txt").touch()
    run("rollout", source, tmp_path / "notes", *FLAGS, "--force", status=2)
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["in.safetensors", "mine.txt", "notes"]

    run("rollout", source, result, *FLAGS, "--dtype=bfloat16")
    run("rollout", source, result, *FLAGS, status=2)
    run("rollout", source, tmp_path / "like", *FLAGS, "--like", result)
    assert (tmp_path / "like/model.safetensors").read_bytes() == result.read_bytes()
    run("rollout", source, tmp_path / "no", *FLAGS, "--like", result, "--shards=4", status=2)


def test_verify_passes_the_right_layout_and_names_a_wrong_one(tmp_path):
    tree = moe_tree(kv=4, width=1024)
    source = saved(tree, tmp_path / "in.safetensors")

    def verify(sampler, status):
        file = saved(sampler, tmp_path / "sampler.safetensors")
        return report_of("rollout", source, file, *FLAGS, "--verify", status=status)

    right = roll(tree, **NATIVE)
    assert verify(right, 0)["findings"] == []
    name = "vllm_model.model.layers.1.mlp.experts.w13_weight"
    for wrong, code, text in (
        (roll(tree, **NATIVE | {"shards": 4})[name], "shard-fusion", "for 4 shards"),
        (roll(tree, lanes=128, **NATIVE)[name], "lane-order", "128-lane"),
        (right[name] * 2, "unexplained", "differs"),
    ):
        error = verify(right | {name: wrong}, 1).error
        assert (error["code"], error["tensor"], error["layer"]) == (code, name, 1)
        assert text in error["message"]
    del right[name]
    assert verify(right, 1).error["code"] == "target-mismatch"

"""--train-state, held to the trees that real trainers saved in each layout."""

import json
import shutil

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from run_support import change_step_metadata, copy_of_run
from support import (
    assert_same,
    peak_mib,
    printed_arguments,
    refused,
    restore,
    run,
    save_orbax,
    validate,
)

UNSCANNED = "scan_layers=false"


def leaves(tree):
    """Every array, as real Orbax reads it, with keys as their integers."""

    def as_numpy(leaf):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf)

    checkpointer = ocp.PyTreeCheckpointer()
    described = checkpointer.metadata(tree).item_metadata.tree
    how = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), described)
    found = jax.tree.leaves_with_path(checkpointer.restore(tree, restore_args=how))
    return {jax.tree_util.keystr(p, simple=True, separator="."): as_numpy(v) for p, v in found}


def only_step(root):
    (step,) = (path for path in root.iterdir() if path.name.isdigit())
    return step


def trees_of(step):
    return sorted(file.parent for file in step.glob("*/_METADATA"))


def state_of(step):
    return {k: v for tree in trees_of(step) for k, v in leaves(tree).items()}


def structure_of(step):
    """All that a restore into a trainer's own state depends on."""
    found = {}
    for tree in trees_of(step):
        arrays = leaves(tree)
        listed = tree / "array_metadatas/process_0"
        extras = json.loads(listed.read_text())["array_metadatas"] if listed.exists() else []
        keys = {e["array_metadata"]["param_name"]: e["array_metadata"] for e in extras}
        for leaf in json.loads((tree / "_METADATA").read_text())["tree_metadata"].values():
            name = ".".join(key["key"] for key in leaf["key_metadata"])
            array = arrays.get(name)
            found[tree.name, name] = (
                [key["key_type"] for key in leaf["key_metadata"]],
                leaf["value_metadata"]["value_type"] if array is None else array.dtype,
                None if array is None else array.shape,
                keys.get(name, {}).get("ext_metadata"),
            )
    return found


def without_streams(state):
    return {name: value for name, value in state.items() if ".rngs." not in name}


def carry(source, out, *words):
    return run("convert", source, out, "--train-state", *words)


FORMS = [f"{t}-{layout}" for t in ("pretrain", "sft") for layout in ("scanned", "unscanned")]


def flags_for(form):
    trainer, layout = form.split("-")
    tree = "linen" if trainer == "pretrain" else "nnx-sft"
    return "--tree", tree, f"scan_layers={layout == 'scanned'}"


@pytest.mark.parametrize("target", FORMS)
@pytest.mark.parametrize("source", FORMS)
def test_the_result_is_the_tree_that_the_other_trainer_saves(source, target, runs, tmp_path):
    original, real = (only_step(runs / f"muon-{form}/checkpoints") for form in (source, target))
    carry(runs / f"muon-{source}", tmp_path / "there", *flags_for(target))
    ours = only_step(tmp_path / "there")
    assert ours.name == real.name
    assert structure_of(ours) == structure_of(real)
    carry(ours, tmp_path / "back", *flags_for(source))
    back = only_step(tmp_path / "back")
    assert back.name == original.name
    assert_same(without_streams(state_of(back)), without_streams(state_of(original)))


@pytest.mark.parametrize("name", ["pretrain", "fp8-training"])
def test_each_layer_gets_its_own_share(name, runs, out):
    carry(runs / name, out, UNSCANNED)
    wanted = {}
    for path, value in without_streams(state_of(runs / name / "checkpoints/1")).items():
        if ".layers." not in path:
            wanted[path] = value
        for layer in range(3) if ".layers." in path else ():
            axis = 0 if path.startswith("nnx_aux") else 1
            wanted[path.replace(".layers.", f".layers_{layer}.")] = value.take(layer, axis)
    assert any(value.any() for path, value in wanted.items() if ".nu." in path)
    assert_same(without_streams(state_of(out / "1")), wanted)


@pytest.mark.parametrize(
    "step",
    [
        "pretrain/checkpoints/1",
        "sft/checkpoints/2",
        "qwen3-next/checkpoints/1",
        "deepseek/checkpoints/1",
        "diloco/checkpoints/2",
        "dpo/checkpoints/2",
        "rl/checkpoints/actor/3",
        "tunix-whole/checkpoints/2",
    ],
)
def test_in_its_own_layout_nothing_changes(step, runs, golden, out):
    base = {"rl": ("--model", "qwen3-0.6b"), "tunix-whole": ("--base", golden("qwen3").hf)}
    carry(runs / step, out, "--compress", *base.get(step.split("/")[0], ()))
    ours = out / (runs / step).name
    assert structure_of(ours) == structure_of(runs / step)
    assert_same(state_of(ours), state_of(runs / step))
    kept, saved = (
        json.loads((path / "_CHECKPOINT_METADATA").read_text()) for path in (ours, runs / step)
    )
    assert kept["custom_metadata"].items() >= saved["custom_metadata"].items()


def test_the_moments_are_cut_as_their_weights_are(runs, out):
    carry(runs / "pretrain", out, "--devices", "4", "ici_fsdp_parallelism=4")
    assert_same(state_of(out / "1"), state_of(runs / "pretrain/checkpoints/1"))
    validate(out, "--reference", runs / "pretrain", "--checks", "compare")


def test_a_cast_leaves_the_moments_as_they_are(runs, out):
    carry(runs / "pretrain", out, "--dtype", "bfloat16")
    types = {name.split(".")[0]: v.dtype.name for name, v in state_of(out / "1").items() if v.ndim}
    assert (types["params"], types["opt_state"]) == ("bfloat16", "float32")


def test_the_data_iterator_goes_along(runs, tmp_path):
    source = only_step(runs / "muon-pretrain-scanned/checkpoints")
    done = carry(source, tmp_path / "run/checkpoints", UNSCANNED)
    arguments = printed_arguments(done)
    assert (arguments["base_output_directory"], arguments["run_name"]) == (str(tmp_path), "run")
    ours, file = only_step(tmp_path / "run/checkpoints"), "iter/process_0-of-1.json"
    assert (ours / file).read_bytes() == (source / file).read_bytes()
    handlers = [
        json.loads((step / "_CHECKPOINT_METADATA").read_text())["item_handlers"]["iter"]
        for step in (ours, source)
    ]
    assert handlers[0] == handlers[1]

    done = carry(source, tmp_path / "elsewhere")
    assert printed_arguments(done)["load_full_state_path"] == str(tmp_path / "elsewhere/1/items")
    assert "the data iterator only from a run's own folder" in done.stderr
    assert "leaving out" not in done.stderr


def test_tunix_s_own_models_and_maxtext_s_exchange_their_moments(runs, golden, tmp_path):
    original = runs / "tunix-whole/checkpoints/2"
    carry(original, tmp_path / "linen", "--tree", "linen", "--base", golden("qwen3").hf, UNSCANNED)
    found, saved = state_of(tmp_path / "linen/1"), state_of(original)
    np.testing.assert_array_equal(
        found["opt_state.0.nu.params.decoder.layers_2.mlp.wi_1.kernel"],
        saved["opt_state.0.nu.layers.2.mlp.up_proj.kernel.value"],
    )
    assert found["step"] == found["opt_state.2.count"] == 2
    carry(tmp_path / "linen", tmp_path / "back", "--tree", "tunix", "gradient_clipping_threshold=0")
    back = state_of(tmp_path / "back/2")
    assert back.pop("opt_state.2.count.value") == 2
    assert_same(back, saved)


def test_parts_and_buckets_write_both_of_tunix_s_trees(runs, bucket, tmp_path):
    for share in (("--part", "1/2"), ("--part", "2/2"), ("--commit",)):
        carry(runs / "sft", "gs://bucket/state", UNSCANNED, *share)
    carry("gs://bucket/state", tmp_path / "back")
    found, saved = state_of(tmp_path / "back/2"), state_of(runs / "sft/checkpoints/2")
    assert_same(without_streams(found), without_streams(saved))


def test_force_replaces_the_same_step_alone(runs, out):
    carry(runs / "pretrain", out)
    carry(runs / "pretrain", out, "--force", UNSCANNED)
    refused(runs / "pretrain", out, "--train-state", "--force", "--step", 0, naming=["holds other"])


def edited(runs, folder, edit):
    """The pre-trainer's state, after `edit` has changed its dict of arrays."""
    state = leaves(runs / "pretrain/checkpoints/1/items")
    edit(state)
    copy = copy_of_run(runs, "pretrain", folder)
    shutil.rmtree(copy / "checkpoints/1/items")
    save_orbax(copy / "checkpoints/1/items", state)
    return copy


def test_a_factored_moment_stays_in_its_layout(runs, tmp_path, out):
    name = "opt_state.0.v_row.params.decoder.layers.mlp.wo.kernel"
    source = edited(runs, tmp_path / "run", lambda state: state.update({name: np.ones((44, 3))}))
    refused(source, out, "--train-state", UNSCANNED, naming=[name, "Keep the layout"])
    carry(source, out)
    assert leaves(out / "1/items")[name].shape == (44, 3)


def test_a_frozen_layer_cannot_share_a_stack(runs, tmp_path, out):
    carry(runs / "pretrain", tmp_path / "run", UNSCANNED)
    state = leaves(tmp_path / "run/1/items")
    state = {k: v for k, v in state.items() if not k.startswith("opt") or ".layers_1." not in k}
    source = save_orbax(tmp_path / "frozen/1/items", state)
    words = ("--train-state", "--model", "qwen3-0.6b")
    refused(source, out, *words, naming=["layers_1", "has no such state"])
    run("convert", source, out, *words, UNSCANNED)
    assert_same(leaves(out / "1/items"), state)


def test_random_draws_cannot_go_on_in_another_layout(runs, tmp_path, out):
    source = copy_of_run(runs, "pretrain", tmp_path / "run", dropout_rate=0.1)
    refused(source, out, "--train-state", UNSCANNED, naming=["dropout_rate=0.1"])
    refused(source, out, "--train-state", "--tree", "nnx-sft", naming=["dropout_rate=0.1"])
    carry(source, out, "--devices", "2")


@pytest.mark.parametrize(
    ("source", "words", "naming"),
    [
        ("inputs/q3-mt", (), "no optimizer state"),
        ("pretrain", ("--to", "hf"), "--train-state is for"),
        ("pretrain", ("--to", "safetensors"), "--train-state is for"),
        ("pretrain", ("--average", "2"), "no optimizer state belongs"),
        ("fp8-training", ("fused_mlp=true",), "fused or split"),
        ("fp8-training", ("--tree", "tunix"), "no place for"),
        ("diloco", (UNSCANNED,), "inner_state"),
        ("diloco", ("--tree", "nnx-sft"), "only the trainer that saved it"),
        ("rl", ("--tree", "linen", "--model", "qwen3-0.6b"), "hyperparams"),
    ],
)
def test_what_cannot_be_carried_is_an_error(source, words, naming, runs, out):
    refused(runs / source, out, "--train-state", *words, naming=[naming])


def test_an_unknown_tree_in_the_step_is_an_error(runs, tmp_path, out):
    source = copy_of_run(runs, "pretrain", tmp_path / "run")
    ema = save_orbax(source / "checkpoints/1/ema", {"w": np.ones(3)})
    change_step_metadata(source / "checkpoints/1", item_handlers=None)
    refused(source, out, "--train-state", naming=[str(ema), "Move it away"])
    shutil.rmtree(ema)
    carry(source, out)


def test_it_keeps_within_the_memory(runs, tmp_path, out):
    weights = restore(runs / "inputs/q3-mt/0/items")
    weights["params.params.token_embedder.embedding"] = np.ones((2**20, 32), np.float32)
    state = weights | {"step": np.int32(5)}
    for moment in ("mu", "nu"):
        state |= {k.replace("params", f"opt_state.0.{moment}", 1): v for k, v in weights.items()}
    source = save_orbax(tmp_path / "run/4/items", state)
    words = ("--train-state", "--model", "qwen3-0.6b", UNSCANNED, "--memory", "64MiB")
    assert peak_mib("convert", source, out, *words) < 128

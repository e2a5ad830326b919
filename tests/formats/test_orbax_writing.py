import json

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from support import (
    DATA,
    assert_same,
    flatten,
    flip_bit,
    largest_file,
    load_hf,
    nest,
    refused,
    restore,
    run,
)

ENCODINGS = pytest.mark.parametrize("flags", [[], ["--compress"]])


@ENCODINGS
def test_orbax_restores_onto_a_mesh(golden, flags, out):
    run("convert", golden("llama").hf, out, *flags)
    expected = restore(golden("llama") / "scanned")
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(4, 2), ("fsdp", "tensor"))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("fsdp"))
    target = {
        k: jax.ShapeDtypeStruct(v.shape, v.dtype, sharding=sharding) for k, v in expected.items()
    }
    restored = flatten(ocp.StandardCheckpointer().restore(out / "0/items", nest(target)))
    assert all(value.sharding == sharding for value in restored.values())
    assert_same({name: np.asarray(value) for name, value in restored.items()}, expected)


@pytest.mark.parametrize(
    ("tree", "item", "spelling"),
    [
        ("linen", "items", "params.params.{}"),
        ("nnx-sft", "model_params", "{}.value"),
        ("nnx-rl", "model_params", "base.{}.value"),
    ],
)
def test_checkpoint_manager_restores_each_tree(golden, tree, item, spelling, out):
    run("convert", golden("qwen3").hf, out, "--tree", tree)
    manager = ocp.CheckpointManager(out, item_handlers={item: ocp.PyTreeCheckpointHandler()})
    assert manager.latest_step() == 0
    linen = restore(golden("qwen3") / "scanned")
    expected = {spelling.format(k.removeprefix("params.params.")): v for k, v in linen.items()}
    assert_same(flatten(manager.restore(0)[item]), expected)


def test_v1_loader_restores(golden, out):
    from orbax.checkpoint import v1

    run("convert", golden("qwen3").hf, out)
    restored = v1.load_checkpointables(out / "0")["items"]
    assert_same(flatten(restored), restore(golden("qwen3") / "scanned"))


@pytest.mark.parametrize("scanned", [True, False])
def test_markers_for_maxtext_and_buckets(golden, scanned, out):
    run("convert", golden("qwen3").hf, out, f"scan_layers={scanned}")
    for folder in (out / "0", out / "0/items"):
        metadata = json.loads((folder / "_CHECKPOINT_METADATA").read_text())
        assert metadata["custom_metadata"] == {"scan_layers": scanned}
        assert (folder / "commit_success.txt").is_file()


@ENCODINGS
def test_flipped_bit_is_caught_by_orbax_and_by_us(golden, flags, tmp_path, out):
    run("convert", golden("llama").hf, tmp_path / "orbax", *flags)
    flip_bit(largest_file(tmp_path / "orbax"))
    with pytest.raises(Exception, match="(?i)checksum|digest|corrupt|unknown frame"):
        restore(tmp_path / "orbax/0/items")
    refused(tmp_path / "orbax", out, naming=["chunk", "params.params.", "data-0000"])


def test_record_of_format_1_still_exports(golden, out):
    run("convert", DATA / "record-v1", out)
    assert_same(load_hf(out), load_hf(golden("qwen3").hf))
    assert (out / "tokenizer_config.json").read_text() == "{}\n"


def test_newer_record_is_refused(golden, tmp_path, out):
    run("convert", golden("qwen3").hf, tmp_path / "orbax")
    record = tmp_path / "orbax/0/items/tensorferry/record.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    refused(tmp_path / "orbax", out, naming=["record.json", "99", "Upgrade"])

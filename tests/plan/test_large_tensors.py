"""Tensors of many tiles and chunks, on every route, against NumPy and real Orbax."""

import signal
import subprocess
import time

import jax
import numpy as np
import pytest
from support import (
    PROGRAM,
    assert_same,
    flip_bit,
    largest_file,
    llama_in_maxtext,
    load_hf,
    random_llama,
    refused,
    restore,
    run,
    save_orbax,
)

# The prime vocabulary gives edge chunks, and a head of 64 makes the query scale exact.
SIZES = {
    "embed": 1040,
    "heads": 8,
    "kv_heads": 2,
    "head": 64,
    "mlp": 4400,
    "layers": 11,
    "vocab": 9001,
}
MODEL = ["--model", "llama3.1-8b"]


@pytest.fixture(scope="module")
def hf(tmp_path_factory):
    return random_llama(tmp_path_factory.mktemp("large") / "hf", **SIZES)


@pytest.fixture(scope="module")
def expected(hf):
    return llama_in_maxtext(hf)


def sharded(array):
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(4, 2), ("first", "last"))
    axes = [None] * array.ndim
    axes[-1] = "last" if array.shape[-1] % 2 == 0 else None
    axes[0] = "first" if array.shape[0] % 4 == 0 else None
    return jax.device_put(
        array, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
    )


@pytest.fixture(scope="module", params=["one chunk", "sharded", "uncompressed"])
def tree(request, expected, tmp_path_factory):
    arrays = jax.tree.map(sharded, expected) if request.param == "sharded" else expected
    folder = tmp_path_factory.mktemp("large") / "tree"
    return save_orbax(folder, arrays, use_compression=request.param != "uncompressed")


@pytest.mark.parametrize("flags", [[], ["--compress", "--memory", "8MiB"]])
def test_import_and_back(hf, expected, flags, tmp_path, out):
    run("convert", hf, tmp_path / "orbax", *flags)
    assert_same(restore(tmp_path / "orbax/0/items"), expected)
    run("convert", tmp_path / "orbax", out, "--threads", "5")
    assert_same(load_hf(out), load_hf(hf))


@pytest.mark.parametrize("memory", ["1GiB", "128MiB", "8MiB"])
def test_export(hf, tree, memory, out):
    run("convert", tree, out, *MODEL, "--memory", memory, "--threads", "3")
    assert_same(load_hf(out), load_hf(hf))


def test_tensor_beyond_the_budget_takes_two_passes(tree, out):
    assert "; 0 take two passes" in run("convert", tree, out, *MODEL, "--dry-run").stdout
    small = run("convert", tree, out, *MODEL, "--dry-run", "--memory", "64MiB").stdout
    assert "; 0 take two passes" not in small


def test_unscan_and_rescan_in_little_memory(tree, expected, tmp_path, out):
    small = ["--to", "maxtext", "--memory", "16MiB"]
    run("convert", tree, tmp_path / "unscanned", *small, "scan_layers=false", "--compress")
    run("convert", tmp_path / "unscanned", out, *small)
    assert_same(restore(out / "0/items"), expected)


def test_checksum_is_verified_when_a_chunk_is_read_in_parts(hf, tmp_path, out):
    run("convert", hf, tmp_path / "orbax")
    flip_bit(largest_file(tmp_path / "orbax"))
    refused(tmp_path / "orbax", out, "--dtype", "float32", "--memory", "8MiB", naming=["CRC-32C"])


def test_interrupt_leaves_no_output(hf, tmp_path, out):
    words = [PROGRAM, "convert", hf, out, "--compress", "--dtype", "float32", "--threads", "1"]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as process:
        while not any(tmp_path.iterdir()) and process.poll() is None:
            time.sleep(0.001)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not out.exists()

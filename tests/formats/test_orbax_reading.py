import json
import shutil
import tarfile

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import tensorstore
from support import (
    BF16,
    DATA,
    assert_same,
    copy_of,
    flip_bit,
    largest_file,
    raw_tensors,
    refused,
    run,
    save_orbax,
)

with tarfile.open(DATA / "orbax-fixtures.tar.xz") as archive:
    EXPECTED = sorted(name[2:] for name in archive.getnames() if "/expected." in name)
CASES = [name.split("/")[0] for name in EXPECTED if name.endswith("/expected.safetensors")]
FLAT = ("--to", "safetensors")


def test_every_fixture_is_here():
    assert len(CASES) == 45


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("memory", ["1GiB", "1KiB"])
def test_fixture_matches_byte_for_byte(fixtures, case, memory, out):
    run("convert", fixtures / case / "checkpoint", out, *FLAT, "--memory", memory)
    assert raw_tensors(out) == raw_tensors(fixtures / case / "expected.safetensors")


@pytest.mark.parametrize("expected", [name for name in EXPECTED if name.count(".") > 1])
def test_other_steps_and_items_are_read_by_their_paths(fixtures, expected, out):
    with safetensors.safe_open(fixtures / expected, "numpy") as file:
        tree = (fixtures / expected).parent / file.metadata()["tree_dir"]
    run("convert", tree, out, *FLAT)
    assert raw_tensors(out) == raw_tensors(fixtures / expected)


def test_run_root_says_which_step_it_took(fixtures, out):
    message = run("convert", fixtures / "manager_run/checkpoint", out, *FLAT).stderr
    assert "step 10" in message
    assert "20.orbax-checkpoint-tmp" in message


def test_unfinished_save_is_refused_with_or_without_its_suffix(fixtures, tmp_path, out):
    step = fixtures / "manager_run/checkpoint/20.orbax-checkpoint-tmp"
    refused(step, out, *FLAT, naming=["did not finish"])
    copied = copy_of(step, tmp_path / "20")
    (copied / "items.orbax-checkpoint-tmp").rename(copied / "items")
    refused(copied / "items", out, *FLAT, naming=["did not finish"])


def test_missing_root_manifest_is_an_unfinished_save(fixtures, tmp_path, out):
    tree = copy_of(fixtures / "ocdbt_zarr3/checkpoint", tmp_path / "tree")
    (tree / "manifest.ocdbt").unlink()
    refused(tree, out, *FLAT, naming=["manifest.ocdbt", "did not finish"])


@pytest.mark.parametrize("case", ["plain_zarr2", "plain_zarr3"])
def test_absent_chunk_file_is_an_error(fixtures, case, tmp_path, out):
    tree = copy_of(fixtures / case / "checkpoint", tmp_path / "tree")
    chunk = largest_file(next(p for p in sorted(tree.iterdir()) if p.name.startswith("params")))
    chunk.unlink()
    refused(tree, out, *FLAT, naming=[chunk.relative_to(tree).parts[0], "missing"])


def test_absent_ocdbt_key_is_an_error(tmp_path, out):
    tree = save_orbax(tmp_path / "tree", {"weight": np.ones((64, 64), np.float32)})
    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": f"file://{tree}/"}).result()
    del store["weight/c/0/0"]
    refused(tree, out, *FLAT, naming=["c/0/0", "weight", "missing"])


def test_absent_inner_chunk_is_an_error_once_promised(fixtures, tmp_path, out):
    tree = copy_of(fixtures / "v0_5_inner_chunks/checkpoint", tmp_path / "tree")
    metadata = json.loads((tree / "_METADATA").read_text())
    metadata["store_array_data_equal_to_fill_value"] = True
    (tree / "_METADATA").write_text(json.dumps(metadata))
    refused(tree, out, *FLAT, naming=["missing"])


def test_omitted_zero_chunks_are_mentioned(fixtures, out):
    done = run("convert", fixtures / "zeros_omitted_zarr3/checkpoint", out, *FLAT)
    assert "not stored" in done.stderr


@pytest.mark.parametrize("damage", ["truncated", "missing", "Git LFS"])
def test_damaged_data_file_is_named(fixtures, damage, tmp_path, out):
    tree = copy_of(fixtures / "ocdbt_zarr3/checkpoint", tmp_path / "tree")
    data = largest_file(tree / "ocdbt.process_0")
    content = data.read_bytes()
    data.unlink()
    if damage == "truncated":
        data.write_bytes(content[: len(content) // 2])
    if damage == "Git LFS":
        data.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    refused(tree, out, *FLAT, naming=[data.name, damage])


@pytest.mark.parametrize("part", ["manifest", "node"])
def test_damaged_index_fails_its_checksum(fixtures, part, tmp_path, out):
    tree = copy_of(fixtures / "ocdbt_zarr3/checkpoint", tmp_path / "tree")
    file = tree / "manifest.ocdbt" if part == "manifest" else largest_file(tree / "d")
    flip_bit(file)
    refused(tree, out, *FLAT, naming=[file.name, "CRC-32C"])


def zarr_tree(tree, driver, metadata):
    """A plain tree with one array, `w`, that TensorStore writes with other than Orbax's options."""
    spec = {"driver": driver, "kvstore": f"file://{tree}/w/", "metadata": metadata}
    array = tensorstore.open(spec, create=True).result()
    leaf = {"key_metadata": [{"key": "w"}], "value_metadata": {"value_type": "np.ndarray"}}
    described = {"tree_metadata": {"w": leaf}, "use_zarr3": driver == "zarr3"}
    (tree / "_METADATA").write_text(json.dumps(described))
    return array


def zarr3_options(*codecs):
    grid = {"name": "regular", "configuration": {"chunk_shape": [4, 6]}}
    return {"data_type": "float32", "chunk_grid": grid, "codecs": list(codecs), "fill_value": 1.5}


ZARR2 = {"dtype": "<f4", "chunks": [4, 6], "fill_value": 1.5}
SHARDED = {"name": "sharding_indexed", "configuration": {"chunk_shape": [3, 2]}}


@pytest.mark.parametrize(
    ("driver", "options"),
    [
        ("zarr", ZARR2 | {"compressor": {"id": "gzip"}}),
        ("zarr", ZARR2 | {"compressor": {"id": "zlib"}, "dimension_separator": "/"}),
        ("zarr", ZARR2 | {"compressor": None, "dtype": ">f4", "order": "F"}),
        ("zarr3", zarr3_options("bytes", "crc32c", "zstd")),
        ("zarr3", zarr3_options({"name": "bytes", "configuration": {"endian": "big"}}, "gzip")),
        (
            "zarr3",
            zarr3_options({"name": "transpose", "configuration": {"order": [1, 0]}}, SHARDED),
        ),
    ],
)
def test_other_encodings_and_fill_values(driver, options, tmp_path, out):
    array = zarr_tree(tmp_path / "tree", driver, options | {"shape": [11, 13]})
    array[:7, 2:] = np.arange(77, dtype=np.float32).reshape(7, 11)
    run("convert", tmp_path / "tree", out, *FLAT)
    assert_same(safetensors.numpy.load_file(out), {"w": array.read().result()})


def test_unknown_codec_is_refused_by_name(tmp_path, out):
    zarr_tree(tmp_path / "tree", "zarr", ZARR2 | {"shape": [4, 6], "compressor": {"id": "bz2"}})
    refused(tmp_path / "tree", out, *FLAT, naming=["bz2"])


def test_optimizer_state_is_never_read(golden, tmp_path, out):
    llama = golden("llama")
    run("convert", llama / "train-state", tmp_path / "flat", *FLAT)
    state = safetensors.numpy.load_file(tmp_path / "flat")
    tree = save_orbax(tmp_path / "tree", state, use_ocdbt=False)
    for folder in [*tree.glob("opt_state*"), *tree.glob("nnx_aux*")]:
        shutil.rmtree(folder)
    assert "optimizer" in run("convert", tree, out, *llama.words).stderr


@pytest.mark.parametrize(("name", "dtype"), [("bfloat16", BF16), ("float16", np.float16)])
def test_cast_rounds_to_nearest_even_and_leaves_integers(name, dtype, tmp_path, out):
    bits = np.random.default_rng(0).integers(0, 2**32, 100_001, dtype=np.uint32)
    ties = np.concatenate([bits & 0xFFFF0000 | 0x8000, bits & 0xFFFFE000 | 0x1000])
    values = np.concatenate([bits, ties]).view(np.float32)
    values = values[~np.isnan(values)]
    table = np.arange(70000, dtype=np.int32)
    safetensors.numpy.save_file({"values": values, "table": table}, tmp_path / "in")
    done = run("convert", tmp_path / "in", out, *FLAT, "--dtype", name)
    with np.errstate(over="ignore"):
        expected = {"values": values.astype(dtype), "table": table}
    assert_same(safetensors.numpy.load_file(out), expected)
    assert "values of values are too large" in done.stderr


def test_every_float_type_widens_as_ml_dtypes_does(tmp_path, out):
    import ml_dtypes

    codes = np.arange(256, dtype=np.uint8)
    names = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
    tensors = {name: codes.view(getattr(ml_dtypes, name)) for name in names}
    halves = np.arange(65536, dtype=np.uint16)
    tensors |= {"half": halves.view(np.float16), "brain": halves.view(BF16)}
    run("convert", save_orbax(tmp_path / "tree", tensors), out, *FLAT, "--dtype", "float32")
    widened = safetensors.numpy.load_file(out)
    for name, values in tensors.items():
        np.testing.assert_array_equal(widened[name], values.astype(np.float32), err_msg=name)

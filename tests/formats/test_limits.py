"""Files that claim too much are refused in little memory, and names stay inside their folder."""

import json
import os
import shutil
import struct
import subprocess

import pytest
import tensorstore as ts
from support import IS_SANITIZED, PROGRAM, ROOT, peak_mib, run, write_sparse_safetensors

GIB = 2**30
HANG_SECONDS = 120
EMPTY = '{"dtype":"F32","shape":[0],"data_offsets":[0,0]}'


def refusal(*words):
    capped = [] if IS_SANITIZED else ["prlimit", f"--as={4 * GIB}"]
    command = [*capped, PROGRAM, *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS)
    assert done.returncode == 2, done.stdout + done.stderr
    assert len(done.stderr) < 2000
    return done.stderr


def read_all(path):
    return refusal("convert", path, path.parent / "all.safetensors", "--to", "safetensors")


def sparse(file, size, start=b""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(start)
    os.truncate(file, size)
    return file


def with_header(file, text):
    file.write_bytes(struct.pack("<Q", len(text)) + text.encode())
    return file


def tree_of(folder, name="w", **array):
    leaf = {"key_metadata": [{"key": name}], "value_metadata": {"value_type": "jax.Array"}}
    (folder / "w").mkdir(parents=True)
    (folder / "_METADATA").write_text(json.dumps({"tree_metadata": {"w": leaf}}))
    described = {"shape": [2], "chunks": [2], "dtype": "<f4"} | array
    (folder / "w/.zarray").write_text(json.dumps(described))
    return folder


def test_long_header(tmp_path):
    file = sparse(tmp_path / "x.safetensors", 9 * GIB, struct.pack("<Q", 8 * GIB) + b'{"a')
    assert f"{file} has more than 100000000 bytes of header" in read_all(file)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (lambda: "[" * 100_000, "200 nested levels"),
        (lambda: '{"a":[' + "{}," * 6_000_000 + "{}]}", "10000000 values"),
        (
            lambda: "{" + ",".join(f'"{i}":{EMPTY}' for i in range(1_000_001)) + "}",
            "1000000 tensors",
        ),
    ],
)
def test_header_that_would_grow_in_memory(text, limit, tmp_path):
    assert f"more than {limit}" in read_all(with_header(tmp_path / "x.safetensors", text()))


@pytest.mark.parametrize(
    ("name", "shape", "naming"),
    [
        ("w", [1] * 33, "more than 32 axes"),
        ("w", [1] * 100_000, "more than 32 axes"),
        ("w", [2**32, 2**32], "impossible shape"),
        ("w", [0, 2**62, 4], "impossible shape"),
        ("w", [2**64 - 1], "not a list of whole numbers"),
        ("w" * 1025, [0], "more than 1024 bytes in a name"),
    ],
)
def test_shape_or_name(name, shape, naming, tmp_path):
    header = {name: {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}}
    assert naming in read_all(with_header(tmp_path / "x.safetensors", json.dumps(header)))


def test_the_limits_themselves_are_allowed(tmp_path):
    file = write_sparse_safetensors(tmp_path / "x.safetensors", {"w" * 1024: [1] * 32})
    assert "w" * 1024 in run("inspect", file).stdout


@pytest.mark.parametrize(
    "name", ["_METADATA", "checkpoint", "manifest.ocdbt", "w/.zarray", "_CHECKPOINT_METADATA"]
)
def test_huge_metadata(name, tmp_path):
    file = sparse(tree_of(tmp_path / "tree") / name, 64 * GIB)
    assert f"{file} has more than" in read_all(tmp_path / "tree")


@pytest.mark.parametrize(
    ("array", "naming"),
    [
        ({"shape": [2**46], "chunks": [2**46]}, "impossible shape"),
        ({"shape": [2**30], "chunks": [1]}, "more than 4194304 chunks"),
        ({"chunks": [2**40]}, "reaches far outside the array"),
        ({"shape": [2000, 1], "chunks": [1, 2**27]}, "reaches far outside the array"),
        ({"shape": [2**44], "chunks": [2**44]}, "bytes in chunks that are not stored"),
        ({"order": "X"}, 'unsupported order "X"'),
        ({"dimension_separator": "/../"}, "unsupported dimension_separator"),
        ({"fill_value": "zero"}, "unsupported fill value"),
        ({"dtype": "<i4", "fill_value": 1e300}, "unsupported fill value"),
    ],
)
def test_array_metadata(array, naming, tmp_path):
    assert naming in read_all(tree_of(tmp_path / "tree", **array))


def test_chunk_too_short_for_any_compression(tmp_path):
    tree = tree_of(tmp_path / "tree", shape=[2**33], chunks=[2**33], compressor={"id": "zstd"})
    (tree / "w/0").write_bytes(b"\x28\xb5\x2f\xfd" + bytes(100))
    assert f"104 bytes cannot decode to {2**35}" in read_all(tree)


@pytest.mark.parametrize(
    ("size", "chunk", "naming"),
    [(2**44, 2**44, "bytes of tensors"), (2**22, 1, "more than 33554432 chunks")],
)
def test_tensors_that_are_too_much_together(size, chunk, naming, tmp_path):
    tree = tree_of(tmp_path / "tree", shape=[size], chunks=[chunk])
    leaves = json.loads((tree / "_METADATA").read_text())["tree_metadata"]
    for name in "abcdefgh":
        leaves[name] = leaves["w"] | {"key_metadata": [{"key": name}]}
        (tree / name).symlink_to("w")
    (tree / "_METADATA").write_text(json.dumps({"tree_metadata": leaves}))
    assert naming in refusal("inspect", tree)


@pytest.mark.skipif(IS_SANITIZED, reason="measures memory")
@pytest.mark.parametrize(
    "name", ["_METADATA", "w/.zarray", "model.safetensors.index.json", "model.safetensors"]
)
def test_hole_in_metadata_is_not_read(name, tmp_path):
    source = tmp_path / "source"
    if not name.startswith("model"):
        tree_of(source)
    start = struct.pack("<Q", 99_000_000) if name == "model.safetensors" else b""
    sparse(source / name, 200_000_000, start + b'{"w":')
    assert "not valid JSON" in refusal("inspect", source)
    assert peak_mib("inspect", source, status=2) < 64


def dry_run(source):
    return "convert", source, source.parent / "all.safetensors", "--to", "safetensors", "--dry-run"


def test_sparse_file_of_terabytes(tmp_path):
    file = write_sparse_safetensors(tmp_path / "x.safetensors", {"v": [2], "w": [2**21, 2**21]})
    message = refusal(*dry_run(file))
    assert "come to 8 TiB, and the limit for a checkpoint of 2 stored chunks is 2.03 TiB" in message
    assert "The largest is w, of [2097152, 2097152]" in message


def test_sparse_files_that_are_too_much_together(tmp_path):
    (tmp_path / "model").mkdir()
    for shard in (1, 2):
        file = tmp_path / f"model/model-{shard:05}-of-00002.safetensors"
        write_sparse_safetensors(file, {f"w{shard}.{i}": [2**32] for i in range(1100)})
    assert "2200 stored chunks is 16 TiB" in refusal(*dry_run(tmp_path / "model"))


def with_empty_index(tree):
    store = ts.KvStore.open({"driver": "ocdbt", "base": f"file://{tree}/"}).result()
    store["w/.zarray"] = (tree / "w/.zarray").read_bytes()
    return tree


@pytest.mark.parametrize(
    ("array", "naming"),
    [
        ({"shape": [2**22], "chunks": [1]}, "more than 262144 chunks that are not stored"),
        ({"shape": [2**20, 2**17], "chunks": [2**20, 1]}, "reads of chunks that are not stored"),
    ],
)
def test_shape_that_claims_chunks(array, naming, tmp_path):
    assert naming in refusal(*dry_run(with_empty_index(tree_of(tmp_path / "tree", **array))))


def test_absent_chunks_are_counted_once(tmp_path):
    tree = with_empty_index(tree_of(tmp_path / "tree", shape=[2**18], chunks=[1]))
    assert "262144 of 262144 chunks of w are not stored" in run(*dry_run(tree)).stderr


def test_sparse_shard_index(tmp_path):
    little = {"name": "bytes", "configuration": {"endian": "little"}}
    inner = {"chunk_shape": [1], "codecs": [little, "zstd"], "index_codecs": [little]}
    described = {
        "shape": [2**20],
        "data_type": "float32",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [2**20]}},
        "chunk_key_encoding": {"name": "default"},
        "codecs": [{"name": "sharding_indexed", "configuration": inner}],
    }
    tree = tree_of(tmp_path / "tree")
    metadata = json.loads((tree / "_METADATA").read_text()) | {"use_zarr3": True}
    (tree / "_METADATA").write_text(json.dumps(metadata))
    (tree / "w/zarr.json").write_text(json.dumps(described))
    assert "chunks that are not stored, which is the limit" in refusal(*dry_run(tree))
    sparse(tree / "w/c/0", 16 * 2**20)
    assert "0 bytes cannot decode to 4" in refusal(*dry_run(tree))


def test_config_that_claims_experts(tmp_path):
    example = ROOT / "examples/tiny-qwen3"
    config = json.loads((example / "config.json").read_text())
    config.pop("layer_types", None)
    config |= {"model_type": "qwen3_moe", "num_hidden_layers": 1000, "num_experts": 10_000}
    config |= {"num_experts_per_tok": 2, "moe_intermediate_size": 8}
    config |= {"architectures": ["Qwen3MoeForCausalLM"]}
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    (tmp_path / "model/model.safetensors").symlink_to(example / "model.safetensors")
    message = refusal("convert", tmp_path / "model", tmp_path / "out", "--dry-run")
    assert "tensors, and the limit is 1000000" in message


def test_sparse_tables_that_a_plan_would_read(tmp_path):
    (tmp_path / "model").mkdir()
    shutil.copy(ROOT / "examples/tiny-qwen3/config.json", tmp_path / "model")
    tables = {f"model.layers.{layer}.mlp.gate.tid2eid": [2**25] for layer in range(3)}
    write_sparse_safetensors(tmp_path / "model/model.safetensors", tables)
    message = refusal("convert", tmp_path / "model", tmp_path / "out", "--dry-run")
    assert "more than 67108864 entries in its tid2eid tables" in message


def varints(*numbers):
    encoded = bytearray()
    for number in numbers:
        while number >= 0x80:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


def envelope(magic, body, compression=0):
    stored = (
        bytes.fromhex(magic) + struct.pack("<Q", 18 + len(body)) + bytes([0, compression]) + body
    )
    crc = 0xFFFFFFFF
    for byte in stored:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return stored + struct.pack("<I", crc ^ 0xFFFFFFFF)


def file_table(name):
    return varints(1, len(name), 0) + name.encode()


def database(folder, nodes, root_start=0, height=0, file="d"):
    """An OCDBT tree whose root is the end of `nodes`."""
    tree_of(folder)
    (folder / "d").write_bytes(nodes)
    root = varints(1, 1, height, 0, root_start, len(nodes) - root_start, 1, 1, 1) + bytes(8)
    body = bytes(16) + varints(0, 100, 1000, 4, 0) + file_table(file) + root + varints(0)
    (folder / "manifest.ocdbt").write_bytes(envelope("0cdb3a2a", body))
    return folder


def leaf_node(key):
    return envelope("0cdb20de", varints(0, 0, 1, len(key)) + key + varints(1, 0) + b"v")


def test_the_database_of_these_tests_is_sound(tmp_path):
    folder = database(tmp_path / "tree", leaf_node(b"key"))
    store = ts.KvStore.open({"driver": "ocdbt", "base": f"file://{folder}/"}).result()
    assert store["key"] == b"v"


def test_nodes_that_are_shared_to_make_endless_keys(tmp_path):
    nodes, start = leaf_node(b"k"), 0
    for height in range(1, 61):
        length = len(nodes) - start
        entries = varints(2, 0, 1, 1, 1, 1) + b"ab" + varints(0, 0, start, start, length, length)
        start = len(nodes)
        nodes += envelope("0cdb20de", varints(height) + file_table("d") + entries + bytes(6))
    assert "a node is used twice" in read_all(database(tmp_path / "tree", nodes, start, 60))


def test_node_that_decodes_without_end(tmp_path):
    block_of_zeros = struct.pack("<I", 2**17 << 3 | 2)
    frame = b"\x28\xb5\x2f\xfd\x00\x38" + block_of_zeros * 2**15
    tree = database(tmp_path / "tree", envelope("0cdb20de", frame, compression=1))
    assert "bytes in one block of metadata" in read_all(tree)


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "{}/outside"])
def test_names_cannot_lead_outside(name, tmp_path):
    name = name.format(tmp_path)
    write_sparse_safetensors(tmp_path / "outside.safetensors", {"w": [2]})
    model = tmp_path / "model"
    (model / "a").mkdir(parents=True)
    index = {"weight_map": {"w": f"{name}.safetensors"}}
    (model / "model.safetensors.index.json").write_text(json.dumps(index))

    cache = tmp_path / "cache"
    (cache / "snapshots").mkdir(parents=True)
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text(name)

    leaf = tree_of(tmp_path / "leaf", name)
    data_file = database(tmp_path / "data-file", leaf_node(b"k"), file=name)
    aggregate = tmp_path / "aggregate"
    aggregate.mkdir()
    pointer = f"PLACEHOLDER://{name}".encode()
    (aggregate / "checkpoint").write_bytes(b"\x81\xa1w\xd9" + bytes([len(pointer)]) + pointer)
    for source in (model, cache, leaf, data_file, aggregate):
        assert "lies outside it" in read_all(source)


@pytest.mark.parametrize(
    ("text", "naming"),
    [
        ("a: " + "[" * 40 + "]" * 40, "more than 32 nested levels"),
        ("a: " + "[" * 100_000, "not valid YAML"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 50_000}]", "more than 1048576 bytes"),
        (f"a: {'x' * 500_000}\nb: [" + "'${a}'," * 9000 + "]", "too large once it is filled in"),
        ("#" * 2**21, "more than 1048576 bytes"),
    ],
    ids=["deep", "deeper", "aliases", "references", "long"],
)
def test_settings(text, naming, tmp_path):
    (tmp_path / "run.yml").write_text(text)
    assert naming in refusal("config", "show", tmp_path / "run.yml")


def test_long_trigger(tmp_path):
    file = sparse(tmp_path / "trigger.json", 8 * GIB)
    assert "more than 1048576 bytes" in refusal("validate", "--trigger", file)

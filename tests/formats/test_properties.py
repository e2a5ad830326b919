"""Random checkpoints, between real Orbax and us. PROPERTY_SEEDS=200 tries more of them."""

import os

import jax
import ml_dtypes
import numpy as np
import orbax.checkpoint as ocp
import pytest
import tensorferry
from support import (
    assert_same,
    llama_in_maxtext,
    load_hf,
    random_llama,
    raw_tensors,
    restore,
    run,
)

SEEDS = pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", "12"))))
DTYPES = {
    "BOOL": np.bool_,
    "U8": np.uint8,
    "I8": np.int8,
    "I16": np.int16,
    "U32": np.uint32,
    "I32": np.int32,
    "I64": np.int64,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "BF16": ml_dtypes.bfloat16,
    "F16": np.float16,
    "F32": np.float32,
    "F64": np.float64,
}
KEYS = ["kernel", "layers_0", "layers_10", "7", "é ü", "a-b", "c", "zarr"]


def pick(random, choices):
    return choices[random.integers(len(choices))]


def random_array(random):
    """Any bits, so NaN payloads and negative zeros are among them."""
    kind = pick(random, list(DTYPES))
    dtype = np.dtype(DTYPES[kind])
    shape = [pick(random, [1, 2, 3, 4, 8, 13, 24]) for _ in range(random.integers(5))]
    bits = random.integers(2 if kind == "BOOL" else 256, size=[*shape, dtype.itemsize], dtype="u1")
    if shape and random.random() < 0.3:
        bits[: shape[0] // 2] = 0
    return kind, bits.view(dtype).reshape(shape)


def sharded(random, array):
    if array.itemsize == 8 or random.random() < 0.3:
        return array
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2, 2), ("x", "y", "z"))
    free = ["x", "y", "z"]
    axes = [
        free.pop() if free and n % 2 == 0 and random.random() < 0.7 else None for n in array.shape
    ]
    return jax.device_put(
        array, jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
    )


def random_tree(random, leaves, path=()):
    if path and (len(path) == 4 or random.random() < 0.55):
        leaves[".".join(path)] = random_array(random)
        return sharded(random, leaves[".".join(path)][1])
    count = random.integers(1 if path else 3, 5)
    container = pick(random, [dict, dict, list, tuple]) if path else dict
    keys = map(
        str, random.choice(KEYS, count, replace=False) if container is dict else range(count)
    )
    children = {key: random_tree(random, leaves, (*path, key)) for key in keys}
    return children if container is dict else container(children.values())


@SEEDS
def test_we_read_what_orbax_writes(seed, tmp_path, out):
    random = np.random.default_rng(seed)
    leaves = {}
    tree = random_tree(random, leaves)
    options = {k: bool(random.integers(2)) for k in ("use_ocdbt", "use_zarr3", "use_compression")}
    chunking = jax.tree.map(
        lambda leaf: ocp.SaveArgs(
            chunk_byte_size=pick(random, [None, max(8, leaf.nbytes // int(random.integers(2, 30)))])
        ),
        tree,
    )
    handler = ocp.PyTreeCheckpointHandler(**options)
    ocp.Checkpointer(handler).save(tmp_path / "tree", args=ocp.args.PyTreeSave(tree, chunking))

    memory = pick(random, ["1GiB", "16MiB"])
    run("convert", tmp_path / "tree", out, "--to", "safetensors", "--memory", memory)
    expected = {name: (kind, list(a.shape), a.tobytes()) for name, (kind, a) in leaves.items()}
    assert raw_tensors(out) == expected

    opened = tensorferry.open(tmp_path / "tree")
    for name, (_, array) in leaves.items():
        part = tuple(slice(*sorted(random.integers(n + 1, size=2))) for n in array.shape)
        assert np.asarray(opened[name][part]).tobytes() == array[part].tobytes(), name


@SEEDS
def test_orbax_reads_what_we_write(seed, tmp_path, out):
    random = np.random.default_rng(seed)
    kv_heads, embed = int(random.integers(1, 4)), int(random.integers(1, 200))
    # Every fourth embedding is over 8 MiB, and so has several chunks.
    vocab = int(random.integers(1, 500)) + (0 if seed % 4 else 5_000_000 // embed)
    source = random_llama(
        tmp_path / "hf",
        embed=embed,
        heads=kv_heads * int(random.integers(1, 4)),
        kv_heads=kv_heads,
        head=2 * int(random.integers(1, 20)),
        mlp=int(random.integers(1, 1500)),
        layers=int(random.integers(1, 6)),
        vocab=vocab,
        dtype=DTYPES[pick(random, ["BF16", "F16", "F32"])],
    )
    expected = llama_in_maxtext(source)
    words = pick(random, [[], ["--compress"]])
    if random.integers(2):
        words = [*words, "scan_layers=false"]
        for name in [name for name in expected if ".layers." in name]:
            for layer, array in enumerate(np.moveaxis(expected.pop(name), 1, 0)):
                expected[name.replace(".layers.", f".layers_{layer}.")] = array
    tree, item, spelling = pick(
        random,
        [
            ("linen", "items", "params.params.{}"),
            ("nnx-sft", "model_params", "{}.value"),
            ("nnx-rl", "model_params", "base.{}.value"),
        ],
    )
    run("convert", source, tmp_path / "orbax", "--tree", tree, *words)
    spelled = {spelling.format(k.removeprefix("params.params.")): v for k, v in expected.items()}
    assert_same(restore(tmp_path / "orbax/0" / item), spelled)

    # The query's fold rounds, so it alone need not come back.
    run("convert", tmp_path / "orbax", out)
    back, original = (
        {k: v for k, v in load_hf(f).items() if "q_proj" not in k} for f in (out, source)
    )
    assert_same(back, original)

"""Valid inputs for each fuzz target, in the form that files.cc reads."""

import itertools
import json
import struct
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
import tensorstore as ts

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
MOST_BYTES = 8192


def packed(files):
    as_bytes = {n: c.encode() if isinstance(c, str) else c for n, c in files.items()}
    return b"".join(b"\n==> " + name.encode() + b"\n" + data for name, data in as_bytes.items())


def files_in(folder):
    found = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def unpacked(name, work):
    with tarfile.open(DATA / f"{name}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(work / name)
    return work / name


def ocdbt(work):
    configs = [
        {"compression": None},
        {"compression": None, "max_decoded_node_bytes": 60, "max_inline_value_bytes": 4},
        {"compression": None, "manifest_kind": "numbered"},
        {"compression": {"id": "zstd"}, "max_decoded_node_bytes": 100},
    ]
    for number, config in enumerate(configs):
        folder = work / str(number)
        spec = {"driver": "ocdbt", "base": f"file://{folder}/", "config": config}
        store = ts.KvStore.open(spec).result()
        for commit in range(2):
            with ts.Transaction(atomic=True) as transaction:
                for key in range(6):
                    store.with_transaction(transaction)[f"w{key}/c/{commit}"] = b"v" * 2 * key
        yield files_in(folder)


def zarr(work):
    little = {"name": "bytes", "configuration": {"endian": "little"}}
    big = {"name": "bytes", "configuration": {"endian": "big"}}
    swap = {"name": "transpose", "configuration": {"order": [1, 0]}}
    grid = {"name": "regular", "configuration": {"chunk_shape": [4, 2]}}

    def sharded(codecs, index):
        inner = {"chunk_shape": [2, 2], "codecs": codecs, "index_codecs": index}
        return [{"name": "sharding_indexed", "configuration": inner}]

    arrays = [
        ("zarr3", {"chunk_grid": grid, "data_type": dtype, "codecs": codecs})
        for dtype, codecs in [
            ("float32", [little]),
            ("bfloat16", [swap, big, "crc32c"]),
            ("complex64", [little, "gzip"]),
            ("int4", sharded([little], [little])),
            ("float16", sharded([little, "zstd"], [little, "crc32c"])),
        ]
    ] + [
        ("zarr", {"chunks": [4, 2], "dtype": dtype, "compressor": compressor, "order": order})
        for dtype, compressor, order in [
            ("<f4", None, "C"),
            (">i8", {"id": "zlib"}, "F"),
            ("bfloat16", {"id": "zstd"}, "C"),
        ]
    ]
    for number, (driver, metadata) in enumerate(arrays):
        folder = work / str(number)
        spec = {"driver": driver, "kvstore": f"file://{folder}/", "metadata": metadata}
        array = ts.open(spec, create=True, shape=[5, 3]).result()
        array[...] = np.arange(15).reshape(5, 3).astype(array.dtype.numpy_dtype)
        yield files_in(folder) | ({"every-chunk": ""} if number % 2 else {})


def orbax(work):
    fixtures = unpacked("orbax-fixtures", work)
    trees = {path.parent for name in ("_METADATA", "checkpoint") for path in fixtures.rglob(name)}
    yield from map(files_in, sorted(trees))
    leaf = {"key_metadata": [{"key": "w"}], "value_metadata": {"value_type": "jax.Array"}}
    tree = {
        "_METADATA": json.dumps({"tree_metadata": {"('w',)": leaf}, "use_ocdbt": False}),
        "w/.zarray": json.dumps({"shape": [2], "chunks": [2], "dtype": "<f2"}),
        "w/0": "abcd",
    }
    yield tree
    step = {"7/_CHECKPOINT_METADATA": '{"commit_timestamp_nsecs": 1}'}
    yield step | {f"7/items/{name}": content for name, content in tree.items()}
    # An array, a number, a tuple and a placeholder, in msgpack.
    array = b"\xc7\x11\x01\x93\x91\x02\xa7float16\xc4\x04abcd"
    leaves = b"\xa1a" + array + b"\xa1b\x07\xa1c\xc7\x02\x04\x91\xc3\xa1w\xafPLACEHOLDER://w"
    yield {"checkpoint": b"\x84" + leaves, "w/.zarray": tree["w/.zarray"], "w/0": "abcd"}


def safetensors_files(_work):
    def unmeasured(saved):
        end = 8 + struct.unpack("<Q", saved[:8])[0]
        return b"\xff" * 8 + saved[8:end] + b"\n" + saved[end:]

    first = safetensors.numpy.save({"a": np.ones((2, 3), "f2"), "b": np.ones(0, "i8")}, {"k": "v"})
    second = safetensors.numpy.save({"c.1": np.array(True)})
    yield {"model.safetensors": first}
    yield {"model.safetensors": unmeasured(first)}
    index = {"weight_map": {"a": "1.safetensors", "b": "1.safetensors", "c.1": "2.safetensors"}}
    shards = {"1.safetensors": unmeasured(first), "2.safetensors": unmeasured(second)}
    yield {"model.safetensors.index.json": json.dumps(index), **shards}
    yield {"refs/main": "abc\n", "snapshots/abc/model.safetensors": unmeasured(second)}
    for path in sorted(DATA.glob("digests-v1/**/*.safetensors")):
        yield {"model.safetensors": path.read_bytes()}


def trigger(_work):
    for path in sorted(DATA.glob("triggers/*.json")):
        yield {"trigger.json": path.read_bytes()}


def settings(work):
    for path in sorted(unpacked("golden", work).glob("*/hf/config.json")):
        yield {"config.json": path.read_bytes()}
    run = """base_config: base.yml
model_name: qwen3-0.6b
steps: &n 1e4
run_name: "r${steps}"
mesh_axes: [data, fsdp, tensor]
logical_axis_rules: [[embed, [fsdp]], [mlp, tensor]]
lora: {lora_rank: *n}
"""
    for words in [
        "model_name=gemma3-4b\nbase_num_decoder_layers=6\nscan_layers=false",
        "model_name=mixtral-8x7b\nici_expert_parallelism=2\nremat_policy=custom\nmlpwo=offload",
        "model_name=llama2-7b\nici_pipeline_parallelism=2\nper_device_batch_size=0.5",
    ]:
        yield {"words": words}
        yield {"words": words, "check": ""}
    yield {"run.yml": run}
    yield {"run.yml": run, "check": ""}


def runs(work):
    folder = unpacked("runs", work)
    for name in ("lora", "qwen3-next"):
        file = max((folder / name).glob("tensorboard/*/*"), key=lambda path: path.stat().st_size)
        data, at, ends = file.read_bytes(), 0, [0]
        while at < len(data):
            ends.append(at := at + 16 + struct.unpack_from("<Q", data, at)[0])
        wanted = (b"model_name/", b"decoder_block/", b"rope_", b"\x11lora/", b"base_", b"/loss")
        records = [data[start:end] for start, end in itertools.pairwise(ends)]
        records = [record for record in records if any(word in record for word in wanted)][:60]
        yield {"events": b"~".join(record[12:-4] for record in records)}
        yield {"tensorboard/run/events.out.tfevents.1": b"".join(records)}
    yield {
        "config.yml": """model_name: qwen3-0.6b
rope_type: !!python/object/apply:maxtext.configs.types.RopeType
- yarn
mlp_activations: &pair !!python/tuple [silu, linear]
lora: {lora_rank: 4, lora_alpha: 16.0}
"""
    }


def plans(work):
    for name in ("golden", "golden-0.2.7"):
        for path in sorted(unpacked(name, work).glob("*/overrides.json")):
            stated = json.loads(path.read_text())
            settings = {"model_name": stated["model_name"]} | stated["overrides"]
            words = "\n".join(
                f"{key}={value if isinstance(value, str) else json.dumps(value)}"
                for key, value in settings.items()
            )
            yield {"words": words}
            yield {"words": words + "\nscan_layers=false", "rescan": "", "part": ""}
            if (config := path.with_name("hf") / "config.json").exists():
                yield {"config.json": config.read_bytes(), "words": "scan_layers=true"}


def adapters(work):
    for path in sorted(unpacked("peft-adapters", work).rglob("adapter_config.json")):
        yield {path.name: path.read_bytes()}


def quantization(_work):
    fp8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
    int4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32, "symmetric": True}
    channels = {"num_bits": 8, "type": "float", "strategy": "channel", "actorder": None}
    compressed = [
        {"quant_method": "compressed-tensors", "format": form, "ignore": ["lm_head"]}
        | {"config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}}}
        for form, weights in (("pack-quantized", int4), ("float-quantized", channels))
    ]
    for described in (fp8, {"quant_method": "mxfp4"}, *compressed):
        yield {"config.json": json.dumps({"model_type": "llama", "quantization_config": described})}


def deltas(_work):
    yield {"base": bytes(200), "new": bytes(100) + b"x" + bytes(99)}
    yield {"base": bytes(16), "new": struct.pack("<IHH", 1, 2, 7)}


MAKERS = {
    "ocdbt": ocdbt,
    "zarr": zarr,
    "orbax": orbax,
    "safetensors": safetensors_files,
    "trigger": trigger,
    "settings": settings,
    "runs": runs,
    "plans": plans,
    "adapters": adapters,
    "quantization": quantization,
    "deltas": deltas,
}


def write_seeds(target, corpus):
    with tempfile.TemporaryDirectory() as work:
        for number, files in enumerate(MAKERS[target](Path(work))):
            if len(seed := packed(files)) <= MOST_BYTES:
                (corpus / f"seed-{number}").write_bytes(seed)

"""The plans of the largest checkpoints fit in a small budget and its allowance."""

import json

import pytest
import tensorstore as ts
from support import IS_SANITIZED, peak_mib

from bench import headers

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="measures memory")
ALLOWANCE_MIB = 64


def test_import_of_kimi_k2(tmp_path):
    source = tmp_path / "hf"
    source.mkdir()
    headers.write_hf(source, headers.deepseek_listing(headers.KIMI_K2), headers.KIMI_K2, 61)
    peak = peak_mib("convert", source, tmp_path / "out", "--dry-run", "--memory", "128MiB")
    assert peak <= 128 + ALLOWANCE_MIB


def test_chunks_of_a_large_cluster(tmp_path):
    names = [f"params.params.decoder.layers_{n}.self_attention.query.kernel" for n in range(200)]
    shards = 1024
    described = {"shape": [shards, 4], "chunks": [1, 4], "dtype": "<f4"}
    tree = tmp_path / "tree"
    config = {"max_decoded_node_bytes": 10**8, "max_inline_value_bytes": 0}
    spec = {"driver": "ocdbt", "base": f"file://{tree}/", "config": config}
    with ts.Transaction(atomic=True) as transaction:
        store = ts.KvStore.open(spec).result().with_transaction(transaction)
        for name in names:
            store[f"{name}/.zarray"] = json.dumps(described)
            for shard in range(shards):
                store[f"{name}/{shard}.0"] = bytes(16)
    value = {"value_type": "jax.Array"}
    leaves = {name: {"key_metadata": [{"key": name}], "value_metadata": value} for name in names}
    (tree / "_METADATA").write_text(json.dumps({"tree_metadata": leaves}))

    peak = peak_mib("convert", tree, tmp_path / "x.safetensors", "--to", "safetensors", "--dry-run")
    bytes_for_each_chunk = (peak - peak_mib("--version")) * 2**20 / (len(names) * shards)
    assert bytes_for_each_chunk < 150

import json
import subprocess

import numpy as np
import pytest
import safetensors.numpy
from support import (
    PROGRAM,
    assert_same,
    copy_of,
    edited_hf,
    load_config,
    load_hf,
    refused,
    restore,
    run,
    save_hf,
)

UP = "model.layers.1.mlp.up_proj.weight"
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 99999\n"


@pytest.fixture
def qwen(golden):
    return golden("qwen3")


def assert_imports_cleanly(source, qwen, out):
    run("convert", source, out)
    assert_same(restore(out / "0/items"), restore(qwen / "scanned"))


@pytest.mark.parametrize(
    ("tensors", "naming"),
    [
        ({UP: None}, ["missing", UP]),
        ({"model.extra": np.ones(2, np.float32)}, ["unknown", "model.extra"]),
        ({UP: np.ones((32, 44), np.float32)}, [UP, "[32, 44]", "[44, 32]"]),
        ({UP: np.ones((44, 32), np.int8)}, [UP, "int8"]),
        ({"lm_head.weight": np.ones((96, 32), np.float32)}, ["lm_head.weight", "tie_word"]),
    ],
)
def test_wrong_hugging_face_tensor(qwen, tensors, naming, tmp_path, out):
    refused(edited_hf(qwen.hf, tmp_path / "hf", tensors), out, naming=naming)


@pytest.mark.parametrize(
    ("name", "value", "word"),
    [
        ("layers.mlp.wi_1.kernel", None, "missing"),
        ("layers.mlp.wi_1.kernel", np.ones((32, 3, 45), np.float32), "wrong shape"),
        ("layers.mlp.wi_1.kernel_lora_a", np.ones((32, 3, 2), np.float32), "LoRA"),
    ],
)
@pytest.mark.parametrize("named", [True, False])
def test_wrong_maxtext_tensor(qwen, name, value, word, named, tmp_path, out):
    name = f"params.params.decoder.{name}"
    tensors = {
        k: v for k, v in (restore(qwen / "scanned") | {name: value}).items() if v is not None
    }
    safetensors.numpy.save_file(tensors, tmp_path / "flat")
    refused(tmp_path / "flat", out, *(qwen.words if named else []), naming=[name, word])


@pytest.mark.parametrize(
    ("config", "naming"),
    [
        (
            {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]},
            ["GPT2LMHeadModel", "llama"],
        ),
        ({"quantization_config": {"quant_method": "awq"}}, ["awq"]),
        ({"attention_bias": True}, ["attention_bias"]),
        ({"hidden_size": "wide"}, ["config.json", "hidden_size"]),
        ({"hidden_act": "gelu"}, ["activation"]),
        ({"tie_word_embeddings": False}, ["lm_head.weight", "tie_word_embeddings"]),
    ],
)
def test_unsupported_config(qwen, config, naming, tmp_path, out):
    refused(edited_hf(qwen.hf, tmp_path / "hf", **config), out, naming=naming)


@pytest.mark.parametrize("keep", [0, 5, 100, -1])
def test_truncated_safetensors(qwen, keep, tmp_path, out):
    file = copy_of(qwen.hf, tmp_path / "hf") / "model.safetensors"
    file.write_bytes(file.read_bytes()[:keep])
    refused(file.parent, out, naming=["model.safetensors", "truncated"])


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_git_lfs_pointer(qwen, name, tmp_path, out):
    (copy_of(qwen.hf, tmp_path / "hf") / name).write_text(LFS)
    refused(tmp_path / "hf", out, naming=[name, "git lfs pull"])


@pytest.mark.parametrize(
    ("entries", "naming"),
    [
        ('"a":{T,"data_offsets":[0,4]},"a":{T,"data_offsets":[4,8]}', "twice"),
        ('"a":{T,"data_offsets":[0,4]},"b":{T,"data_offsets":[2,6]}', "overlap"),
        ('"a":{T,"data_offsets":[0,8]}', "does not fit"),
        ('"a":{T,"data_offsets":[0,4]}', "after its last tensor"),
        ('"a":{"dtype":"F4","shape":[16],"data_offsets":[0,8]}', "F4"),
        ('"a":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}', "impossible"),
    ],
)
def test_malformed_header(entries, naming, tmp_path, out):
    header = ("{" + entries.replace("T,", '"dtype":"F32","shape":[1],') + "}").encode()
    (tmp_path / "file").write_bytes(len(header).to_bytes(8, "little") + header + bytes(8))
    refused(tmp_path / "file", out, "--to", "safetensors", naming=[naming])


def test_missing_or_escaping_shard(qwen, tmp_path, out):
    source = tmp_path / "hf"
    run("convert", qwen.hf, source, "--to", "hf", "--shard-size", "100KB")
    (source / "model-00002-of-00002.safetensors").unlink()
    refused(source, out, naming=["model-00002-of-00002.safetensors", "missing"])
    (source / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../x"}}')
    refused(source, out, naming=["../x", "outside"])


def test_paths_that_hold_nothing(tmp_path, out):
    refused(tmp_path / "nowhere", out, naming=["nowhere", "does not exist"])
    refused("gs://bucket/0/items", out, naming=["gs://bucket/0/items", "does not exist"])
    (tmp_path / "old").mkdir()
    refused(tmp_path / "old", out, naming=["no checkpoint"])
    (tmp_path / "old/pytorch_model.bin").touch()
    refused(tmp_path / "old", out, naming=["pytorch_model.bin", "save_pretrained"])


def test_harmless_extras(qwen, tmp_path, out):
    source = tmp_path / "hf"
    extras = {
        "lm_head.weight": load_hf(qwen.hf)["model.embed_tokens.weight"],
        "model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(5, np.float32),
    }
    edited_hf(qwen.hf, source, extras)
    (source / "model.safetensors").rename(source / "part.safetensors")
    index = {"weight_map": dict.fromkeys(load_hf(source), "part.safetensors")}
    (source / "model.safetensors.index.json").write_text(json.dumps(index))
    safetensors.numpy.save_file({"other": np.ones(2)}, source / "consolidated.safetensors")
    assert_imports_cleanly(source, qwen, out)


def test_tied_model_stored_under_the_heads_name(qwen, tmp_path, out):
    tensors = load_hf(qwen.hf)
    tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    assert_imports_cleanly(save_hf(tmp_path / "hf", tensors, load_config(qwen.hf)), qwen, out)


@pytest.mark.parametrize("entry", ["", "snapshots/abc", "snapshots/abc/model.safetensors"])
def test_hub_cache(qwen, entry, tmp_path, out):
    cache = tmp_path / "models--a--b é"
    for folder in ("blobs", "refs", "snapshots/abc"):
        (cache / folder).mkdir(parents=True)
    (cache / "refs/main").write_text("abc")
    for number, file in enumerate(qwen.hf.iterdir()):
        (cache / f"blobs/{number}").write_bytes(file.read_bytes())
        (cache / "snapshots/abc" / file.name).symlink_to(f"../../blobs/{number}")
    assert_imports_cleanly(cache / entry, qwen, out)
    refused(cache / entry, cache / "blobs", "--force", naming=["source"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_config_saved_on_windows(qwen, encoding, tmp_path, out):
    config = copy_of(qwen.hf, tmp_path / "hf") / "config.json"
    config.write_text(config.read_text(), encoding=encoding, newline="\r\n")
    assert_imports_cleanly(config.parent, qwen, out)


def test_existing_destination_needs_force(qwen, tmp_path, out):
    out.mkdir()
    (out / "old").write_text("kept")
    refused(qwen.hf, out, naming=["--force"])
    refused(edited_hf(qwen.hf, tmp_path / "bad", {UP: None}), out, "--force", naming=[UP])
    assert (out / "old").read_text() == "kept"
    run("convert", qwen.hf, out, "--force")
    assert [path.name for path in out.iterdir()] == ["0"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad", "out"]


@pytest.mark.parametrize("destination", ["a/hf", "a", "a/hf/inside", "link"])
def test_source_is_never_replaced(qwen, destination, tmp_path):
    source = copy_of(qwen.hf, tmp_path / "a/hf")
    (tmp_path / "link").symlink_to(source)
    refused(source, tmp_path / destination, "--force", naming=["source"])
    assert_same(load_hf(source), load_hf(qwen.hf))


def test_failed_write_is_exit_3_and_leaves_no_output(qwen, tmp_path):
    limited = ["sh", "-c", 'ulimit -f 40 && exec "$@"', "sh"]
    words = [*limited, PROGRAM, "convert", qwen.hf, tmp_path / "new/folder"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 3
    assert "cannot write" in done.stderr
    assert not (tmp_path / "new/folder").exists()


def test_force_does_not_take_other_checkpoints(qwen, fixtures, tmp_path):
    root = copy_of(fixtures / "manager_run/checkpoint", tmp_path / "runs/a/checkpoints")
    refused(qwen.hf, tmp_path / "runs", "--force", naming=["other checkpoints"])
    refused(root, root / "0", "--to", "safetensors", "--force", naming=["source"])
    refused(qwen.hf, root / "9", "--to", "safetensors", "--force", naming=["is a folder"])

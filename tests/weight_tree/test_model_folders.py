"""Hugging Face folders as trainers and editors leave them."""

import json

import numpy as np
import pytest
import safetensors.numpy
from support import (
    assert_same,
    edited_hf,
    load_config,
    load_hf,
    refused,
    report_of,
    run,
    save_hf,
    validate,
)

SHAPES = ["--checks", "shapes"]
INDEX = "model.safetensors.index.json"


def renamed(source, folder, rename, **config):
    tensors = {rename(name): value for name, value in load_hf(source).items()}
    return save_hf(folder, tensors, load_config(source) | config)


@pytest.mark.parametrize("family", ["llama", "qwen3"])
@pytest.mark.parametrize(
    ("prefix", "named"),
    [
        ("_orig_mod.", "'_orig_mod.'"),
        ("module.", "'module.'"),
        ("base_model.model.", "'base_model.model.'"),
        (
            "module._orig_mod.base_model.model.",
            "'_orig_mod.' and 'module.' and 'base_model.model.'",
        ),
        ("model.", "'model.'"),
        ("policy.", "'policy.'"),
    ],
)
def test_wrapper_prefix_is_dropped_with_a_note(golden, family, prefix, named, tmp_path, out):
    plain = golden(family).hf
    source = renamed(plain, tmp_path / "hf", lambda name: prefix + name)
    assert f"without {named}," in run("convert", source, out, "--to", "hf").stderr
    assert_same(load_hf(out), load_hf(plain))
    assert validate(source, "--reference", plain, "--checks", "shapes,compare")["findings"] == []


def test_each_layer_wrapped_on_its_own(golden, tmp_path, out):
    def wrap(name):
        return name.replace(".mlp.", "._checkpoint_wrapped_module._orig_mod.mlp.")

    plain = golden("llama").hf
    run("convert", renamed(plain, tmp_path / "hf", wrap), out, "--to", "hf")
    assert_same(load_hf(out), load_hf(plain))


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma3-multimodal", "deepseek3"])
def test_plain_names_get_no_note(golden, family):
    assert run("validate", golden(family).hf, *SHAPES).stderr == ""


def test_wrapped_and_plain_copy_of_one_weight(golden, tmp_path, out):
    twin = {"module.model.norm.weight": np.zeros(32, np.float32)}
    refused(edited_hf(golden("llama").hf, tmp_path / "hf", twin), out, naming=["same weight"])


def test_foreign_names_are_not_blamed_on_tying_or_depth(golden, tmp_path, out):
    source = renamed(golden("llama").hf, tmp_path / "hf", lambda name: name.replace(".", "/"))
    assert "tie_word_embeddings" not in run("convert", source, out, status=2).stderr
    assert "wrong-setting" not in {e["code"] for e in validate(source, *SHAPES, status=1).errors}


@pytest.mark.parametrize("family", ["llama", "qwen3"])
@pytest.mark.parametrize("head", ["score.weight", "v_head.summary.weight"])
def test_classifier_is_named(golden, family, head, tmp_path, out):
    tensors = {"lm_head.weight": None, head: np.ones((1, 32), np.float32)}
    source = edited_hf(golden(family).hf, tmp_path / "hf", tensors)
    refused(source, out, naming=[f"classifier or reward model ({head})", "--to safetensors"])
    errors = validate(source, *SHAPES, status=1).errors
    assert all("classifier" in e["message"] and "again" not in e["fix"] for e in errors)
    run("convert", source, out, "--to", "safetensors")


def test_model_without_a_head_is_named(golden, tmp_path, out):
    def bare(name):
        return name.removeprefix("model.")

    headless = edited_hf(golden("llama").hf, tmp_path / "cut", {"lm_head.weight": None})
    refused(headless, out, naming=["tie_word_embeddings"])
    source = renamed(headless, tmp_path / "hf", bare)
    refused(source, out, naming=["without a head"])
    assert "without a head" in validate(source, *SHAPES, status=1).error["message"]
    tied = renamed(golden("qwen3").hf, tmp_path / "tied", bare)
    assert "without a language-model head" in run("convert", tied, out).stderr


def shard(folder, count, numbers=None):
    """Deals the folder's weights into shards, and returns where each went."""
    tensors = load_hf(folder)
    (folder / "model.safetensors").unlink()
    files = [f"model-{n:05}-of-{count:05}.safetensors" for n in numbers or range(1, count + 1)]
    places = {name: files[i % len(files)] for i, name in enumerate(tensors)}
    for file in files:
        held = {name: value for name, value in tensors.items() if places[name] == file}
        safetensors.numpy.save_file(held, folder / file)
    return places


def write_index(folder, places):
    (folder / INDEX).write_text(json.dumps({"weight_map": places}))


@pytest.fixture
def llama(golden, tmp_path):
    return edited_hf(golden("llama").hf, tmp_path / "hf")


STALE = {
    "other files": lambda places: dict.fromkeys(places, "model-00001-of-00001.safetensors"),
    "other places": lambda places: dict(zip(places, sorted(places.values()), strict=True)),
    "a tensor that is gone": lambda places: places | {"gone": min(places.values())},
}


@pytest.mark.parametrize("kind", STALE)
def test_complete_shards_beside_a_stale_index(golden, llama, kind, out):
    write_index(llama, STALE[kind](shard(llama, 3)))
    assert f"{INDEX} is stale" in run("convert", llama, out, "--to", "hf").stderr
    assert_same(load_hf(out), load_hf(golden("llama").hf))


@pytest.mark.parametrize("numbers", [[1, 2], [0, 1, 2]])
def test_complete_shards_without_an_index(golden, llama, numbers):
    shard(llama, 2, numbers)
    assert report_of("diff", llama, golden("llama").hf)["findings"] == []


def test_one_file_beats_an_index_with_a_note(llama):
    write_index(llama, {"model.norm.weight": "model-00001-of-00002.safetensors"})
    assert "may be stale" in run("inspect", llama).stderr


def test_incomplete_shards_are_refused(llama, out):
    places = shard(llama, 3, [1, 3])
    refused(llama, out, naming=[INDEX])
    write_index(llama, dict.fromkeys(places, "model-00001-of-00001.safetensors"))
    refused(llama, out, naming=["model-00001-of-00001.safetensors", "missing"])


def test_old_shards_beside_an_unfinished_download_are_not_taken(llama, out):
    places = shard(llama, 2)
    new = [f"model-0000{n}-of-00003.safetensors" for n in (1, 2, 3)]
    write_index(llama, {name: new[i % 3] for i, name in enumerate(places)})
    safetensors.numpy.save_file({"model.norm.weight": np.ones(32, np.float32)}, llama / new[0])
    refused(llama, out, naming=[new[1], "missing"])


def test_stale_index_does_not_hide_a_lost_weight(golden, tmp_path, out):
    source = edited_hf(golden("llama").hf, tmp_path / "hf", {"model.norm.weight": None})
    places = shard(source, 2)
    write_index(source, places | {"model.norm.weight": min(places.values())})
    refused(source, out, naming=["model.norm.weight"])


def write_tokenizer(folder, words, added=0):
    vocabulary = {f"w{i}": i for i in range(words)}
    tokens = [{"id": words + i, "content": f"<{i}>"} for i in range(added)]
    text = json.dumps({"added_tokens": tokens, "model": {"vocab": vocabulary}})
    (folder / "tokenizer.json").write_text(text)


@pytest.mark.parametrize(
    ("words", "added", "severities"),
    [(70, 10, []), (40, 0, []), (80, 2, ["warning"]), (82, 0, ["error"])],
)
def test_own_tokenizer_against_the_embedding(llama, words, added, severities, out):
    write_tokenizer(llama, words, added)
    for command in ([llama, out], [out, out.with_name("back")]):
        assert ("has 82 tokens" in run("convert", *command).stderr) == bool(severities)
    for checkpoint in (llama, out):
        findings = validate(checkpoint, *SHAPES, status=severities.count("error"))["findings"]
        assert [(f["code"], f["severity"]) for f in findings] == [
            ("vocab-size", severity) for severity in severities
        ]


def test_token_added_only_in_the_tokenizers_config(llama):
    write_tokenizer(llama, 80)
    config = {"added_tokens_decoder": {"80": {"content": "<pad>"}}}
    (llama / "tokenizer_config.json").write_text(json.dumps(config))
    (finding,) = validate(llama, *SHAPES)["findings"]
    assert "81 tokens" in finding["message"]


def test_unreadable_tokenizer_does_not_stop_the_shapes_check(llama):
    (llama / "tokenizer.json").write_text("{")
    assert [f["code"] for f in validate(llama, *SHAPES)["findings"]] == ["not-checked"]

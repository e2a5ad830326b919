"""What an export says when nothing records the settings, and where its hints lead."""

import re
import shutil

import numpy as np
import pytest
from cloud_support import attempt
from run_support import assert_computes_as_trained, warnings_of
from support import (
    as_words,
    assert_same,
    edited_hf,
    load_config,
    load_hf,
    printed_arguments,
    refused,
    report_of,
    run,
    validate,
)


@pytest.fixture
def moved(runs, tmp_path):
    """A trained tied Llama, without the settings that lay beside it."""
    return shutil.copytree(runs / "tied-llama/checkpoints/1", tmp_path / "moved")


def without_record(source, folder, *words):
    printed = printed_arguments(run("convert", source, folder, *words))
    shutil.rmtree(folder / "0/items/tensorferry")
    return printed.pop("load_parameters_path"), as_words(printed)


def test_export_names_what_it_assumed_until_all_is_stated(golden, out):
    llama = golden("llama")
    message = run("convert", llama / "scanned", out, *llama.words).stderr
    assumed = re.search(r"assumed from the preset llama3.1-8b: (.*?)\. If", message)[1]
    assert "rope_max_timescale=500000" in assumed and "normalization_layer_epsilon=" in assumed
    assert "assumed-settings" in warnings_of(validate(llama / "scanned", *llama.words))
    stated = [*llama.words, *assumed.split()]
    assert "assumed" not in run("convert", llama / "scanned", out, "--force", *stated).stderr
    assert validate(llama / "scanned", *stated)["findings"] == []


def test_rescan_does_not_turn_an_assumption_into_a_record(golden, out):
    llama = golden("llama")
    run("convert", llama / "scanned", out, "--to=maxtext", *llama.words, "rope_max_timescale=7")
    assumed = warnings_of(validate(out))["assumed-settings"]["settings"]
    assert "normalization_layer_epsilon" in assumed and "rope_max_timescale" not in assumed


def test_settings_taken_from_the_reference_are_assumed_too(golden):
    llama = golden("llama")
    report = validate(llama / "scanned", "--reference", llama.hf, "--tokens=1,2")
    assert "compared with" in warnings_of(report)["assumed-settings"]["message"]


def test_hf_base_does_not_say_how_it_was_imported(runs, moved):
    base = ["--base", runs / "inputs/tsmol"]
    assumed = warnings_of(validate(moved, *base))["assumed-settings"]["settings"]
    assert assumed == ["rope_type", "normalize_embedding_logits"]
    stated = ["--model=llama2-7b", "normalize_embedding_logits=false"]
    assert validate(moved, *base, *stated)["findings"] == []


def test_rollout_says_what_it_assumed(golden, runs, out):
    words = [out, "--target=hf", "--dry-run"]
    llama = golden("llama")
    assert "assumed" in run("rollout", llama / "scanned", *words, *llama.words).stderr
    assert "assumed" not in run("rollout", runs / "restarted", *words).stderr


def test_hint_for_a_tied_head_leads_to_the_trained_model(runs, moved, out, tmp_path):
    words = ["--model=llama2-7b", "rope_max_timescale=100000"]
    hint = re.search(r"It would fit with (.*?),", attempt("convert", moved, out, *words).stderr)[1]
    run("convert", moved, out, *words, *hint.split())
    assert_computes_as_trained(out, runs / "tied-llama", tmp_path)
    findings = validate(moved, *words, "--checks=shapes", status=1).errors
    (fix,) = [f["fix"] for f in findings if f["setting"] == "logits_via_embedding"]
    assert f"Set {hint}," in fix


def test_arithmetic_on_weights_is_announced(golden, moved, out):
    words = ["--model=llama2-7b", "logits_via_embedding=true"]
    message = run("convert", moved, out, *words).stderr
    assert re.search(r"warning: model.norm.weight is divided by 5.65685.*normalize_emb", message)
    assert "q_proj multiplied by 2.82843" in message
    assert "assumed-settings" in warnings_of(report_of("diff", out, moved, *words))
    gemma = golden("gemma2")
    message = run("convert", gemma / "scanned", out, "--force", *gemma.words).stderr
    assert "model.embed_tokens.weight divided by 4.89898" in message and "less 1" in message
    qwen = golden("qwen3")
    assert "constants" not in run("convert", qwen / "scanned", out, "--force", *qwen.words).stderr


@pytest.mark.parametrize("how", ["argument", "--tokenizer", "--base"])
def test_context_length_survives_without_a_record(golden, how, out, tmp_path):
    original = edited_hf(golden("llama").hf, tmp_path / "hf", max_position_embeddings=16384)
    (original / "tokenizer_config.json").write_text("{}")
    tree, words = without_record(original, tmp_path / "mt")
    assert "nothing records the context length" in run("convert", tree, out, *words).stderr
    words += ["max_position_embeddings=16384"] if how == "argument" else [how, original]
    assert "context length" not in run("convert", tree, out, "--force", *words).stderr
    assert load_config(out)["max_position_embeddings"] == 16384


def test_vocabulary_padding_can_be_cut(golden, out, tmp_path):
    original = golden("llama").hf
    tree, _ = without_record(original, tmp_path / "mt", "vocab_size=128")
    run("convert", tree, out, "--model=llama3.1-8b")
    fix = validate(out, "--reference", original, "--checks=shapes", status=1).error["fix"]
    hint = re.search(r"vocab_size=\d+", fix)[0]
    for words in (["--model=llama3.1-8b", hint], ["--base", original]):
        assert "leaving out 48 rows" in run("convert", tree, out, "--force", *words).stderr
        assert_same(load_hf(out), load_hf(original), atol=1e-6)
        validate(out, "--reference", tree, *words, "--tokens=1,2")
    refused(tree, tmp_path / "x", "--base", original, "vocab_size=64", naming=["cut off tokens"])


def test_rows_of_added_tokens_are_not_taken_for_padding(golden, out, tmp_path):
    original = golden("llama").hf
    tree, _ = without_record(original, tmp_path / "mt", "vocab_size=128")
    (tmp_path / "larger").mkdir()
    (tmp_path / "larger/vocab.json").write_text('{"a": 0, "<new>": 89}')
    larger = ["--tokenizer", tmp_path / "larger"]
    run("convert", tree, out, "--base", original, *larger)
    assert np.shape(load_hf(out)["lm_head.weight"]) == (90, 32)
    words = ["--model=llama3.1-8b", "vocab_size=80"]
    refused(tree, tmp_path / "x", *words, *larger, naming=["vocab_size=80", "90"])

"""Perplexity is held to the logits that transformers and the trainers recorded."""

import json

import numpy as np
import pytest
import safetensors.numpy
import tensorferry
from chat_cases import NAMES, write_case
from support import (
    DENSE,
    IS_SANITIZED,
    copy_of,
    edited_hf,
    ids,
    load_hf,
    logits,
    peak_mib,
    random_llama,
    recorded,
    run,
    validate,
)

TEXT = "A café.\nIt has 2 lines.\n"
TEXT_IDS = [NAMES.index(name) for name in ["<s>", *TEXT]]


def perplexity(path, *words):
    return json.loads(run("perplexity", path, *words, "--json").stdout)


def losses_of(logits, tokens):
    rows = logits.reshape(len(tokens), -1)[:-1].astype(np.float64)
    return np.logaddexp.reduce(rows, axis=1) - rows[np.arange(len(rows)), tokens[1:]]


def assert_has_loss(result, losses, tolerance=1e-4):
    assert result["loss"] == pytest.approx(losses.mean(), abs=tolerance)
    assert result["perplexity"] == pytest.approx(np.exp(losses.mean()), rel=2 * tolerance)


@pytest.mark.parametrize("family", [*DENSE, "qwen3-moe", "deepseek3", "gpt-oss", "qwen3-next"])
def test_both_formats_have_the_loss_of_transformers(golden, family):
    model = golden(family)
    answer = recorded(model)
    tokens = answer["input_ids"].ravel()
    losses = losses_of(answer["hf_logits"], tokens)
    assert_has_loss(perplexity(model.hf, "--tokens", ids(tokens)), losses)
    # MaxText rounds Gemma's embedding scale.
    tolerance = 0.05 if family.startswith("gemma") else 1e-4
    found = perplexity(model / "scanned", "--tokens", ids(tokens), *model.words)
    assert_has_loss(found, losses, tolerance)


@pytest.mark.filterwarnings("ignore::tensorferry.TensorferryWarning")
@pytest.mark.parametrize("name", ["sft", "lora"])
def test_a_run_has_the_loss_of_its_trainer(runs, name):
    answer = recorded(runs / name)
    tokens = answer["input_ids"].ravel()
    result = tensorferry.perplexity(runs / name, tokens, base=runs / "inputs/q3-mt")
    assert_has_loss(result, losses_of(answer["logits"], tokens), tolerance=0.01)
    assert float(result) == result.perplexity


def test_padding_of_the_vocabulary_gets_no_probability(golden, out):
    model = golden("qwen3").hf
    run("convert", model, out, "vocab_size=256")
    tokens = ("--tokens", "1,2,3,4")
    assert perplexity(out, *tokens)["loss"] == pytest.approx(perplexity(model, *tokens)["loss"])
    assert (
        "token id 200 is out of range" in run("perplexity", out, "--tokens=1,200", status=2).stderr
    )


def test_past_the_context_length_each_token_is_still_predicted_once(golden, tmp_path):
    model = edited_hf(golden("qwen3").hf, tmp_path / "short", max_position_embeddings=8)
    tokens = np.arange(3, 20)
    windows = [tokens[:8], tokens[7:15], tokens[14:]]
    losses = [losses_of(logits(model, w, tmp_path / "l.safetensors"), w) for w in windows]
    done = run("perplexity", model, "--tokens", ids(tokens), "--json")
    result = json.loads(done.stdout)
    assert_has_loss(result, np.concatenate(losses))
    assert (result["tokens"], result["context"], result["windows"]) == (17, 8, 3)
    assert "longer than the context length" in done.stderr
    assert perplexity(golden("qwen3").hf, "--tokens", ids(tokens), "--context", 8) == result
    assert perplexity(model, "--tokens", ids(tokens), "--context", 99)["windows"] == 1


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    sizes = {"embed": 16, "heads": 2, "kv_heads": 1, "head": 8, "mlp": 2048, "layers": 1}
    folder = tmp_path_factory.mktemp("wide") / "hf"
    return random_llama(folder, **sizes, vocab=40_000, max_position_embeddings=8192)


def test_many_tokens_and_ids_are_taken_in_parts(wide, tmp_path):
    tokens = np.random.default_rng(0).integers(40_000, size=600)
    losses = losses_of(logits(wide, tokens, tmp_path / "logits.safetensors"), tokens)
    assert_has_loss(perplexity(wide, "--tokens", ids(tokens)), losses)


def test_a_window_that_outgrows_the_memory_is_shortened_aloud(wide):
    words = ["perplexity", wide, "--tokens", ids(range(6000)), "--memory", "64MiB"]
    done = run(*words)
    assert "do not fit in --memory" in done.stderr and "windows of up to 2,048" in done.stdout
    assert IS_SANITIZED or peak_mib(*words) < 64 + 64  # All the logits would take 915 MiB.
    assert "needs --memory" in run(*words, "--context", 6000, status=2).stderr


@pytest.fixture
def model(golden, tmp_path):
    return write_case(copy_of(golden("qwen3").hf, tmp_path / "model"), {})


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    return tmp_path / "text.txt"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_text_however_it_was_saved(model, text, encoding, newline):
    text.write_text(TEXT, encoding, newline=newline)
    assert perplexity(model, "--text", text) == perplexity(model, "--tokens", ids(TEXT_IDS))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is too short: it has 1 token"),
        (TEXT.encode("cp1252"), "Save it as UTF-8"),
        (b"a\0b\0", "Save it as UTF-8"),
        (b"a" * (2**23 + 1), "larger than 8 MiB"),
    ],
    ids=["empty", "cp1252", "binary", "huge"],
)
def test_a_text_that_cannot_be_used(model, text, content, cause):
    text.write_bytes(content)
    for command in ("perplexity", "validate"):
        done = run(command, model, "--text", text, status=2)
        assert cause in done.stderr and str(text) in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--tokens", "5"], "--tokens is too short"),
        ([], "give either --text"),
        (["--tokens", "1,2", "--text", "a.txt"], "give either --text"),
        (["--text", "Some words."], "--text takes a file"),
        (["--tokens", "1,2", "--context", "1"], "--context must be 2 or more"),
    ],
)
def test_bad_usage(model, words, cause):
    assert cause in run("perplexity", model, *words, status=2).stderr


def test_a_text_needs_a_tokenizer(golden, model, text):
    bare = golden("qwen3").hf
    for command in ("perplexity", "validate"):
        assert "Pass --tokenizer" in run(command, bare, "--text", text, status=2).stderr
        run(command, bare, "--text", text, "--tokenizer", model)


def with_final_norm(model, folder, factor):
    tensors = load_hf(model)
    tensors["model.norm.weight"] = tensors["model.norm.weight"] * np.float32(factor)
    safetensors.numpy.save_file(tensors, copy_of(model, folder) / "model.safetensors")
    return folder


def test_logits_that_are_not_finite_have_no_perplexity(model, text, out):
    broken = with_final_norm(model, out, np.nan)
    assert "NaN or infinite" in run("perplexity", broken, "--text", text, status=2).stderr
    report = validate(broken, "--text", text, "--checks", "shapes", status=1)
    assert (report.error["check"], report.error["code"]) == ("perplexity", "non-finite")


def test_validate_reports_both_sides_and_the_base(runs, model, text, out):
    base = runs / "inputs/q3-mt"
    run("convert", runs / "lora", out, "--to", "hf", "--base", model)
    words = ["--text", text, "--base", base, "--tokenizer", model, "--checks", "shapes"]
    check = validate(out, "--reference", runs / "lora", *words).check("perplexity")
    merged, untrained = (perplexity(path, "--tokens", ids(TEXT_IDS)) for path in (out, base))
    assert abs(merged["loss"] - untrained["loss"]) > 0.001
    assert check["perplexity"] == pytest.approx(merged["perplexity"])
    assert check["reference_perplexity"] == pytest.approx(merged["perplexity"], rel=1e-4)
    assert check["base_perplexity"] == pytest.approx(untrained["perplexity"])
    assert "the reference's" in check["summary"] and "the base's" in check["summary"]


def test_a_base_that_lacks_added_tokens_is_left_out_aloud(model, text, out):
    name = "model.embed_tokens.weight"
    base = edited_hf(model, out, {name: load_hf(model)[name][:40]}, vocab_size=40)
    report = validate(model, "--base", base, "--text", text)
    assert "base_perplexity" not in report.check("perplexity")
    assert "tokens that it lacks" in report["findings"][0]["message"]


def test_a_worse_model_fails_against_its_reference_and_is_warned_of_against_its_base(
    model, text, out
):
    broken = with_final_norm(model, out, 3)
    report = validate(broken, "--reference", model, "--text", text, "--checks", "shapes", status=1)
    assert report.error["code"] == "perplexity-differs"
    report = tensorferry.validate(broken, base=model, text=text)
    assert report and [finding.code for finding in report.findings] == ["worse-than-base"]
    assert not tensorferry.validate(model, base=broken, text=text).findings

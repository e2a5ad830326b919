"""Transformers judges perplexity, chats, and what a real trainer changed."""

import json
import subprocess

import numpy as np
import pytest
from interop_support import PROGRAM, ROOT, Peer, convert, import_model
from tiny_models import MODELS, TOKENS
from training import chats, training_job, write_tokenizer

from tests.support.chat_cases import CASES, PROMPT, write_case

TEXT = """\
The ferry leaves the harbour at seven in the morning, and reaches the island two hours later. In
winter it carries mostly post, milk and building materials, and in summer it is full of visitors.
The captain has made the crossing more than ten thousand times. She says that no two days are the
same, because the wind, the tide and the light are always changing.

On the island there is one school, one shop and a small café beside the church. Most people who live
there keep sheep or work on the boats. When the weather is bad the ferry stays in port, and the
children who go to school on the mainland get a holiday. Nobody seems to mind very much.
"""
QUESTION = "What is the capital of France?"


def ask(*words, status=0):
    done = subprocess.run([PROGRAM, *map(str, words), "--json"], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    (folder / "text.txt").write_text(TEXT, newline="\r\n")
    return folder


@pytest.fixture(scope="module")
def judge(folder):
    return Peer("maxtext", "run_text.py", folder)


@pytest.fixture(scope="module")
def losses(judge, originals):
    return judge.run_each(
        MODELS, lambda name: {"action": "loss", "path": originals / name, "tokens": TOKENS}
    )


@pytest.mark.parametrize("name", MODELS)
def test_every_family_has_the_loss_of_transformers(name, originals, losses):
    found = ask("perplexity", originals / name, "--tokens", ",".join(map(str, TOKENS)))
    assert found["perplexity"] == pytest.approx(np.exp(losses[name]["loss"]), rel=1e-4)


def test_the_stored_chat_ids_are_those_of_transformers(judge, folder):
    def prepare(name):
        path = write_case(folder / name, CASES[name])
        return {"action": "chat_ids", "path": path, "prompt": PROMPT}

    results = judge.run_each(CASES, prepare)
    stored = json.loads((ROOT / "tests/data/chat-ids.json").read_text())
    assert {name: results[name]["ids"].tolist() for name in CASES} == stored


@pytest.fixture(scope="module")
def smol(folder, judge, smollm2):
    """Imports SmolLM2, and exports it with a tenth of its RoPE base. Gives transformers' view."""
    import_model(smollm2, folder / "maxtext")
    convert(folder / "maxtext", folder / "broken", "rope_max_timescale=10000")
    text = {"action": "text_loss", "file": folder / "text.txt"}
    return judge.run(
        {"original": text | {"path": smollm2}, "broken": text | {"path": folder / "broken"}}
    )


def test_a_real_text_has_the_loss_of_transformers_in_both_formats(folder, smollm2, smol):
    for path in (smollm2, folder / "maxtext"):
        found = ask("perplexity", path, "--text", folder / "text.txt", "--memory", "64MiB")
        assert found["tokens"] == smol["original"]["tokens"]
        assert found["loss"] == pytest.approx(smol["original"]["loss"], abs=1e-4)


def test_a_real_chat_is_that_of_transformers(folder, smollm2, smol, transformers5):
    job = {"action": "chat", "path": smollm2, "prompt": QUESTION}
    expected = transformers5.run({"chat": job})["chat"]["tokens"].tolist()
    found = ask("generate", folder / "maxtext", "--chat", "--prompt", QUESTION, "--max-tokens", 40)
    assert found["prompt"] + found["tokens"] == expected and "Paris" in found["text"]


def test_perplexity_exposes_an_export_that_still_says_paris(folder, smollm2, smol):
    broken = folder / "broken"
    assert "Paris" in ask("generate", broken, "--chat", "--prompt", QUESTION)["text"]
    words = ["--reference", smollm2, "--text", folder / "text.txt", "--checks", "shapes"]
    report = ask("validate", broken, *words, status=1)
    assert [finding["code"] for finding in report["findings"]] == ["perplexity-differs"]
    check = report["checks"][-1]
    assert check["loss"] == pytest.approx(smol["broken"]["loss"], abs=1e-4)
    assert check["reference_loss"] == pytest.approx(smol["original"]["loss"], abs=1e-4)


@pytest.fixture(scope="module")
def fine_tune(folder, transformers5, trainers):
    """A run of real `train_sft` with two steps, its base, and the trained model's logits."""
    base, run = folder / "base", folder / "run"
    transformers5.run({"make": {"action": "make", "path": base, "config": MODELS["qwen3"]}})["make"]
    write_tokenizer(base)
    words = [*import_model(base, folder / "base-maxtext"), *chats(run, base), "checkpoint_period=1"]
    logits = trainers.run({"sft": training_job("sft", run, words)})["sft"]["logits"]
    return run / "checkpoints", base, logits


def test_the_changes_of_a_real_run_are_those_that_torch_finds(folder, fine_tune, judge):
    run, base, _ = fine_tune
    convert(run, folder / "tuned")
    job = {"action": "changes", "after": folder / "tuned", "before": base}
    expected = judge.run({"changes": job})["changes"]
    exported = ask("diff", folder / "tuned", base, "--changes")["changes"]
    assert min(expected.values()) > 0
    assert {row["tensor"]: row["relative_change"] for row in exported} == pytest.approx(expected)
    wanted = {(row["kind"], row["layer"]): expected[row["tensor"]] for row in exported}
    rows = ask("diff", run, base, "--changes")["changes"]
    assert {(r["kind"], r["layer"]): r["relative_change"] for r in rows} == pytest.approx(wanted)
    assert "diff --changes" in ask("diff", run / "2", run / "1", status=1)["checks"][0]["summary"]


def test_a_real_run_has_the_loss_of_its_trainer(folder, fine_tune):
    run, base, logits = fine_tune
    rows = logits[:-1].astype(np.float64)
    loss = np.mean(np.logaddexp.reduce(rows, axis=1) - rows[np.arange(len(rows)), TOKENS[1:]])
    found = ask("perplexity", run, "--tokens", ",".join(map(str, TOKENS)))
    assert found["loss"] == pytest.approx(loss, abs=1e-4)
    (folder / "sums.txt").write_text("It is 4.It is 5.It is 6.")
    check = ask("validate", run, "--base", "run", "--text", folder / "sums.txt")["checks"][-1]
    assert check["base_loss"] == ask("perplexity", base, "--text", folder / "sums.txt")["loss"]
    assert check["perplexity"] < check["base_perplexity"]

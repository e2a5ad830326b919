"""SmolLM2 straight from the Hub, judged by the copy that huggingface_hub downloads."""

import subprocess
from pathlib import Path

from interop_support import PROGRAM, convert

MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"


def assert_equal(first, second):
    done = subprocess.run([PROGRAM, "diff", first, second], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_streams_to_maxtext_and_back_with_its_tokenizer(smollm2, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    convert(MODEL, tmp_path / "maxtext")
    assert not (tmp_path / "cache").exists()
    assert_equal(tmp_path / "maxtext", smollm2)
    convert(tmp_path / "maxtext", tmp_path / "hf")
    assert (tmp_path / "hf/tokenizer.json").read_bytes() == Path(
        smollm2, "tokenizer.json"
    ).read_bytes()


def test_offline_reads_the_cache_of_huggingface_hub(smollm2, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert_equal(MODEL, smollm2)

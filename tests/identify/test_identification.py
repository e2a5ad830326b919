"""One table of what each command takes a checkpoint for, given what is known of it."""

import json
import shutil
import subprocess

import pytest
from support import PROGRAM, edited_hf, full_size, load_config, run

LLAMA = "--model llama3.1-8b"
SIZES = (
    "base_emb_dim=32 base_mlp_dim=40 base_num_decoder_layers=3 base_num_kv_heads=2 "
    "base_num_query_heads=4 head_dim=8 vocab_size=80"
)
ROPE = "rope_max_timescale=777"
WRONG_SETTING, WRONG_MODEL = ["wrong-setting"], ["wrong-model"]

# The source and the arguments; then the export's rope_theta, or None if it is refused; whether
# rollout and logits accept it; and the errors of validate.
TABLE = [
    ("imported", "", 1234, True, []),
    ("imported", ROPE, 777, True, []),
    ("imported", f"{LLAMA} {SIZES}", 1234, True, []),
    ("imported", LLAMA, 1234, True, []),
    ("imported", "--model llama3-8b", 1234, True, WRONG_SETTING),
    ("imported", "--model qwen3-8b", None, False, WRONG_SETTING),
    ("imported", "base_mlp_dim=48", None, False, WRONG_SETTING),
    ("bare", "", None, False, []),
    ("bare", LLAMA, 5e5, True, WRONG_SETTING),
    ("bare", f"{LLAMA} {SIZES}", 5e5, True, []),
    ("bare", f"{LLAMA} {SIZES} {ROPE}", 777, True, []),
    ("bare", f"--model llama2-7b {SIZES}", 1e4, True, []),
    ("bare", f"{LLAMA} {SIZES} base_mlp_dim=48", None, False, WRONG_SETTING),
    ("bare", f"{LLAMA} {SIZES} scan_layers=false", 5e5, True, WRONG_SETTING),
    ("bare", f"decoder_block=llama2 {SIZES}", 1e4, True, []),
]

# The preset whose shapes it has and the arguments; then the model that an export takes it for,
# and the errors of validate.
FULL_SIZE = [
    ("qwen3-8b", "", "qwen3-8b", []),
    ("qwen3-14b", "--model qwen3-8b", None, WRONG_MODEL),
    ("llama3.1-8b", "", None, []),
    ("llama3.1-8b", "--model llama3-8b", "llama3-8b", []),
]


@pytest.fixture(scope="module")
def sources(golden, tmp_path_factory):
    folder = tmp_path_factory.mktemp("identification")
    llama = golden("llama")
    rope = load_config(llama.hf)["rope_parameters"] | {"rope_theta": 1234}
    run("convert", edited_hf(llama.hf, folder / "hf", rope_parameters=rope), folder / "imported")
    shutil.copytree(llama / "scanned", folder / "bare")
    return folder


def attempt(*words):
    done = subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True)
    assert done.returncode in (0, 1, 2), done.stderr
    return done


def errors_of(*words):
    findings = json.loads(attempt("validate", *words, "--checks=shapes", "--json").stdout)[
        "findings"
    ]
    return sorted({finding["code"] for finding in findings if finding["severity"] == "error"})


@pytest.mark.parametrize(("source", "words", "theta", "is_accepted", "errors"), TABLE)
def test_precedence(sources, out, source, words, theta, is_accepted, errors):
    path, words = sources / source, words.split()
    attempt("convert", path, out, *words)
    assert (load_config(out)["rope_theta"] if out.exists() else None) == theta
    assert errors_of(path, *words) == errors
    rollout = attempt("rollout", path, out / "r", "--target=hf", "--dry-run", *words)
    logits = attempt("logits", path, "--tokens=1,2", "--output", out.parent / "logits", *words)
    assert [rollout.returncode == 0, logits.returncode == 0] == [is_accepted] * 2


@pytest.mark.parametrize(("preset", "words", "taken", "errors"), FULL_SIZE)
def test_presets_by_their_shapes(blueprints, tmp_path, out, preset, words, taken, errors):
    file = full_size(blueprints, preset, tmp_path / "model")
    done = attempt("convert", file, out, "--dry-run", *words.split())
    assert f"MaxText, {taken}," in done.stdout if taken else done.returncode == 2
    assert errors_of(file, *words.split()) == errors

import json
import os
import pty
import shlex
import subprocess
from pathlib import Path

import pytest
from support import (
    BF16,
    PROGRAM,
    as_words,
    assert_same,
    load_config,
    load_hf,
    printed_arguments,
    refused,
    restore,
    run,
)

TOKEN = "hf_abcdefghijklmnopqrstuvwxyz01234567"
COMMON = [f"hf_access_token={TOKEN}", "hardware=cpu", "skip_jax_distributed_system=True"]


def assert_token_is_nowhere(done, folder):
    assert TOKEN not in done.stdout + done.stderr
    assert not any(TOKEN.encode() in p.read_bytes() for p in folder.rglob("*") if p.is_file())


def test_to_huggingface_takes_maxtexts_command_line(golden, out):
    qwen = golden("qwen3")
    out.mkdir()
    done = run(
        "to_huggingface",
        "src/MaxText/configs/base.yml",
        "model_name=qwen3-4b",
        f"load_parameters_path={qwen / 'scanned'}",
        "scan_layers=true",
        f"base_output_directory={out}/",
        "weight_dtype=bfloat16",
        "--override_model_architecture=True",
        "use_multimodal=false",
        *COMMON,
        *as_words(qwen.overrides),
    )
    assert_same(load_hf(out), {k: v.astype(BF16) for k, v in load_hf(qwen.hf).items()})
    assert load_config(out)["dtype"] == "bfloat16"
    assert_token_is_nowhere(done, out)


@pytest.mark.parametrize(
    "spelling", ["--hf_model_path={}", "--hf_model_path {}", "hf_model_path={}"]
)
def test_to_maxtext_takes_maxtexts_command_line(golden, spelling, out):
    qwen = golden("qwen3")
    (out / "logs").mkdir(parents=True)
    words = [
        "to_maxtext",
        "model_name=qwen3-0.6b",
        f"base_output_directory={out}",
        "--lazy_load_tensors=False",
        "scan_layers=False",
        "--simulated_cpu_devices_count",
        "1",
        "--save_dtype=bfloat16",
        *spelling.format(qwen.hf).split(),
        *COMMON,
    ]
    done = run(*words)
    expected = {k: v.astype(BF16) for k, v in restore(qwen / "unscanned").items()}
    assert_same(restore(out / "0/items"), expected)
    assert_token_is_nowhere(done, out)
    assert "--force" in run(*words, status=2).stderr
    run(*words, "--force")
    assert (out / "logs").is_dir()


def test_to_maxtext_needs_a_model_if_the_preset_has_none_on_the_hub(out):
    done = run("to_maxtext", "model_name=llama2-13b", f"base_output_directory={out}", status=2)
    assert "--hf_model_path" in done.stderr


@pytest.mark.parametrize(
    "words",
    [
        [f"--hf_access_token={TOKEN}"],
        [f"hf_acess_token={TOKEN}"],
        ["hf_access_token", TOKEN],
        [TOKEN],
        [f"hf_access_token:{TOKEN}"],
        [f"model_name=qwen3-4b hf_access_token={TOKEN}"],
    ],
)
def test_mistyped_token_is_not_echoed(words, tmp_path):
    assert_token_is_nowhere(run("to_huggingface", *words, status=2), tmp_path)


def test_settings_come_from_a_yml_and_its_base(golden, tmp_path, out):
    (tmp_path / "first.yml").write_text("base_config: base.yml\nmodel_name: llama2-7b\n")
    (tmp_path / "run.yml").write_text(
        "base_config: first.yml\nrope_max_timescale: 20_000\n"
        f"load_parameters_path: '{golden('mistral') / 'scanned'}'\n"
    )
    run("to_huggingface", tmp_path / "run.yml", f"base_output_directory={out}")
    assert load_config(out)["rope_theta"] == 20000


def test_printed_arguments_survive_a_shell(golden, tmp_path):
    out = tmp_path / "it's $HOME; ok"
    done = run("convert", golden("qwen3").hf, out)
    assert printed_arguments(done)["load_parameters_path"] == f"{out}/0/items"
    assert shlex.split(done.stdout.splitlines()[-1])[0].startswith("model_name=qwen3")


def test_dry_run_writes_nothing(golden, tmp_path, out):
    text = run("convert", golden("llama").hf, out, "--dry-run").stdout
    assert "params.params.decoder.layers.mlp.wo.kernel" in text
    assert "102 KiB of output" in text
    assert "memory" in text
    assert list(tmp_path.iterdir()) == []


def test_progress_appears_only_on_a_terminal(golden, tmp_path):
    assert run("convert", golden("llama").hf, tmp_path / "piped").stderr.count("%") == 0
    ours, theirs = pty.openpty()
    words = [PROGRAM, "convert", golden("llama").hf, tmp_path / "terminal"]
    subprocess.run(words, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    drawn = os.read(ours, 65536).decode()
    assert all(part in drawn for part in ("%", "/s", "left"))


@pytest.mark.parametrize(
    ("words", "naming"),
    [
        (["--memory", "lots"], ["--memory", "lots"]),
        (["--memory", "512"], ["--memory", "unit"]),
        (["--threads", "0"], ["--threads"]),
        (["--dtype", "int8"], ["--dtype", "bfloat16"]),
        (["--to", "gguf"], ["--to", "gguf"]),
        (["--model", "qwen3-0.5b"], ["qwen3-0.6b?"]),
        (["--to", "hf", "--compress"], ["--compress"]),
        (["--fast"], ["--fast"]),
    ],
)
def test_bad_option(golden, words, naming, out):
    refused(golden("qwen3").hf, out, *words, naming=naming)


def test_inspect_folds_layers(golden):
    text = run("inspect", golden("gemma3") / "unscanned").stdout
    assert "Linen, unscanned" in text
    assert "Gemma 3" in text
    assert "layers_{0..13}.mlp.wi_0.kernel" in text
    assert len(text.splitlines()) < 30


def test_inspect_shows_the_weights_first(runs):
    text = run("inspect", runs / "pretrain").stdout
    assert text.index("\nparams.params.") < text.index("\nsetting ") < text.index("\nopt_state.")


@pytest.mark.parametrize("side", ["hf", "maxtext"])
def test_inspect_counts_no_scales(side, out):
    model = Path(__file__).parents[2] / "examples/tiny-qwen3"
    run("convert", model, out, "--quantize=fp8", "--to", side)
    counts = [json.loads(run("inspect", x, "--json").stdout)["parameters"] for x in (model, out)]
    assert counts[0] == counts[1]
    assert "\nquantised " in run("inspect", out).stdout


@pytest.mark.parametrize("step", ["7", "7/items"])
def test_a_missing_step_names_those_that_the_run_has(runs, step):
    steps = runs / "pretrain/checkpoints"
    assert "no finished step 7. Choose one of these: 0, 1." in (
        run("inspect", steps / step, status=2).stderr
    )


def test_notes_are_few_and_said_once(runs):
    assert "passing over" not in run("inspect", runs / "sft").stderr
    steps = runs / "pretrain/checkpoints"
    notes = run("diff", steps / "1", steps / "0", "--changes").stderr.splitlines()
    assert notes and len(set(notes)) == len(notes)


def test_a_dry_run_does_not_claim_an_output(golden, out):
    assert "MaxText would load it" in run("convert", golden("qwen3").hf, out, "--dry-run").stdout


def test_help_groups_every_option_and_says_what_is_left_out():
    assert "Optimizer state is left out" in run("convert", "--help").stdout
    for command in (
        "convert",
        "validate",
        "diff",
        "rollout",
        "generate",
        "perplexity",
        "config",
        "to_maxtext",
        "to_huggingface",
    ):
        ungrouped = run(command, "--help").stdout.split("Options:\n")[1].split("\n\n")[0]
        assert len(ungrouped.splitlines()) == 1, ungrouped


@pytest.mark.parametrize(
    ("source", "layout"),
    [
        ("hf", "Hugging Face"),
        ("scanned", "Linen"),
        ("nnx-sft", "NNX-SFT"),
        ("nnx-rl", "NNX-RL"),
        ("train-state", "train state"),
    ],
)
def test_inspect_counts_weights_alone(golden, source, layout):
    found = json.loads(run("inspect", golden("qwen3") / source, "--json").stdout)
    assert (found["layout"], found["family"]) == (layout, "Qwen3")
    assert found["parameters"] == sum(t.size for t in load_hf(golden("qwen3").hf).values())


def test_inspect_reads_no_data(golden, tmp_path):
    run("convert", golden("qwen3").hf, tmp_path / "orbax")
    (tmp_path / "orbax/0/items/d/data-00000").unlink()
    found = json.loads(run("inspect", tmp_path / "orbax", "--json").stdout)
    assert found["step"] == 0
    assert found["tensors"]["params.params.token_embedder.embedding"]["shape"] == [96, 32]

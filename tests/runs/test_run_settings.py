"""Finding and reading the settings that a run saved, also where they are damaged or another's."""

import os
import shutil

import pytest
from run_support import (
    change_settings,
    change_step_metadata,
    copy_of_run,
    record,
    records_of,
    settings_file,
    warnings_of,
)
from support import load_config, refused, run, validate

TOKEN = "hf_" + "s3cret" * 6


def exported_theta(source, out, *words):
    done = run("convert", source, out, "--force", *words)
    return load_config(out)["rope_theta"], done.stderr


@pytest.fixture
def restarted(runs, tmp_path):
    return copy_of_run(runs, "restarted", tmp_path / "run")


@pytest.fixture
def llama(runs, tmp_path):
    return copy_of_run(runs, "tied-llama", tmp_path / "run")


@pytest.mark.parametrize("has_times", [True, False])
def test_each_step_gets_the_settings_that_it_was_saved_under(restarted, has_times, out):
    for step in [] if has_times else (restarted / "checkpoints").iterdir():
        change_step_metadata(step, init_timestamp_nsecs=None, commit_timestamp_nsecs=None)
    for step, theta in ((1, 3000), (3, 70000)):
        found, message = exported_theta(restarted, out, f"--step={step}")
        assert (found, "assumed" in message) == (theta, False)


def test_settings_of_another_start_are_used_only_as_an_assumption(restarted, out):
    first, second = sorted(restarted.glob("tensorboard/*/events*"))
    whole = second.read_bytes()
    for kept in (len(whole) // 2, 0):
        second.write_bytes(whole[:kept])
        assert "cannot be read" in warnings_of(validate(restarted))["assumed-settings"]["message"]
    second.write_bytes(whole)
    first.unlink()
    assert "begun after this step" in exported_theta(restarted, out, "--step=1")[1]
    assert "assumed-settings" not in warnings_of(validate(restarted))


DAMAGE = {
    "empty": lambda data: b"",
    "foreign": lambda data: b"<html>Not found</html>" * 100,
    "cut in a length": lambda data: data[:5],
    "cut in the settings": lambda data: data[: data.index(b"rope_max_timescale/") + 40],
    "cut before the last setting": lambda data: data[: data.index(b"\x11lora/text_summary")],
    "a changed digit": lambda data: data.replace(b"B\x06100000J", b"B\x06700000J"),
    "no message": lambda data: record(b"\x2a\xff\xff\xff\xff\x0f") + data,
    "a vast record": lambda data: record(b"x" * 2**24) + data,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_unusable_event_file_is_passed_over(llama, damage, out):
    file = settings_file(llama)
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    refused(llama, out, naming=[f"passing over {file.name}", "--model"])
    refused(llama, out, "--run-config", file, naming=[str(file), "holds no settings"])


def test_base_does_not_vouch_for_a_run_whose_log_is_lost(llama, runs):
    base = ["--base", runs / "inputs/tsmol-mt"]
    os.truncate(settings_file(llama), 5000)
    assert "cannot be read" in warnings_of(validate(llama, *base))["assumed-settings"]["message"]
    shutil.rmtree(llama / "tensorboard")
    assert validate(llama, *base)["findings"] == []


def test_setting_that_transformers_lacks_is_refused(llama, out):
    change_settings(settings_file(llama), moba=True)
    refused(llama, out, naming=["moba=true"])


def test_only_the_head_is_read(llama, out):
    # Reading this much would take an hour.
    os.truncate(settings_file(llama), 2**42)
    run("convert", llama, out, timeout=60)
    assert load_config(out)["rope_theta"] == 1e5


def test_settings_that_are_missing_are_assumed_aloud(llama, out):
    file = settings_file(llama)
    kept = [event for event in records_of(file) if b"\x1frope_max_timescale/" not in event]
    file.write_bytes(b"".join(map(record, kept)))
    assumed = warnings_of(validate(llama))["assumed-settings"]
    assert assumed["settings"] == ["rope_max_timescale"]


@pytest.mark.parametrize(
    ("other", "naming"),
    [
        ({"base_emb_dim": 64}, "base_emb_dim is 64 there but 32"),
        ({"logits_via_embedding": False}, "logits_via_embedding is false there"),
        ({"decoder_block": "DecoderBlockType.QWEN3", "use_qk_norm": True}, "other tensors"),
    ],
)
def test_settings_of_another_run_are_set_aside(llama, runs, other, naming, out):
    change_settings(settings_file(llama), rope_max_timescale=5, **other)
    refused(llama, out, naming=["another run", naming, "--model"])
    assert exported_theta(llama, out, "--base", runs / "inputs/tsmol")[0] == 1e5


def test_alpha_of_another_run_is_not_used(runs, out, tmp_path):
    source = copy_of_run(runs, "lora", tmp_path / "run", base_emb_dim=64)
    refused(source, out, "--base", runs / "inputs/q3-mt", naming=["another run", "lora_alpha"])


def test_model_that_is_not_known_is_never_guessed(llama, out):
    change_settings(settings_file(llama), model_name="our-own-135m")
    refused(llama, out, naming=["our-own-135m", "--model"])
    assert exported_theta(llama, out, "--model=llama2-7b")[0] == 1e5
    assert "assumed-settings" in warnings_of(validate(llama))
    change_settings(settings_file(llama), decoder_block="DecoderBlockType.GLM9")
    refused(llama, out.parent / "x", "--model=llama2-7b", naming=["glm9", "--run-config none"])


def test_enumerations_are_read_by_their_python_names(llama, out):
    change_settings(settings_file(llama), rope_type="RopeType.LLAMA3_1")
    run("convert", llama, out)
    assert load_config(out)["rope_scaling"]["rope_type"] == "llama3"


@pytest.mark.parametrize("name", ["plain.yml", "tagged.yml"])
def test_config_yml_serves_without_event_files(runs, restarted, name, out):
    shutil.rmtree(restarted / "tensorboard")
    dumped = runs / "config-yml" / name
    assert exported_theta(restarted, out, "--run-config", dumped)[0] == 70000
    shutil.copy(dumped, restarted / "config.yml")
    theta, message = exported_theta(restarted, out)
    assert (theta, "assumed" in message) == (70000, False)
    assert "the run has later steps" in exported_theta(restarted, out, "--step=1")[1]


def test_config_that_a_person_wrote_is_not_taken_for_the_runs(llama, out):
    shutil.rmtree(llama / "tensorboard")
    (llama / "config.yml").write_text("base_config: base.yml\nmodel_name: llama2-7b\n")
    refused(llama, out, naming=["passing over", "config.yml"])
    refused(llama, out, "--run-config", llama / "config.yml", naming=["argument of its own"])


def test_run_config_names_the_settings_of_a_step_that_has_moved(runs, out, tmp_path):
    step = shutil.copytree(runs / "tied-llama/checkpoints/1", tmp_path / "moved")
    for place in (settings_file(runs / "tied-llama"), runs / "tied-llama"):
        assert exported_theta(step, out, "--run-config", place)[0] == 1e5
    refused(step, tmp_path / "x", "--run-config", tmp_path / "gone", naming=["does not exist"])


def test_own_output_inside_a_run_keeps_its_record(runs, llama, out):
    folder = f"base_output_directory={llama / 'checkpoints'}"
    run("to_maxtext", folder, "--hf_model_path", runs / "inputs/tsmol", "rope_max_timescale=77")
    assert exported_theta(llama, out, "--step=0")[0] == 77


def test_logged_tokens_are_never_shown_or_stored(llama, out, tmp_path):
    change_settings(settings_file(llama), hf_access_token=TOKEN, wandb_token="s3cret")
    change_settings(settings_file(llama), load_parameters_path="https://a.invalid/b?key=s3cret")
    said = [
        run("convert", llama, out),
        run("convert", llama, tmp_path / "rescanned", "--to=maxtext"),
        run("inspect", llama, "--json"),
        run("validate", llama, "--json"),
    ]
    assert not any("s3cret" in done.stdout + done.stderr for done in said)
    files = [file for top in (out, tmp_path / "rescanned") for file in top.rglob("*")]
    assert not any(b"s3cret" in file.read_bytes() for file in files if file.is_file())


@pytest.mark.parametrize("place", ["gs://bucket/base/0/items", "hf://org/name", "GS://bucket/base"])
def test_path_in_a_file_never_takes_a_local_job_to_the_network(llama, bucket, hub, place, out):
    change_settings(settings_file(llama), load_parameters_path=place, tokenizer_path=place)
    assert f"--base {place}" in run("convert", llama, out).stderr
    refused(llama, out.parent / "x", "--base=run", naming=[place])
    assert bucket.requests == hub.requests == []


def test_run_in_a_bucket(runs, llama, bucket, out):
    file = settings_file(llama)
    change_settings(file, load_parameters_path="gs://bucket/base/0/items")
    file.write_bytes(file.read_bytes() + record(records_of(file)[-1]) * 20000)
    bucket.upload(llama, "run")
    bucket.upload(runs / "inputs/tsmol-mt", "base")
    assert exported_theta("gs://bucket/run/checkpoints", out)[0] == 1e5
    assert load_config(out)["max_position_embeddings"] == 8192
    (read,) = [request for request in bucket.logged("download") if file.name in request.path]
    assert read.range.stop <= 2**18


def test_base_that_was_replaced_is_not_taken_from(runs, llama, out):
    change_settings(settings_file(llama), load_parameters_path=runs / "inputs/q3-mt/0/items")
    theta, message = exported_theta(llama, out)
    assert (theta, load_config(out)["model_type"]) == (1e5, "llama")
    assert "nothing is taken from" in message

"""Which MaxText an import is laid out for, and what `config check` says of a run's checkpoint."""

import os
import shlex

import pytest
import tensorferry
from run_support import warnings_of
from support import as_words, printed_arguments, refused, report_of, restore, run

OLD, RELEASE = "e591f30", "0.2.7"
VARIABLE = "TENSORFERRY_MAXTEXT_VERSION"


def layout_of(tree):
    marks = (".local_layers.", ".MoEBiasVar.")
    return RELEASE if any(m in name for name in tensorferry.open(tree) for m in marks) else OLD


def installed(folder, version):
    """An environment with a maxtext that must not be imported."""
    packages = folder / "lib/python3.12/site-packages"
    (packages / f"maxtext-{version}.dist-info").mkdir(parents=True)
    (packages / f"maxtext-{version}.dist-info/METADATA").write_text(f"Version: {version}\n")
    (packages / "maxtext.py").write_text("raise SystemExit(1)\n")
    return packages


def base_yml(folder, version):
    newer = "mtp_norm_main_hidden_state: false\n" if version == RELEASE else ""
    (folder / "base.yml").write_text(f"mtp_num_layers: 0\nlogical_axis_rules: []\n{newer}")
    return folder / "base.yml"


@pytest.mark.parametrize("family", ["qwen3-next", "deepseek3"])
def test_each_kind_of_evidence_beats_the_next(golden, family, out, tmp_path):
    def imported(*words, **variables):
        source = golden(family).hf
        done = run("convert", source, out, "--force", *words, env=os.environ | variables)
        return layout_of(out), done.stderr

    layout, message = imported()
    assert (layout, "pass --maxtext-version 0.2.7" in message) == (OLD, True)
    packages = installed(tmp_path / "new", "0.2.7")
    layout, message = imported(PYTHONPATH=str(packages))
    assert (layout, "the installed maxtext 0.2.7" in message) == (RELEASE, True)
    active = {"VIRTUAL_ENV": str(tmp_path / "new")}
    assert imported(**active)[0] == RELEASE
    assert imported(PYTHONPATH=str(installed(tmp_path / "old", "0.2.3")))[0] == OLD
    assert imported(base_yml(tmp_path, OLD), **active)[0] == OLD
    assert imported(base_yml(tmp_path, RELEASE))[0] == RELEASE
    assert imported(base_yml(tmp_path, RELEASE), **{VARIABLE: OLD})[0] == OLD
    assert imported("--maxtext-version", RELEASE, **{VARIABLE: OLD})[0] == RELEASE


def test_rescan_goes_by_its_source(runs, golden, out, tmp_path):
    run("convert", runs / "qwen3-next", out, "--to=maxtext", base_yml(tmp_path, OLD))
    assert layout_of(out) == RELEASE
    unscanned = tmp_path / "unscanned"
    run("convert", runs / "qwen3-next", unscanned, "--to=maxtext", "scan_layers=false")
    run("convert", unscanned, out, "--force", "--to=maxtext")
    assert layout_of(out) == OLD
    run("convert", unscanned, out, "--force", "--to=maxtext", "--run-config", runs / "qwen3-next")
    assert layout_of(out) == RELEASE


def test_variable_that_names_no_version_is_refused(golden, out, monkeypatch):
    monkeypatch.setenv(VARIABLE, "latest")
    refused(golden("qwen3-next").hf, out, naming=[VARIABLE, "0.2.7"])


def checked(settings, *words, status=0):
    return report_of("config", "check", *as_words(settings), *words, status=status)


@pytest.fixture
def loading(golden, tmp_path):
    """The settings with which MaxText loads an imported Llama."""
    return printed_arguments(run("convert", golden("llama").hf, tmp_path / "llama"))


def test_config_check_opens_the_checkpoint(loading, golden, tmp_path):
    assert checked(loading).check("checkpoint")["status"] == "SUCCESS"
    for change, code, naming in [
        ({"scan_layers": "false"}, "wrong-setting", "scan_layers=true"),
        ({"fused_mlp": "true"}, "wrong-setting", "fused_mlp=false"),
        ({"base_mlp_dim": 48}, "wrong-setting", "base_mlp_dim=40"),
        ({"model_name": "llama3-8b"}, "wrong-model", "model_name=llama3.1-8b"),
        ({"load_parameters_path": golden("llama").hf}, "wrong-layout", "convert"),
        ({"load_parameters_path": tmp_path / "llama"}, "wrong-layout", "llama/0/items"),
    ]:
        error = checked(loading | change, status=1).error
        assert (error["code"], naming in error["fix"]) == (code, True), error
    other = checked(loading | {"load_parameters_path": golden("gemma2") / "scanned"}, status=1)
    assert "wrong-model" in {finding["code"] for finding in other.errors}
    changed = warnings_of(checked(loading | {"rope_max_timescale": 7}))
    assert "rope_max_timescale=500000" in changed["setting-differs"]["fix"]


def test_step_of_sft_must_be_given_with_its_tree(runs, golden):
    qwen = golden("qwen3")
    settings = qwen.overrides | {"model_name": qwen.name, "override_model_config": "true"}
    step = runs / "sft/checkpoints/2"
    fix = checked(settings | {"load_parameters_path": step}, status=1).error["fix"]
    assert checked(settings, fix.removeprefix("Set ").rstrip(".")).errors == []


def test_checkpoint_out_of_reach_is_skipped(loading, bucket, tmp_path):
    bucket.upload(tmp_path / "llama", "llama")
    bucket.requests.clear()
    for place in ("gs://bucket/llama/0/items", tmp_path / "elsewhere"):
        settings = loading | {"load_parameters_path": place, "base_mlp_dim": 48}
        assert checked(settings).check("checkpoint")["status"] == "SKIPPED"
    assert bucket.requests == []
    settings["load_parameters_path"] = "gs://bucket/llama/0/items"
    assert checked(settings, "--open-remote", status=1).error["code"] == "wrong-setting"


def test_layout_of_another_maxtext_is_reported(golden, out, tmp_path, monkeypatch):
    settings = printed_arguments(run("convert", golden("qwen3-next").hf, out))
    monkeypatch.setenv(VARIABLE, RELEASE)
    error = checked(settings, status=1).error
    remedy = shlex.split(error["fix"].split("`")[1])
    done = run(remedy[1], out, tmp_path / "mended", *remedy[2:])
    assert (error["code"], checked(printed_arguments(done)).errors) == ("wrong-layout", [])


def test_pre_trainer_saves_no_weights_under_lora(loading):
    lora = loading | {"lora.enable_lora": "true", "lora.lora_rank": 4}
    assert checked(lora, status=1).error["code"] == "lora-not-saved"
    assert checked(lora, "--trainer=sft").errors == []


def test_a_model_that_only_the_release_has_selects_it(golden, out, monkeypatch):
    model = golden("qwen3.5-9b")
    older = run("convert", model.hf, out, "--maxtext-version", "e591f30", status=2)
    assert "has no qwen3.5-9b" in older.stderr
    monkeypatch.setenv("TENSORFERRY_MAXTEXT_VERSION", "e591f30")
    run("convert", model.hf, out, "use_multimodal=false")
    assert sorted(restore(out / "0/items")) == sorted(restore(model / "scanned"))

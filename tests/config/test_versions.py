"""Which built-in MaxText `config` goes by, and what differs between them."""

import json
import os

import pytest
from support import report_of, run

OLD, RELEASE = "e591f30", "0.2.7"
VARIABLE = "TENSORFERRY_MAXTEXT_VERSION"
LLAMA = "model_name=llama3.1-8b"


def version_of(*words, **variables):
    done = run("config", "check", *words, "--json", env=os.environ | variables)
    return json.loads(done.stdout)["checks"][0]["maxtext_version"], done.stderr


def show(version, *words):
    return json.loads(run("config", "show", "--maxtext-version", version, *words, "--json").stdout)


def check(version, *words, status=0):
    return report_of("config", "check", "--maxtext-version", version, *words, status=status)


def codes(report):
    return [finding["code"] for finding in report["findings"]]


def test_without_evidence_the_oldest_is_used_in_silence():
    assert version_of(LLAMA) == (OLD, "")


def test_each_kind_of_evidence_beats_the_next_and_is_named(tmp_path):
    (tmp_path / "maxtext-0.2.7.dist-info").mkdir()
    (tmp_path / "maxtext-0.2.7.dist-info/METADATA").write_text("Version: 0.2.7\n")
    installed = {"PYTHONPATH": str(tmp_path)}
    version, note = version_of(LLAMA, **installed)
    assert (version, "the installed maxtext 0.2.7" in note) == (RELEASE, True)
    base = tmp_path / "base.yml"
    base.write_text("mtp_num_layers: 0\nlogical_axis_rules: []\n")
    version, note = version_of(base, **installed)
    assert (version, str(base) in note) == (OLD, True)
    version, note = version_of(base, **{VARIABLE: RELEASE})
    assert (version, VARIABLE in note) == (RELEASE, True)
    assert version_of("model_name=qwen3.5-9b", **{VARIABLE: OLD})[0] == RELEASE
    assert version_of(LLAMA, "--maxtext-version", OLD, **{VARIABLE: RELEASE}) == (OLD, "")


def test_a_file_without_a_base_goes_by_the_maxtext_that_it_lies_in(tmp_path):
    configs = tmp_path / "maxtext/configs"
    configs.mkdir(parents=True)
    (configs / "base.yml").write_text("mtp_norm_main_hidden_state: false\n")
    (configs / "own.yml").write_text("steps: 1\n")
    assert version_of(configs / "own.yml")[0] == RELEASE


def test_what_only_the_release_has_selects_it(tmp_path):
    file = tmp_path / "run.yml"
    file.write_text("base_config: base.yml\nskip_step_on_nan: true\n")
    for words, variables, named in [
        (["--model", "Qwen3.5-9B"], {}, "qwen3.5-9b"),
        (["skip_step_on_nan=true"], {}, "skip_step_on_nan"),
        ([file], {}, "skip_step_on_nan"),
        ([], {"M_SKIP_STEP_ON_NAN": "true"}, "M_SKIP_STEP_ON_NAN"),
    ]:
        version, note = version_of(*words, **variables)
        assert (version, named in note) == (RELEASE, True)


@pytest.mark.parametrize(
    ("version", "word"),
    [
        (OLD, "model_name=qwen3.5-9b"),
        (OLD, "skip_step_on_nan=true"),
        (OLD, "custom_mesh_and_rule=fsdp-as-dp-for-attn"),
        (RELEASE, "pure_nnx=true"),
    ],
)
def test_a_refusal_names_the_version_that_takes_the_setting(version, word):
    message = run("config", "show", "--maxtext-version", version, word, status=2).stderr
    assert word.split("=")[0] in message
    show(message.split("pass --maxtext-version ")[1].strip().rstrip("."), word)


def test_each_version_has_its_own_defaults_and_files():
    words = ["model_name=deepseek4-284b", "attention=dot_product"]
    old, new = (show(version, *words) for version in (OLD, RELEASE))
    assert (old["dataset_type"], new["dataset_type"]) == ("tfds", "synthetic")
    assert (old["rope_type"], new["rope_type"]) == ("default", "yarn")
    assert "pure_nnx" in old.keys() - new.keys() and "gdn" in new.keys() - old.keys()
    topology = ["compile_topology=tpu7x-8x8x32", "compile_topology_num_slices=1"]
    assert show(RELEASE, *topology)["num_target_devices"] == 4096


@pytest.mark.parametrize(
    ("line", "takes", "refuses"),
    [
        ("model_name=qwen3-30b-a3b opt_type=muon", RELEASE, OLD),
        ("model_name=deepseek4-284b attention=dot_product mtp_num_layers=1", RELEASE, OLD),
        ("load_parameters_path=/weights enable_checkpointing=false", RELEASE, OLD),
        ("enable_rampup_batch_size=true per_device_batch_size=11", OLD, RELEASE),
        ("model_name=qwen3-next-80b-a3b ici_context_parallelism=2", OLD, RELEASE),
        ("shard_optimizer_over_data=true --devices 8", OLD, RELEASE),
    ],
)
def test_each_version_has_its_own_rules(line, takes, refuses):
    show(takes, *line.split())
    run("config", "show", "--maxtext-version", refuses, *line.split(), status=2)


def test_rules_about_models_hold_for_those_of_the_release():
    words = ["model_name=qwen3.8-2.4t-a95b", "use_multimodal=true"]
    assert "qwen3.5-9b" in run("config", "show", *words, status=2).stderr


def test_attention_follows_its_own_rule_in_the_release():
    def held(version, *words):
        report = check(version, LLAMA, "--devices", 8, "sharding_tolerance=1", *words)
        return report.check("memory")["parameter_bytes_per_device"]

    rule = "logical_axis_rules=[[embed_attn,[]]]"
    assert held(OLD) == held(OLD, rule) == held(RELEASE)
    attention = 32 * 4096 * 128 * (32 + 8 + 8 + 32) * 4
    assert held(RELEASE, rule) - held(RELEASE) == attention * 7 // 8


def test_a_custom_mesh_may_name_an_axis_that_maxtext_has_retired():
    assert codes(check(RELEASE, LLAMA, "custom_mesh_and_rule=fsdp-as-dp-for-attn")) == []


def test_a_mesh_with_axes_of_its_own_is_sized_by_its_lists():
    lineage = "model_name=deepseek3-671b-lineage"
    mesh = check(RELEASE, lineage, "--devices", 1024).check("mesh")
    assert mesh["mesh"] == ["core=2", "x=8", "y=8", "z=8"]
    assert "mesh-size" in codes(check(RELEASE, lineage, "--devices", 8, status=1))


def test_remat_of_the_release():
    pins = ["remat_policy=custom", "gdn=device", "qkv_proj=device"]
    assert codes(check(RELEASE, "model_name=qwen3.5-9b", *pins)) == []
    assert codes(check(RELEASE, LLAMA, *pins[:2])) == ["tag-not-emitted"]
    off, full = (check(RELEASE, LLAMA, f"remat_policy={name}") for name in ("none", "full"))
    saved = [report.check("memory")["saved_activation_bytes_per_device"] for report in (off, full)]
    assert codes(off) == [] and saved[0] > 5 * saved[1]

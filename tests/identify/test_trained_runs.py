"""What real trainers saved, held to the logits of the models that they trained."""

import json
import shutil

import numpy as np
import pytest
import tensorferry
from run_support import TIED, UNTIED, assert_computes_as_trained, copy_of_run, warnings_of
from support import (
    as_words,
    assert_same,
    edited_hf,
    load_config,
    load_hf,
    printed_arguments,
    refused,
    report_of,
    restore,
    run,
    validate,
)

WITH_LOGITS = {
    "pretrain": TIED,
    "sft": TIED,
    "tied-llama": TIED,
    "dpo": TIED,
    "diloco": TIED,
    "restarted": UNTIED,
    "deepseek": UNTIED,
    "qwen3-next": 2 * UNTIED,
}
WHOLE = [*WITH_LOGITS, "fp8-training", "pipeline"]


@pytest.fixture
def q3(runs):
    return runs / "inputs/q3-mt"


@pytest.mark.parametrize("name", WITH_LOGITS)
def test_export_needs_no_flags(runs, name, out, tmp_path):
    done = run("convert", runs / name / "checkpoints", out)
    assert "assumed" not in done.stderr
    for model in (out, runs / name):
        assert_computes_as_trained(model, runs / name, tmp_path, tolerance=WITH_LOGITS[name])


@pytest.mark.parametrize("name", WHOLE)
def test_every_command_takes_a_run_as_convert_does(runs, name, out, tmp_path):
    source = runs / name
    run("convert", source, out)
    for first, second in ((source, out), (out, source)):
        report = validate(first, "--reference", second, "--tokens=1,2,3,4")
        assert "assumed-settings" not in warnings_of(report)
        assert {report.check(c)["status"] for c in ("shapes", "compare")} == {"SUCCESS"}
    assert report_of("diff", source, out)["findings"] == []
    run("rollout", source, tmp_path / "rolled", "--target=hf")
    assert_same(load_hf(tmp_path / "rolled"), load_hf(out))
    run("generate", source, "--tokens=1,2", "--max-tokens=1")
    assert json.loads(run("inspect", source, "--json").stdout)["run_settings"]


@pytest.mark.parametrize("inner", ["", "checkpoints", "checkpoints/1", "checkpoints/1/items"])
def test_settings_are_found_from_anywhere_in_the_run(runs, inner, out, tmp_path):
    (tmp_path / "latest").symlink_to(runs / "tied-llama" / inner)
    for source in (runs / "tied-llama" / inner, tmp_path / "latest"):
        run("convert", source, out, "--force")
        assert load_config(out)["rope_theta"] == 1e5


def test_tied_llama_keeps_its_final_norm(runs, out):
    run("convert", runs / "tied-llama", out)
    saved = restore(runs / "tied-llama/checkpoints/1/items")
    norm = saved["params.params.decoder.decoder_norm.scale"]
    assert np.array_equal(load_hf(out)["model.norm.weight"], norm)


def test_proof_does_not_share_the_exports_guess(runs, out):
    source = runs / "restarted"
    run("convert", source, out, "--run-config=none", "--model=llama3.1-8b")
    report = validate(out, "--reference", source, "--checks=config", status=1)
    assert "70000" in report.error["message"]
    words = ["--run-config=none", "--model=llama3.1-8b", "--checks=config"]
    assumed = warnings_of(validate(out, "--reference", source, *words))["assumed-settings"]
    assert "rope_max_timescale=500000" in assumed["message"]
    assert "rope_max_timescale" in assumed["settings"]


def test_rl_run_logs_no_settings_so_its_base_gives_them(runs, q3, out, tmp_path):
    refused(runs / "rl/checkpoints", out, naming=["--base", "actor/3"])
    run("convert", runs / "rl", out, "--base", q3)
    assert_computes_as_trained(out, runs / "rl", tmp_path)
    assert tensorferry.inspect(runs / "rl").steps == [3]


def test_base_may_be_an_earlier_run(runs, q3, out, tmp_path):
    sft = copy_of_run(runs, "sft", tmp_path / "sft", rope_max_timescale=4321)
    run("convert", runs / "rl", out, "--base", sft)
    assert load_config(out)["rope_theta"] == 4321


@pytest.mark.parametrize("base", ["tsmol", "tsmol-mt", "tsmol-mt/0/items"])
def test_base_gives_the_context_length(runs, base, out, tmp_path):
    assert "--base" in run("convert", runs / "tied-llama", tmp_path / "alone").stderr
    assert load_config(tmp_path / "alone")["max_position_embeddings"] == 4096
    run("convert", runs / "tied-llama", out, "--base", runs / "inputs" / base)
    assert load_config(out)["max_position_embeddings"] == 8192
    assert_same(load_hf(out), load_hf(tmp_path / "alone"))


def test_base_alone_gives_a_right_model(runs, out, tmp_path):
    step = shutil.copytree(runs / "tied-llama/checkpoints/1", tmp_path / "moved")
    refused(step, out, naming=["--base", "--run-config"])
    run("convert", step, out, "--base", runs / "inputs/tsmol")
    assert_computes_as_trained(out, runs / "tied-llama", tmp_path)
    assert (out / "tokenizer.json").exists()
    refused(step, tmp_path / "x", "--base", runs / "inputs/q3-mt", naming=["not the model"])


def test_run_is_followed_to_the_record(runs, out, tmp_path):
    original = shutil.copytree(runs / "inputs/tsmol", tmp_path / "original")
    (original / "chat_template.jinja").write_text("{{ messages }}")
    start = printed_arguments(run("convert", original, tmp_path / "mt"))["load_parameters_path"]
    first = copy_of_run(runs, "tied-llama", tmp_path / "first", load_parameters_path=start)
    trained = first / "checkpoints/1/items"
    second = copy_of_run(runs, "tied-llama", tmp_path / "second", load_parameters_path=trained)
    for source in (first, second):
        assert start in run("convert", source, out, "--force").stderr
        assert load_config(out)["max_position_embeddings"] == 8192
        for name in ("tokenizer.json", "chat_template.jinja"):
            assert (out / name).read_bytes() == (original / name).read_bytes()


def test_what_the_run_changed_beats_the_original_config(runs, out, tmp_path):
    changed = {"rope_max_timescale": 5000, "max_position_embeddings": 32768}
    source = copy_of_run(runs, "tied-llama", tmp_path / "run", **changed)
    base = ["--base", runs / "inputs/tsmol"]
    assert "is exported as 5000" in run("convert", source, out, *base).stderr
    config = load_config(out)
    assert (config["rope_parameters"]["rope_theta"], config["rope_theta"]) == (5000, 5000)
    assert config["max_position_embeddings"] == 32768
    assert validate(out, "--reference", source, *base, "--checks=config")["findings"] == []


def test_training_past_the_context_length_is_pointed_out(runs, out, tmp_path):
    source = copy_of_run(runs, "tied-llama", tmp_path / "run", max_target_length=16384)
    remedy = "max_position_embeddings=16384"
    assert f"pass {remedy}" in run("convert", source, out).stderr
    assert "warning" not in run("convert", source, out, "--force", remedy).stderr
    assert load_config(out)["max_position_embeddings"] == 16384


def test_runs_own_tokenizer_serves_where_nothing_else_does(runs, out, tmp_path):
    source = copy_of_run(runs, "sft", tmp_path / "run", tokenizer_path=runs / "inputs/tok")
    assert "tokenizer_path" in run("convert", source, out).stderr
    assert (out / "tokenizer.json").exists()


def test_run_with_another_chat_template_is_pointed_out(runs, out, tmp_path):
    base = ["--base", runs / "inputs/tsmol"]
    instruct = shutil.copytree(runs / "inputs/tok", tmp_path / "instruct")
    (instruct / "chat_template.jinja").write_text("{{ messages }}")
    for name, remedy in ((instruct, instruct), ("org/instruct", "hf://org/instruct")):
        source = copy_of_run(runs, "tied-llama", tmp_path / "run", tokenizer_path=name)
        assert f"--tokenizer {remedy}" in run("convert", source, out, "--force", *base).stderr
        shutil.rmtree(source)
    run("convert", runs / "tied-llama", out, "--force", *base, "--tokenizer", instruct)
    assert (out / "chat_template.jinja").read_text() == "{{ messages }}"


def test_argument_beats_the_run_and_a_name_does_not(runs, out):
    source = runs / "tied-llama"
    message = run("convert", source, out, "rope_max_timescale=777").stderr
    assert "rope_max_timescale=100000, but the argument rope_max_timescale=777" in message
    assert load_config(out)["rope_theta"] == 777
    assert "overridden-setting" in warnings_of(validate(source, "rope_max_timescale=777"))
    expected = load_hf(out)
    for name in ("llama2-7b", "llama2-13b", "llama3.1-8b"):
        run("convert", source, out, "--force", "--model", name)
        assert (load_config(out)["rope_theta"], load_config(out)["rope_scaling"]) == (1e5, None)
        assert_same(load_hf(out), expected)
        validate(source, "--model", name)
    refused(source, out.parent / "x", "--model", "qwen3-8b", naming=["trained as llama2-7b"])
    assert validate(source, "--model", "qwen3-8b", status=1).error["code"] == "wrong-model"


def test_inspect_shows_where_each_setting_came_from(runs, golden, q3):
    def origins(*words):
        settings = json.loads(run("inspect", *words, "--json").stdout)["settings"]
        return [settings[key]["origin"] for key in ("rope_max_timescale", "base_emb_dim")]

    assert origins(runs / "sft") == ["run", "run"]
    assert origins(runs / "sft", "rope_max_timescale=5") == ["argument", "run"]
    assert origins(q3) == ["record", "record"]
    assert origins(runs / "rl", "--base", q3) == ["base", "base"]
    assert origins(golden("qwen3") / "scanned") == ["assumed", "shapes"]
    shown = run("inspect", runs / "restarted").stdout
    assert ["steps", "1,", "3"] in map(str.split, shown.splitlines())
    assert ["rope_max_timescale", "70000", "run"] in map(str.split, shown.splitlines())


def test_step_chooses_among_the_steps(runs, out):
    source = runs / "pretrain"
    run("convert", source, out, "--step=0")
    assert report_of("diff", out, source, "--step=0")["findings"] == []
    report_of("diff", out, source, status=1)
    assert tensorferry.open(source, step=0).step == tensorferry.inspect(source, step=0).step == 0
    rolled = dict(tensorferry.rollout.stream(source, target="hf", step=0))
    assert_same(rolled, load_hf(out))
    refused(source, out.parent / "x", "--step=7", naming=["no finished step 7", "0, 1"])
    refused(source / "checkpoints/1", out.parent / "x", "--step=0", naming=["run's folder"])
    refused(source, out.parent / "x", "--step=last", naming=["--step", "last"])


def test_rescan_of_a_pipeline_keeps_its_settings(runs, out, tmp_path):
    printed = printed_arguments(run("convert", runs / "pipeline", out, "--to=maxtext"))
    assert printed["ici_pipeline_parallelism"] == "2"
    validate(printed.pop("load_parameters_path"), *as_words(printed), "--checks=shapes")
    run("convert", out, tmp_path / "a")
    run("convert", runs / "pipeline", tmp_path / "b")
    assert_same(load_hf(tmp_path / "a"), load_hf(tmp_path / "b"))


def test_lora_run_stays_an_adapter_and_says_how_to_merge(runs, out):
    assert "--base" in run("convert", runs / "lora/checkpoints", out).stderr
    config = json.loads((out / "adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"]) == (4, 16)
    shown = tensorferry.inspect(runs / "lora")
    assert (shown.models, shown.settings["lora.lora_alpha"]["value"]) == (["qwen3-0.6b"], 16)
    report = validate(runs / "lora")
    assert (report.check("shapes")["status"], report.errors) == ("SUCCESS", [])
    validate(runs / "lora", "base_mlp_dim=48", status=1)


@pytest.mark.parametrize("side", ["maxtext", "hf"])
def test_lora_run_merges_into_a_base_of_either_format(runs, golden, q3, side, out, tmp_path):
    source, base = runs / "lora", ["--base", q3 if side == "maxtext" else golden("qwen3").hf]
    run("convert", source, out, "--to=hf", *base)
    assert_computes_as_trained(out, source, tmp_path)
    assert_computes_as_trained(source, source, tmp_path, *base)
    for first, second in ((source, out), (out, source)):
        assert validate(first, "--reference", second, *base, "--tokens=1,2,3")["findings"] == []


def test_lora_run_names_its_base(runs, q3, out, tmp_path):
    refused(runs / "lora", out, "--base=run", naming=["/mnt/data/q3-mt/0/items", "--base"])
    source = copy_of_run(runs, "lora", tmp_path / "run", load_parameters_path=q3 / "0/items")
    assert "--base run --to hf" in run("convert", source, tmp_path / "adapter").stderr
    run("convert", source, out, "--base", "run", "--to", "hf")
    assert_computes_as_trained(out, source, tmp_path)
    assert_computes_as_trained(source, source, tmp_path)
    run("convert", q3, tmp_path / "beside", f"lora.lora_restore_path={source}")
    run("rollout", source, tmp_path / "rolled", "--target=hf")
    for other in ("beside", "rolled"):
        assert_same(load_hf(tmp_path / other), load_hf(out))
    assert_same(dict(tensorferry.rollout.stream(runs / "lora", target="hf", base=q3)), load_hf(out))


def test_hf_base_must_be_what_the_adapter_was_trained_on(runs, golden, out, tmp_path):
    rope = {"rope_type": "default", "rope_theta": 5000}
    other = edited_hf(golden("qwen3").hf, tmp_path / "other", rope_parameters=rope)
    refused(runs / "lora", out, "--base", other, naming=["RoPE base", "Import that model"])
    run("convert", other, tmp_path / "imported")
    run("convert", runs / "lora", out, "--base", tmp_path / "imported")
    assert_computes_as_trained(out, runs / "lora", tmp_path)


def test_base_in_another_rope_order_is_refused(runs, golden, out, tmp_path):
    original, base = golden("qwen3").hf, tmp_path / "base"
    run("convert", original, base, "rope_type=llama3.1", "rope_use_scale=false")
    message = run("convert", runs / "lora", out, "--base", base, status=2).stderr
    remedy = message.rpartition("again with ")[2].rstrip(".\n").split()
    run("convert", original, base, "--force", *remedy)
    run("convert", runs / "lora", out, "--base", base)
    assert_computes_as_trained(out, runs / "lora", tmp_path)


def test_force_never_replaces_the_base(runs, q3, tmp_path):
    base = shutil.copytree(q3, tmp_path / "base")
    source = copy_of_run(runs, "lora", tmp_path / "run", load_parameters_path=base / "0/items")
    refused(source, base, "--force", naming=[str(base)])
    assert (base / "0/items/_METADATA").exists()


def test_peft_adapter_is_not_mistaken_for_a_broken_model(runs, q3, out):
    run("convert", runs / "lora", out)
    done = run("validate", out, "--reference", q3, status=2)
    assert "PEFT adapter" in done.stderr


def test_values_of_tunixs_own_model_can_still_be_checked(runs):
    report = validate(runs / "tunix", "--checks=values")
    assert report.check("values")["status"] == "SUCCESS"


def test_alpha_argument_beats_the_runs(runs, out):
    message = run("convert", runs / "lora", out, "lora.lora_alpha=8").stderr
    assert "lora.lora_alpha=16, but the argument lora.lora_alpha=8" in message
    assert json.loads((out / "adapter_config.json").read_text())["lora_alpha"] == 8
    refused(runs / "lora", out.parent / "x", "lora_alpha=8", naming=["mean lora.lora_alpha?"])


def test_qlora_merge_says_that_the_base_was_quantised(runs, q3, out):
    assert "quantised to nf4" in run("convert", runs / "qlora", out, "--base", q3).stderr
    run("convert", runs / "qlora", out.parent / "adapter")
    merged = run("convert", out.parent / "adapter", out.parent / "merged", "--base", q3, "--to=hf")
    assert "(QLoRA)" in merged.stderr


def test_run_that_lost_its_weights_is_told_why(runs, out):
    refused(runs / "lora-lost", out, naming=["no weights", "lora.enable_lora", "train_sft"])

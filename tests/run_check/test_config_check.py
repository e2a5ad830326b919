"""`config check`: the mesh, remat and memory."""

import json
import re

import pytest
from support import ROOT, report_of, run

LLAMA = "model_name=llama3.1-8b"
DEEPSEEK = "model_name=deepseek3-671b"
CUSTOM = "remat_policy=custom"
OWN = "override_model_config=true"
TRAINERS = ["pretrain", "sft", "rl"]
SCHEMA = (ROOT / "data/maxtext_schema.txt").read_text()
DECLARED = re.findall(r"^(\w+) all \{remat,device,offload\}", SCHEMA, re.MULTILINE)


def check(*words, status=0):
    return report_of("config", "check", *words, status=status)


def codes(report):
    return [finding["code"] for finding in report["findings"]]


def pinned(trainer, place):
    """Pins every declared key, on a model that allows them all."""
    words = ["model_name=deepseek3.2-671b", "attention=dot_product", "tokenizer_path=t", CUSTOM]
    words += [f"{key}={place}" for key in DECLARED]
    return json.loads(run("config", "show", "--trainer", trainer, *words, "--json").stdout)


@pytest.fixture(scope="module")
def table():
    return pinned("pretrain", "device")["tensors_on_device"]


def test_table_is_the_declared_keys_less_engram(table):
    assert sorted([*table, "engram"]) == sorted(DECLARED)
    assert table[:3] + table[-3:] == [
        *("decoder_layer_input", "indexer_cutoff_threshold", "context"),
        *("qkv_proj", "attention_out", "out_proj"),
    ]


@pytest.mark.parametrize("trainer", TRAINERS)
def test_every_trainer_honours_the_whole_table(table, trainer):
    device, offload = pinned(trainer, "device"), pinned(trainer, "offload")
    assert (device["tensors_on_device"], device["tensors_to_offload"]) == (table, [])
    assert (offload["tensors_on_device"], offload["tensors_to_offload"]) == ([], table)


def test_every_tensor_in_the_table_is_emitted(table):
    traced, declared = set(), set()
    for words in ([LLAMA], [LLAMA, "fused_qkv=true", "fused_mlp=true"], [DEEPSEEK]):
        remat = check(*words).check("remat")
        assert remat["tags_from"] == "trace"
        traced |= {row["tag"] for row in remat["tags"] if row["bytes_per_device"] > 0}
    for model in ("deepseek3.2-671b", "deepseek4-284b"):
        declared |= set(check("--model", model, "attention=dot_product").check("remat")["emitted"])
    assert set(table) - traced == {"indexer_cutoff_threshold", "kv_proj"}
    assert set(table) - traced <= declared


def test_deepseek4_names_its_one_kv_projection():
    report = check("--model", "deepseek4-284b", "attention=dot_product")
    emitted = set(report.check("remat")["emitted"])
    assert {"query_proj", "kv_proj", "out_proj"} <= emitted
    assert not {"key_proj", "value_proj"} & emitted


QKV = {"query_proj", "key_proj", "value_proj", "kv_proj", "qkv_proj"}
MINIMAL = QKV | {"out_proj", "mlpwi", "mlpwi_0", "mlpwi_1", "mlpwo"}


@pytest.mark.parametrize(
    ("policy", "device", "host"),
    [
        ("full", set(), set()),
        ("minimal", MINIMAL, set()),
        ("minimal_flash", MINIMAL | {"context"}, set()),
        ("save_qkv_proj", QKV, set()),
        ("save_out_proj", {"out_proj"}, set()),
        ("save_dot_except_mlpwi", QKV | {"out_proj", "mlpwo"}, set()),
        ("save_dot_with_context_except_mlp", QKV | {"out_proj", "context"}, set()),
        ("qkv_proj_offloaded", set(), QKV - {"qkv_proj"}),
        ("minimal_offloaded", set(), MINIMAL),
    ],
)
def test_preset_policies(policy, device, host):
    remat = check(LLAMA, f"remat_policy={policy}").check("remat")
    assert (set(remat["tensors_on_device"]), set(remat["tensors_to_offload"])) == (device, host)


@pytest.mark.parametrize(
    ("words", "code", "status"),
    [
        ([LLAMA, "query_proj=device"], "pin-without-custom", 0),
        ([LLAMA, CUSTOM, "mla_kv=device"], "tag-not-emitted", 0),
        ([LLAMA, CUSTOM, "mlpwi=offload"], "tag-not-emitted", 0),
        ([LLAMA, CUSTOM, "context=device", "attention=dot_product"], "tag-not-emitted", 0),
        (["model_name=deepseek2-16b", CUSTOM, "mla_q=device"], "tag-not-emitted", 0),
        (["model_name=qwen3-30b-a3b", CUSTOM, "mlpwi_1=device"], "tag-not-emitted", 0),
        ([LLAMA, CUSTOM, "engram=offload"], "engram-never-emitted", 0),
        (["--trainer", "rl", "model_name=deepseek4-284b", "kv_proj=device"], "rl-drops-pin", 0),
        ([LLAMA, "remat_policy=minimul"], "unknown-policy", 1),
        ([LLAMA, "remat_policy=none"], "remat-none", 0),
        (["model_name=deepseek3.2-671b"], "indexer-precondition", 1),
    ],
)
def test_remat_findings(words, code, status):
    findings = check(*words, status=status)["findings"]
    assert [finding["code"] for finding in findings if finding["check"] == "remat"] == [code]


def test_indexer_pin_needs_the_indexer():
    error = check(DEEPSEEK, CUSTOM, "indexer_cutoff_threshold=device", status=1).error
    assert "use_indexer=true" in error["message"]


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_good_run_has_no_findings(trainer):
    words = ["--trainer", trainer, "--devices", 64, "ici_tensor_parallelism=4"]
    report = check(LLAMA, *words, CUSTOM, "mlpwo=device")
    assert report["findings"] == []
    assert report.check("mesh")["mesh"] == ["fsdp=16", "tensor=4"]


@pytest.mark.parametrize(
    ("line", "code", "nearest"),
    [
        ("--devices 64 ici_tensor_parallelism=16", "mesh-indivisible", "ici_tensor_parallelism=8"),
        ("ici_tensor_parallelism=64", "mesh-indivisible", "ici_tensor_parallelism=8"),
        ("--devices 8 ici_tensor_parallelism=3", "mesh-size", "ici_tensor_parallelism=4"),
        ("--devices 8 ici_fsdp_parallelism=4", "mesh-size", "ici_fsdp_parallelism=8"),
        ("--devices 8 ici_data_parallelism=-1", "mesh-size", "ici_data_parallelism=1"),
        ("--devices 24", "mesh-indivisible", "ici_data_parallelism=3"),
        ("--devices 16 num_slices=2 dcn_fsdp_parallelism=4", "mesh-size", "dcn_fsdp_parallelism=2"),
        (
            f"--devices 8 ici_tensor_parallelism=2 {OWN} vocab_size=1001",
            "mesh-indivisible",
            "ici_tensor_parallelism=1",
        ),
        (
            "--devices 8 ici_context_autoregressive_parallelism=2",
            "sharding-tolerance",
            "ici_context_autoregressive_parallelism=1",
        ),
        ("--devices 8 per_device_batch_size=0.5", "batch-indivisible", "per_device_batch_size=1"),
        (f"{OWN} base_num_kv_heads=7", "head-count", "base_num_kv_heads=8"),
        ("num_vocab_tiling=7", "vocab-tiling", "num_vocab_tiling=8"),
        (
            "--devices 24 ici_pipeline_parallelism=3",
            "pipeline-layers",
            "pipeline_parallel_layers=30",
        ),
        (
            "--devices 8 ici_pipeline_parallelism=4 num_pipeline_microbatches=6",
            "pipeline-microbatches",
            "num_pipeline_microbatches=4",
        ),
        (
            "--devices 8 ici_context_parallelism=4 context_parallel_strategy=ring "
            "attention=flash use_tokamax_splash=true max_target_length=1000",
            "context-parallelism",
            "max_target_length=1008",
        ),
    ],
)
def test_each_mesh_rule_is_reported_with_settings_that_work(line, code, nearest):
    report = check(LLAMA, *line.split(), status=1)
    assert nearest in next(error["fix"] for error in report.errors if error["code"] == code)
    if code != "pipeline-layers":
        check(LLAMA, *line.split(), nearest)


def test_every_broken_rule_is_reported_at_once():
    words = ["--devices", 48, "ici_tensor_parallelism=16", "num_vocab_tiling=7"]
    report = check(LLAMA, *words, status=1)
    assert {error.get("axis") for error in report.errors} >= {"kv_heads", "embed", None}
    assert "vocab-tiling" in codes(report)


def test_ulysses_divides_the_heads_again():
    words = "--devices 16 ici_tensor_parallelism=4 ici_context_parallelism=4 attention=flash"
    words += " use_tokamax_splash=true context_parallel_load_balance=false"
    check(LLAMA, *words.split())
    error = check(LLAMA, *words.split(), "context_parallel_strategy=ulysses", status=1).error
    assert (error["axis"], error["pieces"]) == ("kv_heads", 16)


def test_a_size_without_an_axis_is_reported():
    assert codes(check(LLAMA, "ici_sequence_parallelism=2")) == ["axis-unused"]


def test_memory_follows_the_settings():
    def memory(*words):
        return check(LLAMA, "--devices", 8, "per_device_batch_size=1", *words).check("memory")

    plain = memory()
    norms = 65 * 4096
    weights = 4 * ((8_030_261_248 - norms) // 8 + norms)
    inputs = 32 * 2048 * 4096 * 2
    parts = ["parameter", "gradient", "optimizer", "saved_activation"]
    assert [plain[f"{p}_bytes_per_device"] for p in parts] == [
        weights,
        weights,
        2 * weights,
        inputs,
    ]
    assert "estimate" in plain["summary"]
    assert memory("opt_type=sgd")["optimizer_bytes_per_device"] == 0
    assert memory("mu_dtype=bfloat16")["optimizer_bytes_per_device"] == weights * 3 // 2
    pins = memory(CUSTOM, "mlpwi_0=device", "decoder_layer_input=offload")
    assert pins["saved_activation_bytes_per_device"] == 32 * 2048 * 14336 * 2
    assert pins["host_bytes_per_device"] == inputs


def test_gemma2_saves_one_input_for_each_pair_of_layers():
    memory = check("model_name=gemma2-2b", "per_device_batch_size=1").check("memory")
    assert memory["saved_activation_bytes_per_device"] == 13 * 2048 * 2304 * 2


def test_text_and_reports(tmp_path):
    words = [
        "config",
        "check",
        LLAMA,
        "--devices",
        64,
        "ici_tensor_parallelism=16",
        "engram=device",
    ]
    text = run(*words, "--report", tmp_path / "r.xml", status=1).stdout
    assert "fix: Use ici_tensor_parallelism=8." in text and "(estimate)" in text
    assert text.endswith("FAILURE: 1 error, 1 warning\n")
    assert "mesh-indivisible" in (tmp_path / "r.xml").read_text()

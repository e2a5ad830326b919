"""Adapters that change their format, and the check of one against another."""

import numpy as np
import pytest
from peft_support import PREFIX, assert_computes_as_peft, base_of, edited_adapter
from support import (
    assert_same,
    load_hf,
    printed_arguments,
    refused,
    report_of,
    restore,
    run,
    validate,
)

KEY = "model.layers.1.self_attn.k_proj"


def codes(report):
    return {finding["code"] for finding in report.errors}


@pytest.mark.parametrize("layout", ["", "scan_layers=false", "fused_qkv=true fused_mlp=true"])
@pytest.mark.parametrize("name", ["plain", "patterns"])
def test_a_maxtext_adapter_computes_what_peft_does(peft, name, layout, tmp_path, out):
    adapter, base = peft / name, tmp_path / "base"
    loading = printed_arguments(run("convert", base_of(adapter), base, *layout.split()))
    printed = printed_arguments(run("convert", adapter, out, "--base", base))
    assert loading.items() < printed.items()
    assert printed["lora.lora_restore_path"] == str(out / "0/model_params")
    ranks = {v.shape[-1] for k, v in restore(out / "0/model_params").items() if "lora_a" in k}
    assert ranks == {int(printed["lora.lora_rank"])}
    for given in (base, base_of(adapter)):
        assert_computes_as_peft(out, adapter, tmp_path, "--base", given)
    for pair in ((out, adapter), (adapter, out)):
        assert report_of("diff", *pair)["findings"] == []
        validate(pair[0], "--reference", pair[1], "--base", base)
    validate(out, "--base", base)


def test_the_way_back_gives_the_same_factors(peft, tmp_path, out):
    adapter = edited_adapter(peft / "patterns", tmp_path / "a", alpha_pattern={}, use_rslora=False)
    run("convert", adapter, tmp_path / "maxtext", "--base", base_of(peft / "patterns"))
    run("convert", tmp_path / "maxtext", out)
    assert report_of("diff", out, adapter)["findings"] == []
    widest = f"{PREFIX}model.layers.1.self_attn.q_proj.lora_A.weight"
    assert_same({"a": load_hf(out)[widest]}, {"a": load_hf(adapter)[widest]})


def test_a_maxtext_adapter_keeps_to_the_base_that_it_was_made_for(peft, tmp_path, out):
    adapter, base = peft / "plain", base_of(peft / "plain")
    run("convert", base, tmp_path / "paired")
    run("convert", base, tmp_path / "halved", "--model", "llama3-8b", "rope_type=default")
    words = ["--base", tmp_path / "halved"]
    refused(adapter, out, *words, "scan_layers=false", naming=["scan_layers=true"])
    run("convert", adapter, out, *words)
    refused(out, tmp_path / "x", "--base", tmp_path / "paired", naming=["RoPE order"])


@pytest.mark.parametrize(
    ("name", "naming"),
    [("resized", "lm_head"), ("stacked-experts", "experts"), ("embedding-factors", "lm_head")],
)
def test_what_maxtexts_lora_cannot_hold_is_refused(peft, name, naming, out):
    words = ["--base", base_of(peft / name), "--to", "maxtext"]
    refused(peft / name, out, *words, naming=[naming, "--to hf"])


@pytest.fixture
def exported(runs, tmp_path):
    run("convert", runs / "lora", tmp_path / "exported")
    return tmp_path / "exported"


@pytest.fixture(params=["no base", "hf", "maxtext"])
def base_words(request, golden, runs):
    bases = {"hf": golden("qwen3").hf, "maxtext": runs / "inputs/q3-mt"}
    return ["--base", bases[request.param]] if request.param in bases else []


def test_an_exported_adapter_is_validated_against_its_run(runs, exported, base_words):
    report = validate(exported, "--reference", runs / "lora", *base_words)
    assert report.check("compare")["status"] == "SUCCESS"
    assert report.check("forward")["status"] == ("SUCCESS" if base_words else "SKIPPED")
    assert report_of("diff", runs / "lora", exported, *base_words)["findings"] == []


def test_a_wrong_factor_or_alpha_fails(runs, exported, base_words, tmp_path):
    tensors = {name.removeprefix(PREFIX): value for name, value in load_hf(exported).items()}
    a, b = f"{KEY}.lora_A.weight", f"{KEY}.lora_B.weight"
    nudged = tensors[a].copy()
    nudged[1, 2] *= 1.01
    faults = [
        ({"tensors": {a: nudged}}, "lora-factor"),
        ({"tensors": {b: tensors[b][::-1].copy()}}, "lora-factor"),
        ({"tensors": {b: np.full_like(tensors[b], np.nan)}}, "lora-factor"),
        ({"lora_alpha": 8}, "lora-scale"),
        ({"use_rslora": True}, "lora-scale"),
        ({"tensors": {a: None, b: None}, "exclude_modules": [KEY]}, "missing-tensor"),
    ]
    for number, (edit, code) in enumerate(faults):
        wrong = edited_adapter(exported, tmp_path / str(number), **edit)
        assert code in codes(validate(wrong, "--reference", runs / "lora", *base_words, status=1))
        for other in (runs / "lora", exported):
            assert codes(report_of("diff", wrong, other, *base_words, status=1)) == {code}
    report_of("diff", exported, runs / "qlora", *base_words, status=1)


def test_a_narrower_adapter_is_only_a_warning(peft, tmp_path, out):
    run("convert", peft / "plain", out, "--base", base_of(peft / "plain"), "--dtype", "bfloat16")
    report = report_of("diff", out, peft / "plain")
    assert {finding["code"] for finding in report["findings"]} == {"precision-loss"}


def test_two_peft_adapters_differ_in_their_whole_weights_too(peft, tmp_path):
    adapter = peft / "saved-norms"
    norm = {"model.layers.0.input_layernorm.weight": np.ones(64, np.float32)}
    other = edited_adapter(adapter, tmp_path / "other", norm)
    assert report_of("diff", adapter, adapter)["findings"] == []
    assert codes(report_of("diff", other, adapter, status=1)) == {"saved-weight"}
    report_of("diff", other, adapter, "--base", base_of(adapter), status=1)

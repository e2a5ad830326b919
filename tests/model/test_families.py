"""Every family that `models` says it converts, against transformers' and MaxText's own results."""

import json

import numpy as np
import pytest
from support import (
    assert_same,
    ids,
    load_hf,
    logits,
    printed_arguments,
    recorded,
    restore,
    run,
    text_model,
    validate,
)

MODELS = json.loads(run("models", "--json").stdout)["models"]
FAMILIES = sorted({model["family"] for model in MODELS if "convert" in model["supports"]})
# Where the two frameworks compute different things, and what the config check must then name.
DISAGREEMENTS = {"olmo3": "YaRN"}


def goldens_of(family, golden):
    names = {model["name"] for model in MODELS if model["family"] == family}
    found = [model for model in golden.all() if model.name in names]
    assert found, f"{family} has no golden: see docs/architecture.md#adding-a-family"
    return found


@pytest.mark.parametrize("family", FAMILIES)
def test_family(golden, family, tmp_path):
    for model in goldens_of(family, golden):
        folder = tmp_path / model.folder.name
        folder.mkdir()
        for layout, other in zip(model.layouts, reversed(model.layouts), strict=True):
            check_conversions(model, layout, other, folder)
            check_logits(model, layout, folder)
        check_logits(model, "hf", folder)
        check_validation(model)
        check_decoding(model, folder)


def check_conversions(model, layout, other, folder):
    expected = restore(model / layout)
    scan = [f"scan_layers={layout == 'scanned'}", *model.version]
    text_only = [] if model.folder.name == "gemma3-multimodal" else ["use_multimodal=false"]
    run("convert", model.hf, folder / "import", *model.words, *scan, *text_only, "--force")
    assert_same(restore(folder / "import/0/items"), expected)
    run("convert", model / other, folder / "rescan", "--to", "maxtext", *scan, "--force")
    assert_same(restore(folder / "rescan/0/items"), expected)
    run("convert", model / layout, folder / "export", *model.words, "--force")
    if model.folder.name != "qwen3.5":  # Exported as published, which is not as it is saved.
        original = text_model(load_hf(model.hf)) if text_only else load_hf(model.hf)
        assert_same(load_hf(folder / "export"), original, atol=1.2e-7)
    validate(folder / "export", "--reference", model.hf, "--checks", "shapes,compare")


def check_logits(model, layout, folder):
    expected = recorded(model)
    words = [] if layout == "hf" else model.words
    found = logits(model / layout, expected["input_ids"][0], folder / "logits", *words)
    found = found[..., : expected["hf_logits"].shape[-1]]
    # MaxText rounds a tied head to bfloat16, and we do not.
    rounds = layout != "hf" and "lm_head.weight" not in load_hf(model.hf)
    wanted = expected["hf_logits" if layout == "hf" else "maxtext_logits"]
    np.testing.assert_allclose(found, wanted, rtol=0, atol=5e-2 if rounds else 1e-4)


def check_validation(model):
    known = DISAGREEMENTS.get(model.folder.name)
    words = [model / model.layouts[0], *model.words, "--reference", model.hf]
    report = validate(*words, status=1 if known else 0)
    failed = [check["name"] for check in report["checks"] if check["status"] != "SUCCESS"]
    assert failed == (["forward"] if known else [])
    told = [f["message"] + f["fix"] for f in report.beside_assumption if f["check"] == "config"]
    assert [known in text for text in told] == ([True] if known else [])


def check_decoding(model, folder):
    words = ["--tokens", ids([5, 9, 11]), "--max-tokens", "10", "--no-stop"]
    new = [int(token) for token in run("generate", model.hf, *words).stdout.split(",")]
    again = logits(model.hf, [5, 9, 11, *new], folder / "logits")
    assert again[0, 2:-1].argmax(-1).tolist() == new


@pytest.mark.parametrize("family", FAMILIES)
def test_family_needs_no_flags(golden, family, tmp_path):
    for model in goldens_of(family, golden):
        done = run("convert", model.hf, tmp_path / "orbax", "--force")
        arguments = [f"{k}={v}" for k, v in printed_arguments(done).items() if "path" not in k]
        known = model.folder.name == "olmo3"
        assert ("YaRN" in done.stderr) == known
        validate(tmp_path / "orbax", *arguments, "--reference", model.hf, status=int(known))
        run("convert", tmp_path / "orbax", tmp_path / "hf", "--force")
        findings = validate(tmp_path / "hf", "--reference", model.hf)["findings"]
        lacks_tower = family == "Gemma 4 E"
        assert [f["code"] for f in findings] == (["not-checked"] if lacks_tower else [])

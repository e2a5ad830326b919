"""Every family that `models` says it converts, against transformers' and MaxText's own results."""

import json

import numpy as np
import pytest
from support import (
    assert_same,
    ids,
    load_config,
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
DISAGREEMENTS = {"olmo3": "YaRN", "hy4-preview": "rotates halves", "llama4-17b-16e": "factor of 8"}
# These differ from their presets in a way that is not found from the shapes.
UNLIKE_ITS_PRESET = {
    "deepseek4-hca8",
    "glm5.2-744b",
    "qwen3.8-flash-next",
    "qwen3-vl-2b",
    "qwen3-vl-30b-a3b",
}
# These are too slight to fail the forward check.
SLIGHT = dict.fromkeys(["glm5.1-744b", "glm5.2-744b"], "epsilon of the latent norms")


def goldens_of(family, golden):
    names = {model["name"] for model in MODELS if model["family"] == family}
    found = [model for model in golden.all() if model.name in names]
    assert found, f"{family} has no golden: see docs/contributing.md#adding-a-family"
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
    has_tower = any("vision_encoder" in name for name in expected)
    text_only = [] if has_tower else ["use_multimodal=false"]
    for source in {model.hf, model.published}:
        run("convert", source, folder / "import", *model.words, *scan, *text_only, "--force")
        assert_same(restore(folder / "import/0/items"), expected)
    named = model.words if model.folder.name in UNLIKE_ITS_PRESET else []
    run("convert", model / other, folder / "rescan", "--to", "maxtext", *named, *scan, "--force")
    assert_same(restore(folder / "rescan/0/items"), expected)
    run("convert", model / layout, folder / "export", *model.words, "--force")
    if model.folder.name != "qwen3.5":  # Exported as published, which is not as it is saved.
        original = load_hf(model.published) if has_tower else text_model(load_hf(model.published))
        assert_same(load_hf(folder / "export"), original, atol=1.2e-7)
    validate(folder / "export", "--reference", model.hf, "--checks", "shapes,compare")


def check_logits(model, layout, folder):
    expected = recorded(model)
    # transformers does not have Kimi-K3.
    expected.setdefault("hf_logits", expected["maxtext_logits"])
    words = [] if layout == "hf" else model.words
    found = logits(model / layout, expected["input_ids"][0], folder / "logits", *words)
    found = found[..., : expected["hf_logits"].shape[-1]]
    # MaxText rounds a tied head to bfloat16, and we do not.
    has_head = any(name.endswith(("lm_head.weight", "head.weight")) for name in load_hf(model.hf))
    rounds = layout != "hf" and not has_head
    exact = 3e-4 if model.name == "kimi-k3" else 1e-4  # Delta attention magnifies rounding.
    wanted = expected["hf_logits" if layout == "hf" else "maxtext_logits"]
    np.testing.assert_allclose(found, wanted, rtol=0, atol=5e-2 if rounds else exact)


def check_validation(model):
    known = DISAGREEMENTS.get(model.folder.name)
    words = [model / model.layouts[0], *model.words, "--reference", model.hf]
    report = validate(*words, status=1 if known else 0)
    failed = [check["name"] for check in report["checks"] if check["status"] != "SUCCESS"]
    assert failed == (["forward"] if known else [])
    told = [f["message"] + f["fix"] for f in report.beside_assumption if f["check"] == "config"]
    known = known or SLIGHT.get(model.folder.name)
    assert [known in text for text in told] == ([True] if known else [])


def check_decoding(model, folder):
    words = ["--tokens", ids([5, 9, 11]), "--max-tokens", "10", "--no-stop"]
    new = [int(token) for token in run("generate", model.hf, *words).stdout.split(",")]
    again = logits(model.hf, [5, 9, 11, *new], folder / "logits")
    assert again[0, 2:-1].argmax(-1).tolist() == new


@pytest.mark.parametrize("family", FAMILIES)
def test_family_needs_no_flags(golden, family, tmp_path):
    for model in goldens_of(family, golden):
        known = DISAGREEMENTS.get(model.folder.name)
        # MaxText cannot compute Llama 4's RoPE scaling, so that import has to be asked for by name.
        named = ["--model", model.name] if family == "Llama 4" else []
        done = run("convert", model.hf, tmp_path / "orbax", "--force", *named)
        arguments = [f"{k}={v}" for k, v in printed_arguments(done).items() if "path" not in k]
        told = [text for text in DISAGREEMENTS.values() if text in done.stderr]
        assert told == ([known] if known else [])
        validate(tmp_path / "orbax", *arguments, "--reference", model.hf, status=int(bool(known)))
        run("convert", tmp_path / "orbax", tmp_path / "hf", "--force")
        findings = validate(tmp_path / "hf", "--reference", model.hf)["findings"]
        lacks_tower = family in (
            "Gemma 4 E",
            "Qwen3.8-Flash-Next",
        ) and "vision_config" in load_config(model.hf)
        assert [f["code"] for f in findings] == (["not-checked"] if lacks_tower else [])

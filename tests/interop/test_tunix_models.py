"""Real Tunix saves, restores and runs its own models. transformers and PEFT judge their exports."""

import shutil
import textwrap

import numpy as np
import pytest
from interop_support import Peer, assert_logits_agree, convert
from tiny_models import TOKENS
from tunix_cases import LORA_ALPHA, LORA_MODULES, LORA_RANK, TOWER_MODELS, TUNIX_MODELS

ALPHA = f"lora.lora_alpha={LORA_ALPHA}"
# PeftTrainer takes long to compile, and saves every model in the same way.
TRAINED = ["qwen2", "gemma2"]
FROM_MAXTEXT = ["qwen3-moe", "gemma3"]
# Tunix computes these otherwise than their config.json says.
DIFFERENT_IN_TUNIX = ["llama3", "gemma2-qkv"]


def tolerance_of(name):
    """As in tiny_models.py, linear attention and Gemma 4 magnify rounding."""
    if name == "gemma4-e":
        return 3e-3  # The gates on its per-layer inputs magnify it most.
    return 1e-3 if name.startswith(("qwen3.5", "gemma4")) else 1e-4


@pytest.fixture(scope="module")
def tunix(tmp_path_factory):
    return Peer("maxtext", "run_tunix.py", tmp_path_factory.mktemp("tunix"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tunix-models")


def job(action, folder, name, **more):
    return {"action": action, "base": folder / name / "hf", "config": TUNIX_MODELS[name], **more}


@pytest.fixture(scope="module")
def saved(tunix, folder):
    """Tunix's logits for each run, which lies in FOLDER/NAME/full or FOLDER/NAME/lora."""
    jobs = {}
    for name in TUNIX_MODELS:
        jobs[f"{name}-base"] = job("make_base", folder, name)
        jobs[name] = job("fine_tune", folder, name, run=folder / name / "full", tokens=TOKENS)
    for name, modules in LORA_MODULES.items():
        lora = {"module_path": modules, "rank": LORA_RANK, "alpha": LORA_ALPHA}
        jobs[f"{name}-lora"] = jobs[name] | {"run": folder / name / "lora", "lora": lora}
    return tunix.run(jobs)


@pytest.fixture(scope="module")
def restored(tunix, folder, saved):
    def prepare(case):
        name, _, way = case.partition("+")
        source, root = folder / name / "hf", folder / name / f"import-{way}"
        if way == "maxtext":
            convert(source, folder / name / "maxtext")
            source = folder / name / "maxtext"
        tower = ["use_multimodal=true"] if name in TOWER_MODELS else []
        printed = convert(source, root, "--tree", "tunix", *tower).stdout
        code = textwrap.dedent(printed.split("`config`:\n")[1])
        run = root if way == "trained" else ""
        return job("restore", folder, name, code=code, tokens=TOKENS, run=run)

    cases = [*TUNIX_MODELS, *(f"{name}+maxtext" for name in FROM_MAXTEXT)]
    return tunix.run_each([*cases, *(f"{name}+trained" for name in TRAINED)], prepare)


@pytest.fixture(scope="module")
def exported(tunix, folder, saved, restored):
    """The logits that transformers, or PEFT, computes for each export."""

    def prepare(case):
        name, way = case.split("+")
        own, output = folder / name, folder / name / f"export-{way}"
        base = ("--base", own / "hf")
        if way == "base":
            return {"action": "transformers_logits", "path": own / "hf", "tokens": TOKENS}
        if way == "trained":
            convert(own / "import-trained", output)
        elif way == "full":
            convert(own / "full", output, *base)
        else:
            convert(own / "lora", output, *base, ALPHA, "--to", way)
        judged = {"action": "transformers_logits", "path": output, "tokens": TOKENS}
        if way != "peft":
            return judged
        # An adapter cannot change its base's config.json, so it gets the merged model's.
        return judged | {"path": own / "hf", "adapter": output, "config": own / "export-hf"}

    cases = [f"{name}+{way}" for name in TUNIX_MODELS for way in ("base", "full")]
    cases += [f"{name}+{way}" for name in LORA_MODULES for way in ("hf", "peft")]
    return tunix.run_each([*cases, *(f"{name}+trained" for name in TRAINED)], prepare)


@pytest.mark.parametrize("name", TUNIX_MODELS)
def test_export_has_tunixs_logits(name, saved, exported):
    expected = saved[name]["logits"]
    assert_logits_agree(exported[f"{name}+full"]["logits"], expected, tolerance_of(name))
    assert np.abs(exported[f"{name}+base"]["logits"] - expected).max() > 0.1


@pytest.mark.parametrize("name", LORA_MODULES)
@pytest.mark.parametrize("target", ["hf", "peft"])
def test_lora_export_has_tunixs_logits(name, target, saved, exported):
    expected = saved[f"{name}-lora"]["logits"]
    assert_logits_agree(exported[f"{name}+{target}"]["logits"], expected, tolerance_of(name))
    assert np.abs(exported[f"{name}+base"]["logits"] - expected).max() > 0.1


@pytest.mark.parametrize("name", TUNIX_MODELS)
def test_tunix_restores_an_import(name, restored, exported):
    assert restored[name]["distance_from_own_loader"] == 0
    found, original = restored[name]["logits"], exported[f"{name}+base"]["logits"]
    if name in DIFFERENT_IN_TUNIX:
        assert np.abs(found - original).max() > 0.01
    else:
        assert_logits_agree(found, original, tolerance_of(name))


@pytest.mark.parametrize("name", FROM_MAXTEXT)
def test_tunix_restores_an_import_from_maxtext(name, restored, exported):
    result = restored[f"{name}+maxtext"]
    assert result["distance_from_own_loader"] < 1e-6
    assert_logits_agree(result["logits"], exported[f"{name}+base"]["logits"])


@pytest.mark.parametrize("name", TRAINED)
def test_run_that_continues_an_import_exports_without_flags(name, restored, exported):
    trained = restored[f"{name}+trained"]["logits"]
    assert np.abs(trained - restored[name]["logits"]).max() > 0.1
    assert_logits_agree(exported[f"{name}+trained"]["logits"], trained)


def test_tunix_resumes_from_a_train_state_that_was_maxtexts(tunix, folder, restored):
    name = "qwen2"
    own, plain = folder / name, ["--train-state", "gradient_clipping_threshold=0"]
    restored[f"{name}+trained"]
    shutil.copytree(own / "import-trained", own / "original")
    convert(own / "original", own / "state-linen", *plain, "--tree", "linen")
    convert(own / "state-linen", own / "state-back", *plain, "--tree", "tunix")
    convert(own / "original", own / "weights-alone", "--tree", "tunix")
    runs = ("original", "state-back", "weights-alone")
    found = tunix.run({r: job("resume", folder, name, run=own / r, tokens=TOKENS) for r in runs})
    assert_logits_agree(found["state-back"]["logits"], found["original"]["logits"])
    assert np.abs(found["weights-alone"]["logits"] - found["original"]["logits"]).max() > 0.01

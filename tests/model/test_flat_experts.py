"""Trees saved with moe_flat_fsdp_weights, which have the rows of all experts on one axis."""

import json

import numpy as np
import pytest
import safetensors.numpy
from support import (
    assert_same,
    load_hf,
    logits,
    printed_arguments,
    recorded,
    report_of,
    restore,
    run,
    validate,
)

FLAT = "moe_flat_fsdp_weights=true"
MIXTURES = ["mixtral", "qwen3-moe", "deepseek2", "deepseek3", "gpt-oss", "qwen3-next", "qwen3.5"]


def case_of(flat_experts, name):
    folder = flat_experts / name
    words = json.loads((folder / "words.json").read_text())
    return folder / "flat.safetensors", folder / "usual.safetensors", words


@pytest.mark.parametrize("case", ["scanned", "unscanned"])
def test_maxtexts_flat_tree_is_its_usual_model(flat_experts, case, tmp_path):
    flat, usual, words = case_of(flat_experts, case)
    listed = json.loads(run("blueprint", *words, FLAT, "--json").stdout)["tensors"]
    tensors = safetensors.numpy.load_file(flat)
    assert listed == {"params-" + k.replace(".", "-"): list(v.shape) for k, v in tensors.items()}

    report = validate(flat, *words, "--checks", "shapes,values,trace")
    assert any(FLAT in finding["fix"] for finding in report["findings"])
    report_of("diff", flat, usual, *words)
    for file in (flat, usual):
        run("convert", file, tmp_path / file.stem, *words)
        (tmp_path / f"{file.stem}-direct").mkdir()
        sampler = tmp_path / f"{file.stem}-direct/sampler.safetensors"
        run("rollout", file, sampler, *words, "--target", "direct", "--shards", "1")
    assert_same(load_hf(tmp_path / "flat"), load_hf(tmp_path / "usual"))
    assert_same(load_hf(tmp_path / "flat-direct"), load_hf(tmp_path / "usual-direct"))
    both = [
        logits(file, [1, 5, 2, 9], tmp_path / f"{file.stem}.out", *words) for file in (flat, usual)
    ]
    np.testing.assert_allclose(*both, atol=1e-5)

    run("convert", usual, tmp_path / "made", *words, FLAT, "--to", "maxtext")
    made = restore(tmp_path / "made/0/items")
    assert_same({k.removeprefix("params.params."): v for k, v in made.items()}, tensors)


def test_values_name_the_expert(flat_experts, tmp_path):
    flat, _, words = case_of(flat_experts, "scanned")
    tensors = safetensors.numpy.load_file(flat)
    tensors["decoder.layers.moe_block.wo"][3 * 7 + 6, 2, 0] = np.nan
    safetensors.numpy.save_file(tensors, tmp_path / "tree")
    error = validate(tmp_path / "tree", *words, "--checks", "values", status=1).error
    assert error["layer"] == 2
    assert "expert 3" in error["message"]


@pytest.mark.parametrize(
    ("family", "more"),
    [*((family, []) for family in MIXTURES), ("qwen3-moe", ["moe_use_fused_gmm3d=true"])],
)
def test_a_flat_import_computes_the_same(golden, family, more, tmp_path, out):
    model = golden(family)
    done = run("convert", model.hf, out, *model.words, FLAT, *more)
    assert printed_arguments(done)["moe_flat_fsdp_weights"] == "true"
    validate(out, "--reference", model.hf, "--checks", "shapes,values,compare")
    expected = recorded(model)
    found = logits(out, expected["input_ids"][0], tmp_path / "logits")
    np.testing.assert_allclose(found.squeeze(), expected["hf_logits"][0], atol=2e-4)

import numpy as np
import pytest
import safetensors.numpy
from support import DENSE, edited_hf, edited_tree, load_hf, random_llama, report_of, run, validate

from faults.catalogue import CATALOGUE
from faults.trial import run_clean, run_fault

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.mark.parametrize("family", [*DENSE, "deepseek3"])
def test_goldens_are_equal_across_formats_and_layouts(golden, family):
    model = golden(family)
    elements = sum(tensor.size for tensor in load_hf(model.hf).values())
    for first, second in [("hf", "scanned"), ("unscanned", "hf"), ("scanned", "unscanned")]:
        report = report_of("diff", model / first, model / second)
        assert report["findings"] == []
        assert report.check("compare")["elements"] >= elements


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_rounding_is_expected_in_either_order(golden, family, tmp_path):
    original = golden(family).hf
    run("convert", original, tmp_path / "narrow", "--dtype", "bfloat16")
    run("convert", tmp_path / "narrow", tmp_path / "back")
    for other in (original, tmp_path / "back"):
        report_of("diff", tmp_path / "narrow", other)
        report_of("diff", other, tmp_path / "narrow")


def test_one_bit_is_a_difference_with_its_place_and_size(golden, tmp_path):
    qwen = golden("qwen3")
    up = load_hf(qwen.hf)[UP].copy()
    up[7, 9] = np.nextafter(up[7, 9], 1)
    error = report_of(
        "diff", qwen / "scanned", edited_hf(qwen.hf, tmp_path / "hf", {UP: up}), status=1
    ).error
    assert (error["code"], error["layer"], error["differing"]) == ("unexplained", 1, 1)
    assert error["tensor"] == "params.params.decoder.layers.mlp.wi_1.kernel"
    assert error["reference_tensor"] == UP
    assert 0 < error["max_abs_error"] < 1e-7


def test_fine_tune_is_unexplained_and_sized(golden, tmp_path):
    random = np.random.default_rng(0)
    tuned = {
        name: (t * random.normal(1, 0.002, t.shape)).astype(np.float32)
        for name, t in load_hf(golden("llama").hf).items()
    }
    source = edited_hf(golden("llama").hf, tmp_path / "hf", tuned)
    errors = report_of("diff", golden("llama") / "scanned", source, status=1).errors
    assert len(errors) == len(tuned)
    assert all(e["code"] == "unexplained" and 1e-3 < e["relative_error"] < 4e-3 for e in errors)


def test_experts_out_of_order(golden, tmp_path):
    def reorder(tensors):
        stack = tensors["decoder.moe_layers.DeepSeekMoeBlock_0.MoeBlock_0.wo"]
        stack[[1, 4], 2] = stack[[4, 1], 2]

    model = golden("deepseek3")
    file = edited_tree(model / "scanned", tmp_path / "flat", reorder)
    errors = report_of("diff", file, model.hf, status=1).errors
    assert [(e["code"], e["layer"], e["expert"]) for e in errors] == [
        ("expert-order", 4, 1),
        ("expert-order", 4, 4),
    ]


def test_missing_layer_is_a_difference(golden, tmp_path):
    def drop_last(tensors):
        tensors.update({k: v[:, :2] for k, v in tensors.items() if ".layers." in k})

    file = edited_tree(golden("llama") / "scanned", tmp_path / "flat", drop_last)
    for words in ([file, golden("llama").hf], [golden("llama").hf, file]):
        assert {e["layer"] for e in report_of("diff", *words, status=1).errors} == {2}


def test_trees_that_are_no_models_are_matched_by_name(fixtures, tmp_path):
    report_of(
        "diff", fixtures / "dtypes_zarr2/checkpoint", fixtures / "dtypes_zarr2/expected.safetensors"
    )
    safetensors.numpy.save_file({"ids": np.array([1, 2**60 + 1]), "a": np.ones(1)}, tmp_path / "a")
    safetensors.numpy.save_file({"ids": np.array([1, 2**60]), "b": np.ones(1)}, tmp_path / "b")
    errors = report_of("diff", tmp_path / "a", tmp_path / "b", status=1).errors
    assert {e["tensor"]: e["code"] for e in errors} == {
        "a": "extra-tensor",
        "b": "missing-tensor",
        "ids": "unexplained",
    }


def test_reference_of_another_architecture_is_refused(golden):
    words = [golden("llama") / "scanned", *golden("llama").words, "--reference", golden("qwen3").hf]
    assert "another architecture" in run("validate", *words, status=2).stderr


def test_config_check_compares_by_meaning(golden):
    gemma = golden("gemma3")
    words = [gemma / "scanned", *gemma.words, "--reference", gemma.hf, "--checks", "config"]
    assert "stop ids" in validate(*words).check("config")["not_compared"]
    error = validate(*words, "local_rope_max_timescale=1e6", status=1).error
    assert (error["actual"], error["expected"]) == ("1000000", "10000")
    assert "local_rope_max_timescale" in error["fix"]


@pytest.mark.parametrize("number", range(len(CATALOGUE)), ids=[f.title for f in CATALOGUE])
def test_seeded_fault_is_caught_and_named(number, tmp_path):
    fault = CATALOGUE[number]
    family = fault.families[number % len(fault.families)]
    dtype = "float32" if fault.float32_only or number % 3 == 0 else "bfloat16"
    outcome = run_fault(tmp_path, fault, family, dtype, seed=number)
    assert outcome.failed_checks and outcome.named, outcome.findings


@pytest.mark.parametrize("family", DENSE)
@pytest.mark.parametrize(("dtype", "kind"), [("bfloat16", "export"), ("float32", "cast")])
def test_clean_conversion_raises_no_alarm(family, dtype, kind, tmp_path):
    assert run_clean(tmp_path, family, dtype, kind, seed=1).findings == []


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_cast_on_the_way_back_is_no_difference(dtype, tmp_path):
    sizes = {
        "embed": 512,
        "heads": 8,
        "kv_heads": 1,
        "head": 128,
        "mlp": 8,
        "layers": 4,
        "vocab": 8,
    }
    original = random_llama(tmp_path / "hf", dtype=np.float32, **sizes)
    run("convert", original, tmp_path / "maxtext")
    run("convert", tmp_path / "maxtext", tmp_path / "back", "--dtype", dtype)
    run("convert", original, tmp_path / "cast", "--to", "hf", "--dtype", dtype)
    for first, second in [(tmp_path / "back", original), (tmp_path / "maxtext", tmp_path / "cast")]:
        report_of("diff", first, second)
        report_of("diff", second, first)


def test_query_with_neither_reorder_nor_scale(golden, tmp_path):
    name = "decoder.layers_1.self_attention.query.kernel"
    plain = load_hf(golden("llama").hf)["model.layers.1.self_attn.q_proj.weight"].T.reshape(
        32, 4, 8
    )
    file = edited_tree(
        golden("llama") / "unscanned", tmp_path / "f", lambda t: t.update({name: plain})
    )
    error = report_of("diff", file, golden("llama").hf, status=1).error
    assert error["code"] == "rotary-order"
    assert "not folded" in error["message"]


def test_feature_on_one_side_is_a_config_mismatch(golden, tmp_path):
    source = edited_hf(golden("llama").hf, tmp_path / "hf", partial_rotary_factor=0.5)
    report = validate(source, "--reference", golden("llama").hf, status=1)
    assert "partial_rotary_factor" in report.error["message"]

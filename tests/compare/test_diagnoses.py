"""A fault is named only on evidence, the largest first, and our own folds are no fault."""

import numpy as np
import pytest
from support import (
    BF16,
    edited_hf,
    load_hf,
    printed_arguments,
    random_llama,
    report_of,
    run,
    validate,
)

GATE, UP = (f"model.layers.1.mlp.{name}_proj.weight" for name in ("gate", "up"))
QUERY = "model.layers.1.self_attn.q_proj.weight"
NORM = "model.layers.1.input_layernorm.weight"
FINAL = "model.norm.weight"
SIZES = {"embed": 36, "heads": 3, "kv_heads": 1, "head": 12, "mlp": 40, "layers": 2, "vocab": 32}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return random_llama(tmp_path_factory.mktemp("plain") / "hf", dtype=np.float32, **SIZES)


def nudged(tensor, steps=1, index=5):
    """With the last bit of one element moved."""
    changed = tensor.copy()
    bits = changed.reshape(-1).view(f"i{tensor.itemsize}")
    bits[index] += steps
    return changed


def codes(subject, reference):
    return [error["code"] for error in report_of("diff", subject, reference, status=1).errors]


def test_opposite_last_bits_are_no_swap(plain, tmp_path):
    tensors = load_hf(plain)
    changes = {GATE: nudged(tensors[GATE]), UP: nudged(tensors[UP], -1)}
    assert codes(edited_hf(plain, tmp_path / "a", changes), plain) == ["unexplained"] * 2


def test_reordered_neurons_are_no_swap(plain, tmp_path):
    changes = {name: load_hf(plain)[name][::-1].copy() for name in (GATE, UP)}
    assert codes(edited_hf(plain, tmp_path / "a", changes), plain) == ["unexplained"] * 2


def test_gate_and_up_dealt_row_by_row_are_named(plain, tmp_path):
    fused = np.concatenate([load_hf(plain)[GATE], load_hf(plain)[UP]])
    changes = {GATE: fused[0::2].copy(), UP: fused[1::2].copy()}
    assert codes(edited_hf(plain, tmp_path / "a", changes), plain) == ["gate-up-swapped"] * 2


# Weights in which one last bit fits a hypothesis: lost precision, a lost chunk, an offset,
# and another norm as the source.
@pytest.mark.parametrize(
    ("name", "prepare"),
    [
        (UP, lambda tensor: tensor.astype(BF16).astype(np.float32)),
        (UP, np.zeros_like),
        (NORM, lambda tensor: (200 * tensor).astype(BF16)),
        (NORM, np.ones_like),
    ],
)
def test_one_last_bit_names_no_fault(plain, name, prepare, tmp_path):
    tensors = load_hf(plain)
    tensors |= {FINAL: np.ones_like(tensors[FINAL]), name: prepare(tensors[name])}
    first = edited_hf(plain, tmp_path / "a", tensors)
    second = edited_hf(first, tmp_path / "b", {name: nudged(tensors[name])})
    assert codes(first, second) == codes(second, first) == ["unexplained"]


def test_one_last_bit_is_not_excused_as_two_casts(tmp_path):
    sizes = SIZES | {"embed": 64, "heads": 4, "head": 16}
    original = random_llama(tmp_path / "hf", **sizes)
    run("convert", original, tmp_path / "maxtext")
    changed = edited_hf(original, tmp_path / "b", {QUERY: nudged(load_hf(original)[QUERY])})
    assert codes(tmp_path / "maxtext", changed) == ["unexplained"]


def test_largest_difference_is_first_and_stands_alone(plain, tmp_path):
    tensors = load_hf(plain)
    changes = {name: nudged(tensor) for name, tensor in tensors.items()}
    changes[NORM] = tensors[NORM] * np.linspace(0, 1, 36, dtype=np.float32)
    changed = edited_hf(plain, tmp_path / "a", changes)
    errors = report_of("diff", changed, plain, status=1).errors
    sizes = [error["relative_error"] for error in errors]
    assert errors[0]["tensor"] == NORM and sizes == sorted(sizes, reverse=True)
    first, second, *_ = run("diff", changed, plain, status=1).stdout.split("\nerror ")[1:]
    assert NORM in first and "more like it" not in first
    assert "more like it" in second


def test_nan_among_small_differences_is_first(plain, tmp_path):
    tensors = load_hf(plain)
    changes = {QUERY: tensors[QUERY] * np.float32(1.001), UP: nudged(tensors[UP])}
    changes[UP][3, 3] = np.nan
    text = run("diff", edited_hf(plain, tmp_path / "a", changes), plain, status=1).stdout
    assert text.index(UP) < text.index(QUERY)


@pytest.mark.parametrize(
    ("family", "offset", "advice"),
    [
        ("qwen3-next", 1, "Subtract 1. In Qwen3-Next, this norm is zero-centred on both sides"),
        ("llama", -1, "Add 1. In Llama, this norm is stored as it is used on both sides"),
        ("gemma2", 1, "Subtract 1. Hugging Face's Gemma 2 stores this norm less one"),
    ],
)
def test_norm_offset_advice_is_the_familys(golden, family, offset, advice, tmp_path):
    original = golden(family).hf
    changed = edited_hf(original, tmp_path / "a", {NORM: load_hf(original)[NORM] + offset})
    error = report_of("diff", changed, original, status=1).error
    assert error["code"] == "norm-offset" and error["fix"].startswith(advice)


class Tied:
    """A tied Llama, its import, and an export as if it had been trained with MaxText's default."""

    SCALED = "normalize_embedding_logits=true"

    def __init__(self, folder, dtype):
        untied = random_llama(folder / "untied", dtype=dtype, **SIZES)
        self.hf = edited_hf(
            untied, folder / "hf", {"lm_head.weight": None}, tie_word_embeddings=True
        )
        self.maxtext, self.export = folder / "maxtext", folder / "export"
        printed = printed_arguments(run("convert", self.hf, self.maxtext))
        assert printed["normalize_embedding_logits"] == "false"
        run("convert", self.maxtext, self.export, self.SCALED)


@pytest.fixture(scope="module", params=[np.float32, BF16], ids=["float32", "bfloat16"])
def tied(request, tmp_path_factory):
    return Tied(tmp_path_factory.mktemp("tied"), request.param)


def test_export_with_the_logit_scale_folded_passes_all_six(tied):
    for subject, reference in [(tied.export, tied.maxtext), (tied.maxtext, tied.export)]:
        report = validate(subject, "--reference", reference, tied.SCALED)
        assert [check["status"] for check in report["checks"]] == ["SUCCESS"] * 6
        assert report["findings"] == []


def test_logit_scale_is_named_where_it_is_present_or_absent(tied):
    for subject, reference, words, factor in [
        (tied.export, tied.hf, [], "0.1667"),
        (tied.hf, tied.export, [], "6"),
        (tied.export, tied.maxtext, [], "0.1667"),
        (tied.hf, tied.maxtext, [tied.SCALED], "6"),
        (tied.maxtext, tied.hf, [tied.SCALED], "0.1667"),
    ]:
        error = report_of("diff", subject, reference, *words, status=1).error
        assert error["code"] == "logit-scale"
        assert f"is {factor} times" in error["message"]
        assert "normalize_embedding_logits" in error["message"]


def test_unfolded_logit_scale_fails_config_and_forward(tied):
    for subject, reference in [(tied.hf, tied.maxtext), (tied.maxtext, tied.hf)]:
        words = [subject, "--reference", reference, "--checks", "config,forward"]
        report = validate(*words, tied.SCALED, status=1)
        assert [error["code"] for error in report.errors] == ["config-mismatch", "diverges"]
        assert "normalize_embedding_logits=false" in report.errors[0]["fix"]
        validate(*words, "normalize_embedding_logits=false")


@pytest.mark.parametrize(
    ("name", "mistake", "code"),
    [
        (FINAL, lambda norm: norm / 6, "logit-scale"),
        (QUERY, lambda kernel: kernel * 12**0.5, "query-scale"),
        (NORM, lambda norm: norm - 1, "norm-offset"),
        (FINAL, lambda norm: norm / 4, "unexplained"),
        (NORM, lambda norm: norm[::-1] - 1, "unexplained"),
    ],
)
def test_wrong_fold_stands_out_from_training(plain, name, mistake, code, tmp_path):
    random = np.random.default_rng(0)
    tuned = {name: t * random.normal(1, 0.002, t.shape) for name, t in load_hf(plain).items()}
    tuned[name] = mistake(tuned[name])
    changed = edited_hf(plain, tmp_path / "a", {k: t.astype(np.float32) for k, t in tuned.items()})
    first, *rest = report_of("diff", changed, plain, status=1).errors
    assert (first["tensor"], first["code"]) == (name, code)
    assert {error["code"] for error in rest} == {"unexplained"}


def test_zero_centred_norm_cannot_take_the_logit_scale(golden, tmp_path, out):
    head = {"lm_head.weight": None}
    source = edited_hf(golden("qwen3-next").hf, tmp_path / "hf", head, tie_word_embeddings=True)
    run("convert", source, tmp_path / "maxtext")
    assert Tied.SCALED in run("convert", tmp_path / "maxtext", out, Tied.SCALED, status=2).stderr
    run("convert", tmp_path / "maxtext", out)


def test_last_line_says_what_was_skipped(plain, tmp_path):
    page = tmp_path / "report.html"
    done = run("validate", plain, "--checks", "values,config,forward", "--report", page)
    verdict = "SUCCESS: 0 errors, 0 warnings; 2 of 3 checks skipped (config, forward)"
    assert done.stdout.splitlines()[-1] == verdict
    assert verdict in page.read_text().splitlines()[-1]
    assert run("validate", plain).stdout.splitlines()[-1] == "SUCCESS: 0 errors, 0 warnings"

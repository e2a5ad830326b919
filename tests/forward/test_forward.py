"""`logits`, `generate` and the forward check. "Gap" is a blind spot of MaxText's validation."""

import json

import numpy as np
import pytest
from support import (
    edited_hf,
    edited_tree,
    ids,
    llama_in_maxtext,
    load_hf,
    logits,
    random_llama,
    recorded,
    run,
    save_orbax,
    validate,
)

FORWARD = ("--checks", "forward")


@pytest.mark.parametrize("family", ["qwen3", "gemma2"])
def test_a_tied_head_is_not_rounded(golden, family, out):
    model = golden(family)
    expected = recorded(model)["hf_logits"]
    found = logits(model / "scanned", recorded(model)["input_ids"][0], out, *model.words)
    np.testing.assert_allclose(found[..., : expected.shape[-1]], expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("layout", ["fused_qkv=true", "fused_mlp=true", "param_scan_axis=0"])
def test_other_layouts_give_the_same_logits(golden, layout, tmp_path, out):
    expected = recorded(golden("qwen2.5"))
    run("convert", golden("qwen2.5").hf, tmp_path / "orbax", layout)
    found = logits(tmp_path / "orbax", expected["input_ids"][0], out)
    np.testing.assert_allclose(found, expected["hf_logits"], rtol=0, atol=1e-4)


def test_tiles_and_scratch_change_nothing(tmp_path, out):
    sizes = {"embed": 320, "heads": 10, "kv_heads": 2, "head": 64, "mlp": 7001, "layers": 2}
    hf = random_llama(tmp_path / "hf", vocab=17001, **sizes)
    tree = save_orbax(tmp_path / "tree", llama_in_maxtext(hf))
    tokens = range(0, 17001, 100)
    expected = logits(hf, tokens, out, "--threads", "1")
    found = logits(
        tree, tokens, out, "--model", "llama3.1-8b", "--memory", "64MiB", "--threads", "3"
    )
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)
    words = ["logits", hf, "--tokens", ids([1] * 2000), "--output", out, "--memory", "8MiB"]
    assert "needs --memory" in run(*words, status=2).stderr


@pytest.mark.parametrize("family", ["llama", "gemma2", "gemma3"])
def test_cached_decoding_equals_rerunning_the_prefix(golden, family, out):
    model = golden(family)
    words = ["--tokens", "5,9,11", "--max-tokens", "12", "--no-stop", *model.words]
    new = [int(t) for t in run("generate", model / "scanned", *words).stdout.split(",")]
    assert len(new) == 12
    assert logits(model.hf, [5, 9, 11, *new], out)[0, 2:-1].argmax(-1).tolist() == new


def test_decoding_is_the_same_however_many_weights_are_kept(tmp_path):
    sizes = {"embed": 320, "heads": 10, "kv_heads": 2, "head": 64, "mlp": 7001, "layers": 2}
    hf = random_llama(tmp_path / "hf", vocab=17001, **sizes)
    tree = save_orbax(tmp_path / "tree", llama_in_maxtext(hf))
    run("convert", hf, tmp_path / "raw")
    words = ["--tokens", "5,9,11", "--max-tokens", "6", "--no-stop", "--threads", "3"]
    new = [int(t) for t in run("generate", hf, *words).stdout.split(",")]
    assert logits(hf, [5, 9, 11, *new], tmp_path / "out")[0, 2:-1].argmax(-1).tolist() == new
    for source in [[hf], [tmp_path / "raw"], [tree, "--model", "llama3.1-8b"]]:
        for memory in ["64MiB", "128MiB", "1GiB"]:
            assert run("generate", *source, *words, "--memory", memory).stdout.strip() == ids(new)


def test_generate_ends_at_a_stop_id(golden, tmp_path):
    new = run("generate", golden("llama").hf, "--tokens", "5,9").stdout.strip().split(",")
    stopping = edited_hf(golden("llama").hf, tmp_path / "hf", eos_token_id=int(new[2]))
    stopped = run("generate", stopping, "--tokens", "5,9").stdout.strip().split(",")
    assert stopped == new[: new.index(new[2]) + 1]


@pytest.mark.parametrize(("tokens", "text"), [("1,80", "0 to 79"), ("", "empty"), ("1,-2", "-2")])
def test_bad_tokens(golden, tokens, text, out):
    done = run("logits", golden("llama").hf, "--tokens", tokens, "--output", out, status=2)
    assert text in done.stderr
    assert not out.exists()


def test_each_faulty_block_is_named_and_no_other(golden, tmp_path):
    def damage(tensors):
        tensors["decoder.layers_3.self_attention.out.kernel"] *= -1
        tensors["decoder.layers_7.pre_ffw_norm.scale"] += 1
        tensors["decoder.layers_11.mlp.wo.kernel"][3] = 0

    gemma = golden("gemma3")
    file = edited_tree(gemma / "unscanned", tmp_path / "flat", damage)
    report = validate(file, *gemma.words, "--reference", gemma.hf, *FORWARD, status=1)
    blocks = [(error["layer"], error["block"]) for error in report.errors]
    assert blocks == [(3, "attention"), (7, "norm"), (11, "mlp")]
    assert report.check("forward")["first_divergence"] == "layer 3: attention"
    assert len(report.check("forward")["layers"]) == 14


def test_only_operations_with_the_same_operands_are_shared(golden, tmp_path):
    qwen = golden("qwen3")
    words = [*qwen.words, "--reference", qwen.hf, *FORWARD]
    same = validate(qwen / "scanned", *words).check("forward")
    # Seven products and one attention in each layer, and the head.
    assert same["shared_operations"] == 8 * len(same["layers"]) + 1
    assert same["max_logit_difference"] == 0

    def flip_lowest_bit(tensors):
        tensors["decoder.layers.mlp.wo.kernel"].view(np.uint8)[-1, 1, 0] ^= 1

    file = edited_tree(qwen / "scanned", tmp_path / "flat", flip_lowest_bit)
    flipped = validate(file, *words).check("forward")
    assert flipped["shared_operations"] == same["shared_operations"] - 1


def test_metrics_equal_numpys_gap_10(golden, tmp_path, out):
    llama = golden("llama")
    other = edited_hf(llama.hf, tmp_path / "hf", rms_norm_eps=0.5)
    tokens = range(40)
    m, g = (logits(path, tokens, out)[0].astype(np.float64) for path in (other, llama.hf))
    log_q, log_p = (x - np.log(np.exp(x).sum(-1, keepdims=True)) for x in (m, g))
    kl = (np.exp(log_p) * (log_p - log_q)).sum(-1)
    words = ["--reference", llama.hf, *FORWARD, "--tokens", ids(tokens)]
    found = validate(other, *words, status=1).check("forward")
    assert [found["max_kl"], found["mean_kl"]] == pytest.approx([kl.max(), kl.mean()], rel=1e-4)
    assert found["max_logit_difference"] == pytest.approx(np.abs(m - g).max(), rel=1e-4)
    assert found["top1_agreement"] == (m.argmax(-1) == g.argmax(-1)).mean()


def test_short_axis_is_not_repeated_to_fit_gap_9(golden, tmp_path, out):
    llama = golden("llama")
    name = "decoder.layers.self_attention.key.kernel"
    file = edited_tree(
        llama / "scanned", tmp_path / "f", lambda t: t.update({name: t[name][:, :, :1]})
    )
    assert (
        name in run("logits", file, "--tokens", "1", "--output", out, *llama.words, status=2).stderr
    )
    report = validate(file, *llama.words, "--reference", llama.hf, status=1)
    assert report.check("forward")["status"] == "SKIPPED"


def test_constant_added_to_the_logits_is_caught_gap_10(golden, tmp_path):
    llama = golden("llama")
    shifted = {"lm_head.weight": load_hf(llama.hf)["lm_head.weight"] + 1}
    report = validate(
        edited_hf(llama.hf, tmp_path / "hf", shifted), "--reference", llama.hf, *FORWARD, status=1
    )
    assert report.check("forward")["max_kl"] < 1e-9
    assert report.error["block"] == "head"


def test_logits_beyond_the_smaller_vocabulary_are_caught_gap_10(golden, tmp_path):
    llama = golden("llama")
    tensors = load_hf(llama.hf)
    longer = {k: np.concatenate([t, t[:4]]) for k, t in tensors.items() if len(t) == 80}
    source = edited_hf(llama.hf, tmp_path / "hf", longer, vocab_size=84)
    for first, second in [(source, llama.hf), (llama.hf, source)]:
        assert (
            validate(first, "--reference", second, *FORWARD, status=1).error["code"]
            == "vocab-padding"
        )


@pytest.mark.parametrize("factor", [1000, 0, np.nan])
def test_scaled_zero_or_nan_layer_diverges_gap_11(golden, factor, tmp_path):
    llama, name = golden("llama"), "model.layers.1.mlp.down_proj.weight"
    source = edited_hf(
        llama.hf, tmp_path / "hf", {name: load_hf(llama.hf)[name] * np.float32(factor)}
    )
    error = validate(source, "--reference", llama.hf, *FORWARD, status=1).error
    assert (error["layer"], error["block"]) == (1, "mlp")


def test_layer_on_one_side_only_fails_gap_11(golden, tmp_path):
    llama = golden("llama")
    last = {name: None for name in load_hf(llama.hf) if "layers.2." in name}
    short = edited_hf(llama.hf, tmp_path / "hf", last, num_hidden_layers=2)
    assert (
        validate(short, "--reference", llama.hf, *FORWARD, status=1).error["code"] == "layer-count"
    )


def test_decoding_is_on_request_and_nonsense_fails_gap_12(golden, tmp_path):
    llama = golden("llama")
    words = ["--reference", llama.hf, *FORWARD, *llama.words]
    assert "decodes" not in validate(llama / "scanned", *words).check("forward")
    (decode,) = validate(llama / "scanned", *words, "--decode").check("forward")["decodes"]
    assert decode["continuation"] == decode["reference_continuation"]
    file = edited_tree(
        llama / "scanned", tmp_path / "f", lambda t: t["decoder.decoder_norm.scale"].__imul__(-1)
    )
    assert "decode-differs" in [
        e["code"] for e in validate(file, *words, "--decode", status=1).errors
    ]
    assert validate(file, *llama.words, "--decode").check("forward")["status"] == "SKIPPED"


def test_near_tie_is_no_fault(golden, tmp_path):
    llama = golden("llama")
    head = load_hf(llama.hf)["lm_head.weight"].copy()
    head[40:] = head[:40] * np.float32(1 + 2e-6)
    first = edited_hf(llama.hf, tmp_path / "a", {"lm_head.weight": head})
    second = edited_hf(llama.hf, tmp_path / "b", {"lm_head.weight": np.roll(head, 40, 0)})
    (decode,) = validate(first, "--reference", second, *FORWARD, "--decode").check("forward")[
        "decodes"
    ]
    assert decode["verdict"] == "near-tie"


def test_max_kl_div_is_honoured(golden, out):
    run("convert", golden("llama").hf, out, "--dtype", "bfloat16")
    words = [out, "--reference", golden("llama").hf, *FORWARD]
    validate(*words, "max_kl_div=0.1")
    validate(*words, "max_kl_div=0.1", "base.yml")
    assert validate(*words, "--max-kl-div", "1e-9", status=1).error["code"] == "kl-limit"


def test_golden_logits_file(golden, tmp_path):
    llama, file = golden("llama"), tmp_path / "golden.jsonl"
    tokens, expected = (recorded(llama)[key][0] for key in ("input_ids", "hf_logits"))
    words = [llama / "scanned", *llama.words, "--golden-logits", file]

    def write(*all_logits):
        records = [
            {"prompt": "x", "tokens": tokens.tolist(), "logits": x.tolist()} for x in all_logits
        ]
        file.write_text("".join(json.dumps(record) + "\n" for record in records))

    write(expected, expected)
    assert validate(*words).check("forward")["max_kl"] < 1e-9
    write(expected, expected[::-1])
    assert "record 2" in validate(*words, status=1).error["message"]
    write(expected + 5)
    assert validate(*words, status=1).error["code"] == "logits-differ"
    write()
    assert "no records" in run("validate", *words, status=2).stderr


def test_feature_that_is_not_implemented_is_skipped(golden, tmp_path):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    source = edited_hf(golden("llama").hf, tmp_path / "hf", rope_parameters=rope)
    forward = validate(source, "--reference", source).check("forward")
    assert forward["status"] == "SKIPPED"
    assert "dynamic" in forward["reason"]

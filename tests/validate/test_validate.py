"""The shapes, trace and values checks. "Gap" is a fault that MaxText's own validation lets pass."""

import numpy as np
import pytest
import tensorstore
from support import (
    BF16,
    DENSE,
    copy_of,
    edited_hf,
    edited_tree,
    flip_bit,
    full_size,
    largest_file,
    restore,
    run,
    save_orbax,
    validate,
)

GOLDENS = [(f, layout) for f in [*DENSE, "deepseek3"] for layout in ("hf", "scanned", "unscanned")]
NNX = [(f, layout) for f in ("llama", "qwen3") for layout in ("nnx-sft", "nnx-rl", "train-state")]
WO = "decoder.layers.mlp.wo.kernel"
SHAPES = ("--checks", "shapes")
TRACE = ("--checks", "trace")


@pytest.mark.parametrize(("family", "layout"), GOLDENS + NNX)
def test_golden_passes_in_every_layout_gap_5(golden, family, layout):
    model = golden(family)
    report = validate(model / layout, *model.words)
    assert [check["status"] for check in report["checks"]] == ["SUCCESS"] * 3
    assert (report["findings"] if layout == "hf" else report.beside_assumption) == []
    assert validate(model / layout).errors == []


def test_path_is_really_opened_gap_1(golden, tmp_path):
    done = run("validate", tmp_path / "nowhere", "--model", "llama3.1-8b", *TRACE, status=2)
    assert "does not exist" in done.stderr
    report = validate(golden("llama") / "scanned", "--model", "llama3.1-8b", *TRACE)
    assert report.check("trace")["logits_shape"] == [12, 2048, 80]


def test_trace_names_the_operation_that_does_not_fit(golden, tmp_path):
    llama = golden("llama")
    name = "decoder.layers_1.mlp.wo.kernel"
    file = edited_tree(
        llama / "unscanned", tmp_path / "f", lambda t: t.update({name: t[name][:39]})
    )
    error = validate(file, *llama.words, *TRACE, status=1).error
    assert (error["layer"], error["operation"], error["tensor"]) == (1, "down projection", name)


@pytest.mark.parametrize(
    ("settings", "code", "text"),
    [
        (["ici_tensor_parallelism=16"], "mesh-indivisible", "KV heads"),
        (["ici_tensor_parallelism=64"], "mesh-indivisible", "ici_tensor_parallelism=64"),
        (["fused_qkv=true", "ici_tensor_parallelism=16"], "mesh-indivisible", "KV heads"),
        (["--devices", "24"], "mesh-indivisible", "ici_fsdp_parallelism=24"),
        (["--devices", "6", "ici_tensor_parallelism=4"], "mesh-size", "6 devices"),
        (["ici_context_parallelism=4", "max_target_length=1001"], "mesh-indivisible", "1001"),
        (["base_num_kv_heads=5"], "head-count", "32 query heads"),
        (["per_device_batch_size=0.25"], "batch-zero", "batch of 0"),
        (["--devices", "8", "per_device_batch_size=0.5"], "batch-indivisible", "batch is 4"),
    ],
)
def test_trace_respects_the_mesh_and_the_batch_gaps_2_and_3(settings, code, text):
    error = validate("--model", "llama3.1-8b", *settings, status=1).error
    assert error["code"] == code
    assert text in error["message"]


def test_trace_counts_work_and_memory():
    run_settings = ["per_device_batch_size=0.25", "max_target_length=128", "weight_dtype=bfloat16"]
    mesh = ["--devices", "8", "ici_tensor_parallelism=4"]
    trace = validate("--model", "llama3.1-8b", *mesh, *run_settings).check("trace")
    embedding, norms = 128256 * 4096, 65 * 4096
    matrices = 8_030_261_248 - norms
    attention = 32 * (128 * 129 // 2) * 32 * 2 * 128
    assert trace["logits_shape"] == [2, 128, 128256]
    assert trace["flops"] == 2 * 2 * (128 * (matrices - embedding) + attention)
    assert trace["parameter_bytes_per_device"] == 2 * (matrices // 8 + norms // 4)
    assert trace["activation_bytes_per_device"] == 128 * (4 * 128256 + 2 * 4096) // 4


def test_trace_keeps_the_router_whole_across_the_expert_axis():
    model = ["model_name=deepseek3-tiny", "base_num_decoder_layers=7", "vocab_size=96"]
    mesh = ["--devices", "8", "ici_expert_parallelism=2", "ici_tensor_parallelism=2"]
    trace = validate(*model, "routed_bias=false", *mesh).check("trace")
    assert trace["parameter_bytes_per_device"] == 761_376  # What MaxText gives each device.


@pytest.mark.parametrize(
    ("family", "setting", "fits"),
    [
        ("gemma3", "scan_layers=false", "scan_layers=true"),
        ("gemma3", "base_num_decoder_layers=12", "base_num_decoder_layers=14"),
        ("gemma2", "base_num_decoder_layers=6", "base_num_decoder_layers=3"),
        ("llama", "vocab_size=96", "vocab_size=80"),
        ("llama", "base_num_query_heads=8", "base_num_query_heads=4"),
        ("llama", "base_num_kv_heads=4", "base_num_kv_heads=2"),
        ("llama", "fused_mlp=true", "fused_mlp=false"),
        ("llama", "param_scan_axis=0", "param_scan_axis=1"),
        ("llama", "logits_via_embedding=true", "logits_via_embedding=false"),
        ("llama", "weight_dtype=bfloat16", "weight_dtype=float32"),
        ("deepseek3", "num_experts=8", "num_experts=6"),
        ("deepseek3", "first_num_dense_layers=1", "first_num_dense_layers=2"),
        ("deepseek3", "qk_nope_head_dim=16", "qk_nope_head_dim=10"),
        ("deepseek3", "mtp_num_layers=1", "mtp_num_layers=0"),
    ],
)
def test_wrong_setting_is_one_finding_gap_8(golden, family, setting, fits):
    model = golden(family)
    assert fits in validate(model / "scanned", *model.words, setting, status=1).error["message"]


def test_checkpoint_of_another_preset_says_which(blueprints, tmp_path):
    file = full_size(blueprints, "qwen3-14b", tmp_path / "model")
    for name in ("qwen3-8b", "llama3.1-8b"):
        assert "qwen3-14b" in validate(file, "--model", name, *SHAPES, status=1).error["message"]


@pytest.mark.parametrize(
    ("key", "value"),
    [("num_hidden_layers", 5), ("vocab_size", 64), ("num_key_value_heads", 1), ("head_dim", 16)],
)
def test_wrong_config_member_is_one_finding(golden, key, value, tmp_path):
    source = edited_hf(golden("llama").hf, tmp_path / "hf", **{key: value})
    assert validate(source, *SHAPES, status=1).error["setting"] == key


@pytest.mark.parametrize(
    ("edit", "code", "text"),
    [
        (lambda t: t.pop(WO), "missing-tensor", "[40, 3, 32]"),
        (lambda t: t.update({WO: t[WO].T}), "wrong-shape", "is [32, 3, 40]; expected [40, 3, 32]"),
        (lambda t: t.update({WO + "2": t[WO]}), "extra-tensor", "[40, 3, 32]"),
        (lambda t: t.update({WO: t[WO].astype(BF16)}), "wrong-dtype", "bfloat16"),
        (lambda t: t.update({WO: t[WO].astype(np.int32)}), "wrong-dtype", "int32"),
    ],
)
def test_one_wrong_tensor_is_named_with_its_shapes_gaps_7_and_8(golden, edit, code, text, tmp_path):
    file = edited_tree(golden("llama") / "scanned", tmp_path / "flat", edit)
    error = validate(file, *golden("llama").words, *SHAPES, status=1).error
    assert (error["code"], error["tensor"].rstrip("2")) == (code, WO)
    assert text in error["message"]


def test_absent_chunk_is_found_from_metadata_gap_6(golden, tmp_path):
    llama = golden("llama")
    tree = save_orbax(tmp_path / "tree", restore(llama / "scanned"), use_ocdbt=False)
    (tree / f"params.params.{WO}/c/0/0/0").unlink()
    error = validate(tree, *llama.words, *SHAPES, status=1).error
    assert (error["code"], error["tensor"]) == ("absent-chunk", f"params.params.{WO}")


@pytest.mark.parametrize(
    ("name", "content", "status"),
    [
        ("tokenizer.json", '{"model":{"vocab":{"a":0,"b":79},"merges":[["a","b"]]}}', 0),
        ("tokenizer.json", '{"added_tokens":[{"id":80}],"model":{"vocab":{"id":0}}}', 1),
        ("vocab.json", '{"a": 80}', 1),
        ("tokenizer.model", "YQ== 0\n" * 81, 1),
        ("tokenizer.model", "\n\x03\n\x01a" * 80 + "\x12\x00", 0),
        ("tokenizer.model", "\n\x03\n\x01a" * 81, 1),
    ],
)
def test_vocabulary_against_a_local_tokenizer(golden, name, content, status, tmp_path):
    (tmp_path / name).write_text(content)
    words = [*golden("llama").words, *SHAPES, f"tokenizer_path={tmp_path}"]
    report = validate(golden("llama") / "scanned", *words, status=status)
    assert [error["code"] for error in report.errors] == ["vocab-size"] * status


def put(index, value):
    return lambda kernel: kernel.__setitem__(index, value(kernel) if callable(value) else value)


DAMAGES_OF_LAYER_2 = [
    (put(np.s_[3, 2, 5], np.nan), "non-finite"),
    (put(np.s_[3, 2, 5], -np.inf), "non-finite"),
    (put(np.s_[:, 2], 0), "all-zero"),
    (put(np.s_[:, 2], lambda kernel: kernel[:, 0]), "duplicate"),
    (put(np.s_[:, 2], lambda kernel: kernel[:, 2] * 100), "outlying-scale"),
]


@pytest.mark.parametrize(("damage", "code"), DAMAGES_OF_LAYER_2)
def test_values_are_judged_layer_by_layer_gap_6(golden, damage, code, tmp_path):
    file = edited_tree(golden("llama") / "scanned", tmp_path / "flat", lambda t: damage(t[WO]))
    error = validate(file, *golden("llama").words, status=1).error
    assert (error["check"], error["code"], error["layer"], error["tensor"]) == (
        "values",
        code,
        2,
        WO,
    )


@pytest.mark.parametrize("chunk", [(1000, 3, 4), (7, 2, 5)], ids=["fsdp", "padded"])
@pytest.mark.parametrize(("damage", "code"), DAMAGES_OF_LAYER_2)
def test_values_find_the_layer_in_narrow_shards(golden, damage, code, chunk, tmp_path):
    tensors = {key: array.copy() for key, array in restore(golden("llama") / "scanned").items()}
    name = f"params.params.{WO}"
    kernel = tensors[name]
    damage(kernel)
    tree = save_orbax(tmp_path / "tree", tensors, use_ocdbt=False)
    array = {"driver": "zarr3", "kvstore": f"file://{tree}/{name}"}
    array["store_data_equal_to_fill_value"] = True  # As Orbax does.
    layout = tensorstore.ChunkLayout(chunk_shape=np.minimum(chunk, kernel.shape).tolist())
    stored = {"dtype": kernel.dtype, "shape": kernel.shape, "chunk_layout": layout}
    tensorstore.open(array, create=True, delete_existing=True, **stored).result()[...] = kernel
    error = validate(tree, *golden("llama").words, status=1).error
    assert (error["code"], error["layer"], error["tensor"]) == (code, 2, name)


def test_values_are_judged_expert_by_expert(golden, tmp_path):
    model = golden("deepseek3")
    name = "decoder.moe_layers.DeepSeekMoeBlock_0.MoeBlock_0.wi_1"
    file = edited_tree(model / "scanned", tmp_path / "flat", lambda t: t[name][4, 1].fill(0))
    error = validate(file, *model.words, status=1).error
    assert (error["code"], error["layer"], error["expert"]) == ("all-zero", 3, 4)


def test_legitimate_zeros_and_constants_pass(golden, tmp_path):
    biases = {f"model.layers.{i}.self_attn.k_proj.bias": np.zeros(20, np.float32) for i in range(3)}
    ones = {f"model.layers.{i}.input_layernorm.weight": np.ones(32, np.float32) for i in range(3)}
    assert (
        validate(edited_hf(golden("qwen2.5").hf, tmp_path / "a", biases | ones))["findings"] == []
    )
    centred = {"model.norm.weight": np.zeros(24, np.float32)}
    assert validate(edited_hf(golden("gemma2").hf, tmp_path / "b", centred))["findings"] == []
    zero = {"model.norm.weight": np.zeros(32, np.float32)}
    assert validate(edited_hf(golden("llama").hf, tmp_path / "c", zero), status=1).error


@pytest.mark.parametrize("flags", [[], ["--compress"]])
def test_flipped_bit_fails_the_checksum(golden, flags, out):
    run("convert", golden("llama").hf, out, *flags)
    flip_bit(largest_file(out))
    assert validate(out, status=1).error["code"] == "checksum"


def test_nothing_passes_by_being_empty(golden, fixtures, tmp_path):
    run("validate", save_orbax(tmp_path / "tree", {"step": np.ones(1)}), status=2)
    report = validate(golden("llama").hf, "--checks", "compare,forward", status=1)
    assert all("--reference" in check["reason"] for check in report["checks"])
    assert validate(fixtures / "ocdbt_zarr3/checkpoint").check("shapes")["status"] == "SKIPPED"
    bare = copy_of(golden("llama").hf, tmp_path / "hf")
    (bare / "config.json").unlink()
    assert "config.json" in validate(bare).check("shapes")["reason"]


@pytest.mark.parametrize(
    ("name", "change", "code"),
    [
        ("decoder.decoder_norm.scale", lambda t: t * 1e20, "outlying-scale"),
        ("token_embedder.embedding", lambda t: t * 1e-12, "outlying-scale"),
        ("token_embedder.embedding", lambda t: t * (np.arange(80) < 4)[:, None], "many-zeros"),
        ("decoder.logits_dense.kernel", lambda t: np.full_like(t, 0.1), "constant"),
    ],
)
def test_weights_outside_the_layers_are_judged_too(golden, name, change, code, tmp_path):
    file = edited_tree(
        golden("llama") / "scanned", tmp_path / "flat", lambda t: t.update({name: change(t[name])})
    )
    assert validate(file, *golden("llama").words, status=1).error["code"] == code


def test_hugging_face_folder_against_a_named_model(golden):
    llama = golden("llama")
    assert validate(llama.hf, "--model", "qwen3-8b", status=1).error["code"] == "wrong-model"
    assert (
        "vocab_size=80" in validate(llama.hf, *llama.words, "vocab_size=5", status=1).error["fix"]
    )


def test_layout_that_maxtext_must_be_told_is_a_warning(golden, out):
    run("convert", golden("llama").hf, out, "fused_mlp=true")
    (finding,) = validate(out, *golden("llama").words)["findings"]
    assert finding["fix"] == "Give MaxText fused_mlp=true."

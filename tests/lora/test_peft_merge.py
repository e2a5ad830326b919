"""Merging the adapters that real PEFT saved. The logits of PEFT's own model judge."""

import json

import numpy as np
import pytest
import tensorferry
from peft_support import (
    PREFIX,
    assert_computes_as_peft,
    base_of,
    config_of,
    edited_adapter,
    saved_adapters,
)
from support import (
    BF16,
    assert_same,
    copy_of,
    edited_hf,
    load_config,
    load_hf,
    peak_mib,
    printed_arguments,
    random_llama,
    refused,
    report_of,
    run,
    validate,
)

QUERY = "model.layers.1.self_attn.q_proj"


@pytest.mark.parametrize("name", saved_adapters())
def test_a_merge_into_either_base_computes_what_peft_does(peft, name, tmp_path):
    adapter, base = peft / name, base_of(peft / name)
    run("convert", base, tmp_path / "imported", "--compress")
    for number, given in enumerate((base, tmp_path / "imported")):
        hf, maxtext = tmp_path / f"hf{number}", tmp_path / f"maxtext{number}"
        run("convert", adapter, hf, "--base", given, "--to", "hf")
        assert_computes_as_peft(hf, adapter, tmp_path)
        assert_computes_as_peft(adapter, adapter, tmp_path, "--base", given)
        validate(hf, "--reference", adapter, "--base", given)

        # An untied head has no soft cap in MaxText, which only naming the model accepts.
        named = ["--model", "gemma2-2b"] if base.name.startswith("gemma2") else []
        run("convert", given, maxtext, "--to=maxtext", f"lora.lora_restore_path={adapter}", *named)
        run("convert", maxtext, hf, "--force")
        assert_computes_as_peft(hf, adapter, tmp_path)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("plain", "scan_layers=false"),
        ("plain", "fused_qkv=true fused_mlp=true"),
        ("plain", "param_scan_axis=0"),
        ("stacked-experts", "prefuse_moe_weights=true"),
        ("each-expert", "moe_flat_fsdp_weights=true"),
    ],
)
def test_the_base_may_have_any_layout(peft, name, layout, tmp_path, out):
    run("convert", base_of(peft / name), tmp_path / "base", *layout.split())
    run("convert", peft / name, out, "--base", tmp_path / "base", "--to", "hf")
    assert_computes_as_peft(out, peft / name, tmp_path)


@pytest.mark.parametrize(
    ("name", "tied", "vocab"),
    [
        ("kept-tied", True, 90),
        ("kept-tied-factors", True, 90),
        ("resized-frozen", True, 120),
        ("tied-both-saved", False, 120),
        ("tied-head-factors", False, 90),
    ],
)
def test_the_head_is_untied_only_where_training_parted_it(peft, name, tied, vocab, out):
    run("convert", peft / name, out, "--base", base_of(peft / name), "--to", "hf")
    config = load_config(out)
    assert (config["tie_word_embeddings"], config["vocab_size"]) == (tied, vocab)
    assert ("lm_head.weight" in load_hf(out)) != tied


def test_large_bfloat16_tensors_are_cut_into_tiles_and_rounded_once(peft, tmp_path, out):
    sizes = dict(embed=1200, heads=2, kv_heads=1, head=8, mlp=4000, layers=1, vocab=4000)
    base = random_llama(tmp_path / "base", **sizes)
    random = np.random.default_rng(1)
    a, b, embedding, head = (
        random.normal(0, 0.1, shape).astype(np.float32)
        for shape in ((3, 1200), (4000, 3), (4100, 1200), (4100, 1200))
    )
    up = "model.layers.0.mlp.up_proj"
    tensors = {f"{up}.lora_A.weight": a, f"{up}.lora_B.weight": b}
    whole = {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
    none = {name.removeprefix(PREFIX): None for name in load_hf(peft / "plain")}
    adapter = edited_adapter(
        peft / "plain", tmp_path / "adapter", none | tensors | whole, target_modules=["up_proj"]
    )
    expected = load_hf(base) | {name: value.astype(BF16) for name, value in whole.items()}
    exact = (expected.pop(f"{up}.weight").astype(float) + 5 / 3 * b.astype(float) @ a).astype(BF16)
    run("convert", base, tmp_path / "imported")
    for given in (base, tmp_path / "imported"):
        words = [adapter, out, "--base", given, "--to", "hf", "--force", "--memory", "128MiB"]
        assert peak_mib("convert", *words) < 128 + 64
        merged = load_hf(out)
        assert np.mean(merged.pop(f"{up}.weight") != exact) < 0.002
        for name in whole:
            assert merged[name].tobytes() == expected[name].tobytes()
    beside = f"lora.lora_restore_path={adapter}"
    run("convert", tmp_path / "imported", tmp_path / "maxtext", "--to", "maxtext", beside)
    run("convert", tmp_path / "maxtext", tmp_path / "again")
    assert_same(load_hf(tmp_path / "again"), load_hf(out))


def test_without_base_and_to_hf_it_stays_an_adapter(peft, tmp_path, out):
    adapter = peft / "plain"
    assert "--base, with --to hf" in run("convert", adapter, out, "--to", "hf").stderr
    assert_same(load_hf(out), load_hf(adapter))
    assert config_of(out) == config_of(adapter)
    done = run("convert", adapter, tmp_path / "maxtext", "--base", base_of(adapter))
    assert "pass --to hf" in done.stderr and "lora.lora_restore_path" in printed_arguments(done)
    refused(adapter, tmp_path / "x", naming=["--base", "--model"])


def test_base_run_is_the_base_that_the_adapter_names(peft, tmp_path, out):
    adapter = peft / "plain"
    run("convert", adapter, out, "--base", "run", "--to", "hf", cwd=peft)
    assert_computes_as_peft(out, adapter, tmp_path)
    near = edited_adapter(adapter, tmp_path / "a", base_model_name_or_path=str(base_of(adapter)))
    assert_computes_as_peft(near, adapter, tmp_path)
    validate(out, "--reference", near, "--base", "run")
    for named, naming in [("Qwen/Qwen3-4B", "--base hf://Qwen/Qwen3-4B"), (None, "has none")]:
        far = edited_adapter(adapter, tmp_path / str(len(naming)), base_model_name_or_path=named)
        refused(far, tmp_path / "x", "--base", "run", "--to", "hf", naming=[naming])


def test_other_commands_take_an_adapter_and_its_base(peft, tmp_path, out):
    adapter, base = peft / "resized", base_of(peft / "resized")
    tensorferry.convert(adapter, out, base=base, to="hf")
    shown = tensorferry.inspect(adapter, base=base)
    assert (shown.layout, shown.settings["lora.lora_alpha"]["value"]) == ("PEFT adapter", 5)
    words = ["--tokens", "1,2,119", "--max-tokens", "5", "--json"]
    assert (
        json.loads(run("generate", adapter, "--base", base, *words).stdout)["tokens"]
        == json.loads(run("generate", out, *words).stdout)["tokens"]
    )
    run("convert", base, tmp_path / "imported")
    run("rollout", adapter, tmp_path / "rolled", "--base", tmp_path / "imported", "--target=hf")
    assert_same(load_hf(tmp_path / "rolled"), load_hf(out))
    for command in (["generate", adapter, "--tokens", "1"], ["diff", out, adapter]):
        assert "--base" in run(*command, status=2).stderr
    assert validate(adapter).check("values")["status"] == "SUCCESS"


def test_a_merge_with_the_wrong_scale_is_named(peft, tmp_path, out):
    adapter, base = peft / "plain", base_of(peft / "plain")
    other = edited_adapter(adapter, tmp_path / "other", use_rslora=True)
    run("convert", other, out, "--base", base, "--to", "hf")
    report = report_of("diff", out, adapter, "--base", base, status=1)
    assert {finding["code"] for finding in report.errors} == {"lora-scale"}


def test_the_adapters_tokenizer_comes_before_the_bases(peft, tmp_path, out):
    adapter = copy_of(peft / "resized", tmp_path / "adapter")
    base = copy_of(base_of(peft / "resized"), tmp_path / "base")
    for folder, vocabulary in ((base, {"a": 0}), (adapter, {"a": 0, "b": 1})):
        model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "a"}
        (folder / "tokenizer.json").write_text(json.dumps({"version": "1.0", "model": model}))
    run("convert", adapter, out, "--base", base, "--to", "hf")
    assert (out / "tokenizer.json").read_text() == (adapter / "tokenizer.json").read_text()
    assert (out / "generation_config.json").exists()
    validate(out, "--reference", adapter, "--base", base, "--checks", "config")


def test_an_adapter_in_a_models_folder_is_merged_as_the_warning_says(peft, tmp_path, out):
    both = copy_of(base_of(peft / "plain"), tmp_path / "both")
    for file in (peft / "plain").glob("adapter_*"):
        (both / file.name).write_bytes(file.read_bytes())
    warning = run("convert", both, out).stderr.split("To merge it, pass ")[1]
    run("convert", both, out, "--force", warning.split(".\n")[0])
    assert_computes_as_peft(out, peft / "plain", tmp_path)


def test_a_quantised_base_is_warned_of(peft, tmp_path, out):
    adapter, base = peft / "plain", base_of(peft / "plain")
    local = edited_hf(base, tmp_path / "local", quantization_config={"load_in_4bit": True})
    words = [out, "--base", base, "--to", "hf", "--force"]
    assert "QLoRA" not in run("convert", adapter, *words).stderr
    for number, named in enumerate(["unsloth/Qwen3-4B-bnb-4bit", str(local)]):
        other = edited_adapter(adapter, tmp_path / str(number), base_model_name_or_path=named)
        assert "quantised base weights (QLoRA)" in run("convert", other, *words).stderr


@pytest.mark.parametrize(
    ("config", "naming"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"peft_type": "IA3"}, "peft_type=IA3"),
        ({"init_lora_weights": "pissa_niter_4"}, "PiSSA"),
        ({"init_lora_weights": "olora"}, "OLoRA"),
        ({"init_lora_weights": "loftq"}, "LoftQ"),
        ({"init_lora_weights": "newer"}, "newer"),
        ({"alora_invocation_tokens": [1]}, "aLoRA"),
        ({"lora_bias": True}, "lora_bias"),
        ({"trainable_token_indices": [0]}, "trainable_token_indices"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        ({"use_something_new": True}, "use_something_new"),
        ({"r": 4}, "rank 4"),
        ({"rank_pattern": {"q_proj": 0}}, "no rank"),
        ({"alpha_pattern": {"(": 2}}, "alpha_pattern"),
        ({"target_modules": ["q_proj"]}, "does not target"),
    ],
)
def test_what_is_not_plain_lora_is_refused_by_name(peft, config, naming, tmp_path, out):
    adapter = edited_adapter(peft / "plain", tmp_path / "adapter", **config)
    for target in ("hf", "maxtext"):
        refused(adapter, out, "--base", base_of(peft / "plain"), "--to", target, naming=[naming])


def test_options_that_change_nothing_are_taken(peft, tmp_path):
    patterns = {"(.*)*(.*)*(.*)*x": 7, "^q_proj": 7}
    options = {"use_something_new": None, "init_lora_weights": "gaussian", "lora_dropout": 0.1}
    adapter = edited_adapter(peft / "plain", tmp_path / "a", alpha_pattern=patterns, **options)
    assert_computes_as_peft(adapter, peft / "plain", tmp_path, "--base", base_of(peft / "plain"))


def test_a_missing_alpha_is_never_guessed(peft, tmp_path, out):
    adapter = edited_adapter(peft / "plain", tmp_path / "adapter", without=["lora_alpha"])
    words = ["--base", base_of(peft / "plain"), "--to", "hf"]
    refused(adapter, out, *words, naming=["no lora_alpha", "lora.lora_alpha="])
    refused(peft / "plain", out, *words, "lora.lora_alpha=6", naming=["lora_alpha=5, not"])
    run("convert", adapter, out, *words, "lora.lora_alpha=5")
    assert_computes_as_peft(out, peft / "plain", tmp_path)
    (adapter / "adapter_config.json").unlink()
    refused(adapter, tmp_path / "x", *words, naming=["adapter_config.json", "alpha"])


def test_an_adapter_for_another_base_is_refused(peft, tmp_path, out):
    sizes = dict(embed=40, heads=4, kv_heads=2, head=16, mlp=56, layers=3, vocab=90)
    for number, (change, naming) in enumerate(
        [
            ({"mlp": 60}, ["down_proj.lora_A", "[3, 60]"]),
            ({"layers": 2}, ["layers.2.", "2 layers"]),
            ({"layers": 4}, ["no factors for model.layers.3.", "4 layers"]),
        ]
    ):
        base = random_llama(tmp_path / str(number), **sizes | change)
        for target in ("hf", "maxtext"):
            refused(peft / "plain", out, "--base", base, "--to", target, naming=naming)
        run("inspect", peft / "plain", "--base", base, status=2)
    words = ["--base", base_of(peft / "plain"), "--to", "hf"]
    refused(peft / "stacked-experts", out, *words, naming=["experts", "no weight of the base"])


@pytest.mark.parametrize(
    ("tensors", "naming"),
    [
        ({f"{QUERY}.lora_B.weight": None}, "not its lora_B"),
        ({f"{QUERY}.lora_A.weight": None, f"{QUERY}.lora_B.weight": None}, "no factors for"),
        ({f"{QUERY}.lora_magnitude_vector": np.ones(64, np.float32)}, "lora_magnitude_vector"),
        ({f"{QUERY}.lora_A.weight": np.ones((3, 40), np.int8)}, "int8"),
        ({"score.weight": np.ones((2, 40), np.float32)}, "score.weight"),
        ({"lm_head.weight": np.ones((99, 40), np.float32)}, "only one of"),
        ({"model.norm.weight": np.ones(41, np.float32)}, "[41]"),
    ],
)
def test_no_tensor_is_passed_over(peft, tensors, naming, tmp_path, out):
    adapter = edited_adapter(peft / "plain", tmp_path / "adapter", tensors)
    refused(adapter, out, "--base", base_of(peft / "plain"), "--to", "hf", naming=[naming])


def test_experts_factors_of_an_older_peft_lie_the_other_way_round(peft, tmp_path):
    """It took every stack for [experts, inputs, outputs], so lora_A had these experts' outputs."""
    adapter, count = peft / "stacked-experts", 11
    tensors = {name.removeprefix(PREFIX): value for name, value in load_hf(adapter).items()}
    for name in [name for name in tensors if ".experts." in name and "lora_A" in name]:
        other = name.replace("lora_A", "lora_B")
        a, b = tensors[name], tensors[other]
        tensors[name] = b.reshape(len(b), -1, count).T.reshape(-1, len(b)).copy()
        tensors[other] = a.reshape(count, -1, a.shape[1]).T.reshape(a.shape[1], -1).copy()
    older = edited_adapter(adapter, tmp_path / "older", tensors, without=["peft_version"])
    assert_computes_as_peft(older, adapter, tmp_path, "--base", base_of(adapter))


def test_a_pickled_adapter_is_told_how_to_save_it(peft, tmp_path, out):
    adapter = copy_of(peft / "plain", tmp_path / "adapter")
    (adapter / "adapter_model.safetensors").rename(adapter / "adapter_model.bin")
    refused(adapter, out, naming=["adapter_model.bin", "PeftModel.from_pretrained"])


def test_force_replaces_neither_the_adapter_nor_its_base(peft, tmp_path):
    adapter = copy_of(peft / "plain", tmp_path / "adapter")
    base = copy_of(base_of(peft / "plain"), tmp_path / "base")
    for destination in (adapter, base):
        for target in ("hf", "maxtext", "peft"):
            words = ["--base", base, "--to", target, "--force"]
            refused(adapter, destination, *words, naming=[str(destination)])


def test_an_adapter_in_a_bucket(peft, bucket, tmp_path):
    for file in (peft / "resized").glob("adapter_*"):
        bucket.put(f"adapter/{file.name}", file.read_bytes())
    base = base_of(peft / "resized")
    assert_computes_as_peft("gs://bucket/adapter", peft / "resized", tmp_path, "--base", base)

"""Which model a checkpoint is taken for, and what its config then says."""

import json

import numpy as np
import pytest
import safetensors.numpy
from support import (
    as_words,
    assert_same,
    edited_hf,
    full_size,
    llama_in_maxtext,
    load_config,
    load_hf,
    printed_arguments,
    random_llama,
    refused,
    restore,
    run,
    save_hf,
    save_orbax,
)

MODELS = [model["name"] for model in json.loads(run("models", "--json").stdout)["models"]]
NAMED_ONLY = {"default", "qwen3.5-35b-fp8", "weaver-mini", "weaver-max"}
NAMED_ONLY |= {"qwen3.5-35b-a3b-fp8", "qwen3.5-397b-a17b-fp8"}
KEY = "params.params.decoder.layers.self_attention.key.kernel"


@pytest.mark.parametrize("name", [name for name in MODELS if name not in NAMED_ONLY])
def test_preset_is_what_maxtext_builds(blueprints, name, tmp_path):
    built = json.loads((blueprints / f"{name}.json").read_text())
    for layout in built.keys() & {"unscanned", "scanned"}:
        file = full_size(blueprints, name, tmp_path / layout, layout)
        assert name in json.loads(run("inspect", file, "--json").stdout)["models"], layout


def test_preset_is_inferred_from_shapes(blueprints, tmp_path, out):
    done = run("convert", full_size(blueprints, "qwen3-8b", tmp_path / "model"), out, "--dry-run")
    assert "MaxText, qwen3-8b," in done.stdout


@pytest.mark.parametrize(
    ("name", "siblings"),
    [
        ("qwen3-4b", ["qwen3-4b-thinking-2507", "RoPE base"]),
        ("llama3.1-8b", ["llama3-8b", "llama3.1-8b", "RoPE order"]),
        ("llama3.3-70b", ["llama3-70b", "llama3.1-70b", "llama3.3-70b"]),
    ],
)
def test_siblings_are_listed_and_not_guessed(blueprints, name, siblings, tmp_path, out):
    file = full_size(blueprints, name, tmp_path / "model")
    refused(file, out, naming=[*siblings, "--model"])
    run("convert", file, out, "--model", name, "--dry-run")


def test_wrong_preset_names_the_right_one(blueprints, tmp_path, out):
    file = full_size(blueprints, "qwen3-14b", tmp_path / "model")
    refused(file, out, "--model", "qwen3-8b", naming=["qwen3-14b"])


def test_unknown_size_asks_for_the_model(golden, out):
    refused(golden("mistral") / "scanned", out, naming=["--model", "mistral-7b", "llama2-7b"])


def test_contradicted_setting_names_the_value_that_fits(golden, out):
    llama = golden("llama")
    refused(llama / "scanned", out, *llama.words, "base_mlp_dim=48", naming=["base_mlp_dim=40"])
    refused(llama.hf, out, "head_dim=16", naming=["head size", "head_dim=16"])
    refused(llama.hf, out, "vocab_size=64", naming=["vocab_size=64", "80"])
    refused(llama.hf, out, "--model", "qwen3-8b", naming=["Qwen3", "Llama"])


@pytest.mark.parametrize("stated", [True, False])
def test_changed_heads_export_with_their_own_sizes(stated, tmp_path, out):
    sizes = {
        "embed": 64,
        "heads": 16,
        "kv_heads": 4,
        "head": 256,
        "mlp": 48,
        "layers": 2,
        "vocab": 50,
    }
    hf = random_llama(tmp_path / "hf", **sizes)
    tree = save_orbax(tmp_path / "tree", llama_in_maxtext(hf))
    heads = ["base_num_query_heads=16", "head_dim=256", "base_num_kv_heads=4"] if stated else []
    run("convert", tree, out, "--model", "llama3.1-8b", *heads)
    assert_same(load_hf(out), load_hf(hf))
    assert load_config(out).items() >= load_config(hf).items()


@pytest.mark.parametrize(
    ("family", "name", "expected"),
    [
        ("qwen3", "qwen3-4b-thinking-2507", {"rope_theta": 5e6, "rope_scaling": None}),
        ("llama", "llama3.1-405b", {"rope_theta": 5e5, "torch_dtype": "float32"}),
        ("llama", "llama2-7b", {"rope_theta": 1e4, "rope_scaling": None}),
        ("gemma2", "gemma2-27b", {"query_pre_attn_scalar": 6}),
        (
            "gemma3",
            "gemma3-4b",
            {
                "rope_theta": 1e6,
                "rope_local_base_freq": 1e4,
                "rope_scaling": {"rope_type": "linear", "factor": 8},
            },
        ),
    ],
)
def test_config_has_the_spelling_of_transformers_4(golden, family, name, expected, out):
    model = golden(family)
    run("convert", model / "scanned", out, "--model", name, *as_words(model.overrides))
    assert load_config(out).items() >= expected.items()


@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_both_spellings_import_alike(golden, family, tmp_path):
    model = golden(family)
    run("convert", model / "scanned", tmp_path / "both", *model.words)
    old = {k: v for k, v in load_config(tmp_path / "both").items() if k != "rope_parameters"}
    old.pop("layer_types", None)
    save_hf(tmp_path / "old", load_hf(model.hf), old)
    from_old = printed_arguments(run("convert", tmp_path / "old", tmp_path / "x", "--dry-run"))
    assert from_old == printed_arguments(run("convert", model.hf, tmp_path / "x", "--dry-run"))


def test_spellings_that_disagree_are_refused(golden, tmp_path, out):
    source = edited_hf(golden("qwen3").hf, tmp_path / "hf", rope_theta=5e6)
    refused(source, out, naming=["rope_theta", "rope_parameters"])


def test_rope_order_follows_the_model_name(golden, tmp_path):
    llama = golden("llama")
    key = load_hf(llama.hf)["model.layers.1.self_attn.k_proj.weight"].T.reshape(32, 2, 8)
    done = run("convert", llama.hf, tmp_path / "a", "--model", "llama3.3-70b")
    assert np.array_equal(restore(tmp_path / "a/0/items")[KEY][:, 1], key)
    assert "rope_type=llama3.1" in done.stderr
    run("convert", llama.hf, tmp_path / "b", "--model", "llama3.3-70b", "rope_type=llama3.1")
    assert_same(restore(tmp_path / "b/0/items"), restore(llama / "scanned"))


def test_scaling_that_maxtext_lacks_needs_consent(golden, tmp_path, out):
    rope = load_config(golden("llama").hf)["rope_parameters"] | {"factor": 32.0}
    source = edited_hf(golden("llama").hf, tmp_path / "hf", rope_parameters=rope)
    refused(source, out, naming=["RoPE scaling", "factor 32", "--model llama3.1-8b"])
    assert "warning" in run("convert", source, out, "--model", "llama3.1-8b").stderr
    run("convert", out, tmp_path / "back")
    assert load_config(tmp_path / "back")["rope_scaling"]["factor"] == 32


def test_window_that_maxtext_ignores_is_warned_about_and_kept(golden, tmp_path, out):
    source = edited_hf(golden("mistral").hf, tmp_path / "hf", sliding_window=4096)
    assert "longer than the window" in run("convert", source, out).stderr
    run("convert", out, tmp_path / "back")
    assert load_config(tmp_path / "back")["sliding_window"] == 4096


def test_gemma2_folds_its_own_query_scalar(golden, tmp_path, out):
    source = edited_hf(golden("gemma2").hf, tmp_path / "hf", query_pre_attn_scalar=16)
    run("convert", source, out, "scan_layers=false")
    query = restore(out / "0/items")[
        "params.params.decoder.layers_0.self_attention_local.query.kernel"
    ]
    original = load_hf(source)["model.layers.0.self_attn.q_proj.weight"]
    assert np.array_equal(query.reshape(24, 40), original.T / 4)
    run("convert", out, tmp_path / "back")
    assert_same(load_hf(tmp_path / "back"), load_hf(source), atol=1.2e-7)


def test_tied_llama_turns_off_maxtexts_logit_scale(golden, tmp_path, out):
    llama = golden("llama")
    tied = edited_hf(llama.hf, tmp_path / "hf", {"lm_head.weight": None}, tie_word_embeddings=True)
    arguments = printed_arguments(run("convert", tied, out))
    assert arguments["logits_via_embedding"] == "true"
    assert arguments["normalize_embedding_logits"] == "false"
    # Trained with the scale on, it must be folded into the export.
    safetensors.numpy.save_file(restore(out / "0/items"), tmp_path / "flat")
    run("convert", tmp_path / "flat", tmp_path / "back", *llama.words, "logits_via_embedding=true")
    norm = load_hf(tmp_path / "back")["model.norm.weight"]
    np.testing.assert_allclose(norm, load_hf(tied)["model.norm.weight"] / np.sqrt(32), rtol=1e-6)


@pytest.mark.parametrize(
    ("setting", "naming"),
    [
        ("attn_logits_soft_cap=30", ["attention soft cap"]),
        ("rope_min_timescale=2", ["rope_min_timescale"]),
        ("scan_layer=false", ["scan_layer", "scan_layers?"]),
        ("head_dim=eight", ["head_dim=eight"]),
        ("lora.lora_restore_path=/adapter", ["/adapter does not exist"]),
    ],
)
def test_setting_that_cannot_be_honoured_is_refused(golden, setting, naming, out):
    refused(golden("llama") / "scanned", out, *golden("llama").words, setting, naming=naming)


def test_tokenizer_travels_with_the_checkpoint(golden, tmp_path, out):
    source = edited_hf(golden("qwen3").hf, tmp_path / "hf")
    names = ["tokenizer.json", "merges.txt", "chat_template.jinja", "generation_config.json"]
    for name in [*names, "README.md"]:
        (source / name).write_text(f"content of {name}")
    run("convert", source, tmp_path / "orbax")
    run("convert", tmp_path / "orbax/0/items", out)
    assert {p.name for p in out.iterdir()} == {*names, "config.json", "model.safetensors"}
    assert all((out / name).read_text() == f"content of {name}" for name in names)


def test_tokenizer_option_brings_files_and_stop_ids(golden, tmp_path, out):
    qwen = golden("qwen3")
    folder = edited_hf(qwen.hf, tmp_path / "tokenizer", eos_token_id=[5, 7])
    refused(qwen / "scanned", out, *qwen.words, "--tokenizer", folder, naming=["tokenizer files"])
    (folder / "tokenizer.model").write_bytes(b"\0\1\2")
    run("convert", qwen / "scanned", out, *qwen.words, "--tokenizer", folder)
    assert (out / "tokenizer.model").read_bytes() == b"\0\1\2"
    assert load_config(out)["eos_token_id"] == [5, 7]


def test_setting_changes_its_own_property_of_a_recorded_model(golden, tmp_path):
    def exported(name, imported_with, *words):
        run("convert", golden("llama").hf, tmp_path / name, *imported_with)
        run("convert", tmp_path / name, tmp_path / f"{name}-hf", *words)
        config = load_config(tmp_path / f"{name}-hf")
        return config["rope_theta"], config["rope_parameters"]["rope_type"]

    (tmp_path / "run.yml").write_text("rope_use_scale: false\n")
    assert exported("a", ["rope_max_timescale=1234"]) == (1234, "llama3")
    assert exported("b", ["--model", "llama3.3-70b"], "normalization_layer_epsilon=1e-6") == (
        5e5,
        "llama3",
    )
    assert exported("c", [], tmp_path / "run.yml") == (5e5, "default")


def test_named_gemma3_gets_maxtexts_vocabulary(golden, tmp_path, out):
    table = {"model.embed_tokens.weight": np.ones((262208, 20), np.float32)}
    source = edited_hf(golden("gemma3").hf, tmp_path / "hf", table, vocab_size=262208)
    assert "[262208, 20]" in run("convert", source, out, "--dry-run").stdout
    assert "last 64 rows" in run("convert", source, out, "--model", "gemma3-4b").stderr
    assert len(restore(out / "0/items")["params.params.token_embedder.embedding"]) == 262144
    run("diff", out, source)


def test_config_beside_the_tokenizer_is_heard(golden, tmp_path, out):
    mistral = golden("mistral")
    folder = edited_hf(mistral.hf, tmp_path / "hf", rope_parameters={"rope_theta": 1e4})
    (folder / "tokenizer.json").write_text("{}")
    done = run("convert", mistral / "scanned", out, *mistral.words, "--tokenizer", folder)
    assert "RoPE base is exported as 1000000" in done.stderr

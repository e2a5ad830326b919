"""What only the mixtures of experts have: their spellings, precision, routing and extra layers."""

import json
import re

import numpy as np
import pytest
from support import (
    BF16,
    assert_same,
    edited_hf,
    edited_tree,
    flip_bit,
    largest_file,
    load_config,
    load_hf,
    logits,
    printed_arguments,
    random_llama,
    recorded,
    refused,
    report_of,
    restore,
    run,
    save_hf,
    validate,
)

PER_EXPERT = re.compile(r"(.*)\.(?:mlp|block_sparse_moe)\.experts\.0\.(gate_proj|w1)\.weight")


def fused(tensors):
    """As transformers 5 holds experts in memory."""
    result = {k.replace("block_sparse_moe", "mlp"): v for k, v in tensors.items()}
    for match in filter(None, map(PER_EXPERT.fullmatch, tensors)):
        prefix = f"{match[1]}.mlp.experts."
        count = len(result[f"{match[1]}.mlp.gate.weight"])
        kinds = ("w1", "w3", "w2") if match[2] == "w1" else ("gate_proj", "up_proj", "down_proj")
        gate, up, down = (
            np.stack([result.pop(f"{prefix}{e}.{kind}.weight") for e in range(count)])
            for kind in kinds
        )
        result |= {prefix + "gate_up_proj": np.hstack([gate, up]), prefix + "down_proj": down}
    return result


@pytest.mark.parametrize("family", ["mixtral", "qwen3-moe", "deepseek2", "qwen3-next"])
def test_fused_experts_are_the_same_model(golden, family, tmp_path, out):
    model = golden(family)
    source = save_hf(tmp_path / "fused", fused(load_hf(model.hf)), load_config(model.hf))
    run("convert", source, out, *model.words)
    assert_same(restore(out / "0/items"), restore(model / "scanned"))
    assert validate(source, "--reference", model.hf)["findings"] == []
    expected = recorded(model)
    found = logits(source, expected["input_ids"][0], tmp_path / "logits")
    np.testing.assert_allclose(found, expected["hf_logits"], rtol=0, atol=1e-4)


def test_both_spellings_of_the_count(golden, tmp_path, out):
    model = golden("qwen3-moe")
    old = edited_hf(model.hf, tmp_path / "old", num_local_experts=None, num_experts=5)
    run("convert", old, tmp_path / "orbax")
    assert_same(restore(tmp_path / "orbax/0/items"), restore(model / "scanned"))
    both = edited_hf(model.hf, tmp_path / "both", num_experts=6)
    refused(both, out, naming=["num_experts is 6", "num_local_experts is 5"])
    wrong = edited_hf(model.hf, tmp_path / "wrong", num_local_experts=10)
    assert "fits num_local_experts=5" in validate(wrong, status=1).errors[0]["message"]


@pytest.mark.parametrize("family", ["qwen3-moe", "gpt-oss"])
@pytest.mark.parametrize("layout", ["prefuse_moe_weights=true", "param_scan_axis=0", "--compress"])
def test_other_layouts(golden, family, layout, tmp_path, out):
    model = golden(family)
    run("convert", model.hf, tmp_path / "orbax", layout)
    expected = recorded(model)
    found = logits(tmp_path / "orbax", expected["input_ids"][0], tmp_path / "logits")
    np.testing.assert_allclose(found, expected["hf_logits"], rtol=0, atol=1e-4)
    run("convert", tmp_path / "orbax", out)
    assert_same(load_hf(out), load_hf(model.hf))


@pytest.mark.parametrize(
    ("family", "kept"),
    [("deepseek3", ["gate.bias"]), ("gpt-oss", ["gate.bias"]), ("qwen3.5", ["A_log", "dt_bias"])],
)
def test_dtype_spares_what_needs_its_precision(golden, family, kept, out):
    model = golden(family)
    done = run("convert", model.hf, out, "--dtype", "bfloat16", *model.version)
    expected = {
        name: tensor if name.endswith(tuple(kept)) else tensor.astype(BF16)
        for name, tensor in restore(model / "scanned").items()
    }
    assert_same(restore(out / "0/items"), expected)
    assert "Kept the precision" in done.stdout
    assert kept[0] in done.stdout
    # Rounding tips some routers' near-ties, and linear attention magnifies it. Neither is a fault.
    found = [(f["code"], f["severity"]) for f in validate(out, "--reference", model.hf)["findings"]]
    assert found == ([("logits-differ", "warning")] if family == "qwen3.5" else [])


def test_integer_tables_stay_exact(tmp_path, out):
    tables = {"gate.tid2eid": np.arange(300, dtype=np.float32), "ids": np.arange(300)}
    source = save_hf(tmp_path / "in", tables | {"w": np.ones(2, np.float32)}, {})
    out.mkdir()
    done = run(
        "convert", source, out / "m.safetensors", "--to", "safetensors", "--dtype", "bfloat16"
    )
    assert_same(load_hf(out), tables | {"w": np.ones(2, BF16)})
    assert "Kept the precision of 2 tensors" in done.stdout


def test_a_narrowed_router_bias_is_an_error(golden, tmp_path):
    def narrow(tensors):
        tensors.update({name: tensor.astype(BF16) for name, tensor in tensors.items()})

    model = golden("deepseek3")
    file = edited_tree(model / "scanned", tmp_path / "flat", narrow)
    errors = report_of("diff", file, model.hf, status=1).errors
    assert [(e["code"], e["layer"]) for e in errors] == [("precision-loss", n) for n in (2, 3, 4)]


@pytest.mark.parametrize("gate_type", [np.float32, BF16])
def test_shared_expert_gate_in_either_type(golden, gate_type, tmp_path):
    def cast(tensors):
        for name, tensor in tensors.items():
            tensors[name] = tensor.astype(gate_type if "shared_expert_gate" in name else BF16)

    model = golden("qwen3-next")
    file = edited_tree(model / "scanned", tmp_path / "flat", cast)
    assert validate(file, *model.words, "weight_dtype=bfloat16").beside_assumption == []


def test_stock_deepseek_has_no_groups_and_is_told(golden):
    model = golden("deepseek3")
    stock = [word for word in model.words if "group" not in word]
    report = validate(model / "scanned", *stock, "--reference", model.hf, status=1)
    (told,) = [finding for finding in report.beside_assumption if finding["check"] == "config"]
    assert (told["actual"], told["expected"]) == ("none", "2 of 3")
    assert "n_routing_groups" in told["fix"]
    assert report.check("forward")["first_divergence"] == "layer 2: mlp"


def test_routing_that_maxtext_lacks_is_refused(golden, tmp_path, out):
    source = edited_hf(golden("qwen3-moe").hf, tmp_path / "hf", norm_topk_prob=False)
    refused(source, out, naming=["router normalisation", "--model"])


def test_a_cycle_that_maxtext_would_cut_short(golden, tmp_path, out):
    last = {k: None for k in load_hf(golden("gpt-oss").hf) if ".layers.5." in k}
    odd = edited_hf(
        golden("gpt-oss").hf, tmp_path / "hf", last, num_hidden_layers=5, layer_types=None
    )
    refused(odd, out, naming=["drop the last 1 of 5", "scan_layers=false"])
    run("convert", odd, out, "scan_layers=false")
    validate(out, "--reference", odd)


def test_idle_experts_are_counted_and_never_read(golden, tmp_path):
    model = golden("deepseek2")
    done = run("logits", model.hf, "--tokens", "7", "--output", tmp_path / "logits")
    assert f"{11 * (12 - 3)} of 132 experts never exercised" in done.stderr
    words = ["--reference", model.hf, "--checks", "forward", "--tokens", "7"]
    check = validate(model / "scanned", *model.words, *words).check("forward")
    assert (check["experts"], check["experts_never_exercised"]) == (132, 99)

    # NaN would spread from an expert that was multiplied, even at a weight of zero.
    spoiled = 0
    for expert in range(12):
        name = f"model.layers.11.mlp.experts.{expert}.up_proj.weight"
        nan = {name: np.full((5, 16), np.nan, np.float32)}
        source = edited_hf(model.hf, tmp_path / str(expert), nan)
        spoiled += np.isnan(logits(source, [7], tmp_path / "logits")).any()
    assert spoiled == 3


def test_experts_ordered_as_text(golden, tmp_path):
    def as_text(tensors):
        name = "decoder.moe_layers_10.DeepSeekMoeBlock_0.MoeBlock_0.wi_0"
        tensors[name] = tensors[name][sorted(range(12), key=str)]

    model = golden("deepseek2")
    file = edited_tree(model / "unscanned", tmp_path / "flat", as_text)
    errors = report_of("diff", file, model.hf, status=1).errors
    assert [(e["code"], e["layer"], e["expert"]) for e in errors] == [
        ("expert-order", 11, expert) for expert in range(2, 12)
    ]


@pytest.mark.parametrize("hf_first", [False, True])
def test_interleaved_gate_and_up_split_in_halves(golden, hf_first, tmp_path):
    model = golden("gpt-oss")
    whole = load_hf(model.hf)["model.layers.3.mlp.experts.gate_up_proj"]

    def halve(tensors):
        for index, half in enumerate(np.split(whole, 2, axis=-1)):
            tensors[f"decoder.layers_3.GptOssMlp.wi_{index}"] = half

    sides = [edited_tree(model / "unscanned", tmp_path / "flat", halve), model.hf]
    errors = report_of("diff", *sides[:: -1 if hf_first else 1], status=1).errors
    assert [(e["code"], e["layer"]) for e in errors] == [("gate-up-swapped", 3)] * 10


@pytest.fixture
def with_prediction(golden, tmp_path):
    """DeepSeek-V3 with its prediction layer, as published."""
    tensors, random = load_hf(golden("deepseek3").hf), np.random.default_rng(0)
    shapes = {k.replace(".4.", ".5.", 1): v.shape for k, v in tensors.items() if ".layers.4." in k}
    own = {"enorm": (32,), "hnorm": (32,), "shared_head.norm": (32,), "eh_proj": (32, 64)}
    shapes |= {f"model.layers.5.{name}.weight": shape for name, shape in own.items()}
    extra = {k: random.normal(0, 0.2, shape).astype(np.float32) for k, shape in shapes.items()}
    extra["model.layers.5.embed_tokens.weight"] = tensors["model.embed_tokens.weight"]
    extra["model.layers.5.shared_head.head.weight"] = tensors["lm_head.weight"]
    return edited_hf(golden("deepseek3").hf, tmp_path / "published", extra)


def test_prediction_layers_go_both_ways(with_prediction, tmp_path, out):
    done = run("convert", with_prediction, tmp_path / "orbax")
    assert printed_arguments(done)["mtp_num_layers"] == "1"
    tree, source = restore(tmp_path / "orbax/0/items"), load_hf(with_prediction)
    prefix = "params.params.mtp_block.mtp_layer_1.mtp_1_"
    assert np.array_equal(
        tree[prefix + "projection.kernel"].T, source["model.layers.5.eh_proj.weight"]
    )
    assert np.array_equal(
        tree[prefix + "transformer_layer.DeepSeekMoeBlock_0.MoeBlock_0.wo"][3].T,
        source["model.layers.5.mlp.experts.3.down_proj.weight"],
    )
    report = validate(tmp_path / "orbax", "--reference", with_prediction)
    assert report["findings"] == []
    assert "MTP layers are not run" in report.check("forward")["summary"]
    run("convert", tmp_path / "orbax", out)
    assert_same(load_hf(out), source)
    assert validate(out, "--reference", with_prediction)["findings"] == []


def test_prediction_layers_are_dropped_only_on_request(golden, with_prediction, out):
    assert "leaving out" in run("convert", with_prediction, out, "mtp_num_layers=0").stderr
    assert_same(restore(out / "0/items"), restore(golden("deepseek3") / "scanned"))
    assert "MTP" in validate(out, "--reference", with_prediction, status=1).error["message"]
    validate(out, "--reference", with_prediction, "mtp_num_layers=0")


def test_the_text_model_alone_on_request(golden, tmp_path, out):
    parts = {"mtp.fc.weight": np.ones((2, 2), np.float32), "model.visual.x": np.ones(2, np.float32)}
    model = golden("qwen3.5")
    source = edited_hf(model.hf, tmp_path / "hf", parts)
    whole = {"model_type": "qwen3_5_moe", "text_config": load_config(model.hf)}
    (source / "config.json").write_text(json.dumps(whole))
    refused(source, out, naming=["missing: visual.blocks.0"])
    run("convert", source, out, "use_multimodal=false", "mtp_num_layers=0", *model.version)
    assert_same(restore(out / "0/items"), restore(model / "scanned"))


@pytest.mark.parametrize("family", ["kimi-k2", "qwen3.5"])
def test_between_the_layouts_of_two_maxtexts(golden, family, tmp_path, out):
    model = golden(family)
    assert "--maxtext-version 0.2.7" in run("convert", model.hf, tmp_path / "older").stderr
    assert restore(tmp_path / "older/0/items").keys() != restore(model / "scanned").keys()
    run("convert", tmp_path / "older", out, "--to", "maxtext", *model.version)
    assert_same(restore(out / "0/items"), restore(model / "scanned"))


@pytest.mark.parametrize("spelling", ["nnx_aux.model.{}", "{}.value"])
def test_router_state_of_a_train_state_or_an_nnx_tree(golden, spelling, tmp_path, out):
    def move(tensors):
        (name,) = [name for name in tensors if "MoEBiasVar" in name]
        tensors[spelling.format(name.removeprefix("params.MoEBiasVar."))] = tensors.pop(name)

    model = golden("kimi-k2")
    run("convert", edited_tree(model / "scanned", tmp_path / "flat", move), out, *model.words)
    assert_same(load_hf(out), load_hf(model.hf))


def test_a_square_router_bias_in_an_nnx_tree_is_not_guessed_at(golden, tmp_path, out):
    model = golden("deepseek3")
    tensors = load_hf(model.hf)
    three = {k: v[:3] for k, v in tensors.items() if ".mlp.gate." in k}
    three |= {k: None for k in tensors if re.search(r"\.experts\.([3-9]|\d\d)\.", k)}
    sizes = {"n_routed_experts": 3, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1}
    source = edited_hf(model.hf, tmp_path / "hf", three, **sizes)
    for version in ("0.2.7", "e591f30"):
        tree, flag = tmp_path / version, ["--maxtext-version", version]
        run("convert", source, tree, "--tree", "nnx-sft", *flag)
        refused(tree, tmp_path / "guessed", naming=["gate.bias", "--maxtext-version"])
        run("convert", tree, out, "--force", *flag)
        assert_same(load_hf(out), load_hf(source))
        assert "square" in run("generate", tree, "--tokens", "1", "--max-tokens", "1").stderr


def test_kimi_in_the_older_maxtext_is_told_of_its_router(golden, tmp_path, out):
    model = golden("kimi-k2")
    run("convert", model.hf, tmp_path / "older", *model.words)
    (told,) = validate(tmp_path / "older", "--reference", model.hf)["findings"]
    assert (told["check"], told["severity"]) == ("config", "warning")
    assert "bias weigh" in told["message"]
    trained = edited_tree(tmp_path / "older/0/items", tmp_path / "flat", lambda tensors: None)
    assert "bias weigh" in run("convert", trained, out, *model.words).stderr
    newer = run("convert", model / "scanned", out, "--force", *model.words)
    assert "bias weigh" not in newer.stderr


def test_kimis_vocabulary_is_carried(golden, tmp_path, out):
    source = edited_hf(golden("kimi-k2").hf, tmp_path / "hf")
    (source / "tiktoken.model").write_text("IQ== 0\n")
    run("convert", source, tmp_path / "orbax")
    run("convert", tmp_path / "orbax", out)
    assert (out / "tiktoken.model").read_text() == "IQ== 0\n"


def test_linear_attention_with_another_activation_is_refused(golden, tmp_path, out):
    source = edited_hf(golden("qwen3-next").hf, tmp_path / "hf", hidden_act="relu")
    refused(source, out, naming=["activation relu"])
    assert "activation relu" in run("generate", source, "--tokens", "1", status=2).stderr


def test_mscale_sharpens_latent_attention_under_any_scaling(golden, tmp_path):
    """As transformers does. The same gain, folded into the queries by hand, is the judge."""
    model, rope = golden("deepseek3"), {"rope_type": "linear", "factor": 4.0, "rope_theta": 1e4}
    gain = np.float32((1 + 0.1 * np.log(4)) ** 2)
    queries = {k: gain * v for k, v in load_hf(model.hf).items() if "q_b_proj" in k}
    folded = edited_hf(model.hf, tmp_path / "folded", queries, rope_parameters=rope)
    stated = edited_hf(model.hf, tmp_path / "stated", rope_parameters=rope | {"mscale_all_dim": 1})
    found, expected = (logits(path, range(20), tmp_path / "logits") for path in (stated, folded))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


def test_as_many_layers_as_the_width_do_not_turn_the_scan_axis(tmp_path, out):
    sizes = {"embed": 6, "heads": 2, "kv_heads": 1, "head": 4, "mlp": 10, "layers": 6, "vocab": 9}
    plain = random_llama(tmp_path / "plain", **sizes, rope_scaling=None, model_type="qwen3")
    names = [f"model.layers.{i}.self_attn.{x}_norm.weight" for i in range(6) for x in "qk"]
    source = edited_hf(plain, tmp_path / "hf", dict.fromkeys(names, np.ones(4, BF16)))
    run("convert", source, tmp_path / "orbax")
    run("convert", tmp_path / "orbax", out)
    assert_same(load_hf(out), load_hf(source))


def test_damage_is_found_in_experts_that_are_decoded_a_few_at_a_time(golden, tmp_path, out):
    run("convert", golden("deepseek2").hf, tmp_path / "orbax", "--compress", "--threads=1")
    file = largest_file(tmp_path / "orbax")
    flip_bit(file)
    refused(tmp_path / "orbax", out, naming=["MoeBlock_0.w"])


def test_rotary_sections_are_set_as_maxtext_needs_them(golden, tmp_path, out):
    model = golden("qwen3.5")
    printed = printed_arguments(run("convert", model.hf, out, "--dry-run"))
    assert printed["mrope_section"] == model.overrides["mrope_section"]

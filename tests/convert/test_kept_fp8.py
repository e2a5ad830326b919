"""FP8 goes to MaxText and back with its codes and scales unchanged."""

import numpy as np
import pytest
from quantized_support import FP8, fp8_config, quantized, stored_tensors, to_fp8
from support import (
    as_words,
    assert_same,
    edited_tree,
    load_config,
    load_hf,
    printed_arguments,
    refused,
    report_of,
    restore,
    run,
    save_hf,
    validate,
)

PRESET = ["--model", "qwen3.5-35b-a3b-fp8"]
UNSCANNED = "scan_layers=false"
TREE = "params.params.decoder."


@pytest.fixture(scope="module", params=[128, 32])
def published(request, tmp_path_factory):
    """Qwen3.5 in blocks, as it is published, and its exact values. Its heads have either size."""
    folder, head = tmp_path_factory.mktemp("kept"), request.param
    random = np.random.default_rng(0)
    embed, heads, keys, values, width, experts = 256, 512 // head, 256, 512, 128, 3
    shapes = {"model.embed_tokens": (40, embed), "lm_head": (40, embed), "model.norm": (embed,)}
    linear = {"in_proj_qkv": (2 * keys + values, embed), "in_proj_z": (values, embed)}
    linear |= {"in_proj_a": (4, embed), "in_proj_b": (4, embed), "out_proj": (embed, values)}
    linear |= {"conv1d": (2 * keys + values, 1, 4), "norm": (128,)}
    full = {"q_proj": (2 * heads * head, embed), "o_proj": (embed, heads * head)}
    full |= {"k_proj": (256, embed), "v_proj": (256, embed), "q_norm": (head,), "k_norm": (head,)}
    mlp = {"gate_proj": (width, embed), "up_proj": (width, embed), "down_proj": (embed, width)}
    for layer in range(4):
        own = {"input_layernorm": (embed,), "post_attention_layernorm": (embed,)}
        own |= {"mlp.gate": (experts, embed), "mlp.shared_expert_gate": (1, embed)}
        for module in ["shared_expert", *(f"experts.{number}" for number in range(experts))]:
            own |= {f"mlp.{module}.{name}": shape for name, shape in mlp.items()}
        kind, attention = ("self_attn", full) if layer == 3 else ("linear_attn", linear)
        own |= {f"{kind}.{name}": shape for name, shape in attention.items()}
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in own.items()}
    shapes = {f"{name}.weight": shape for name, shape in shapes.items()}
    shapes |= {
        f"model.layers.{i}.linear_attn.{n}": (4,) for i in range(3) for n in ("A_log", "dt_bias")
    }
    tensors = {
        name: random.normal(0, 0.06, shape).astype(np.float32) for name, shape in shapes.items()
    }
    config = {
        "model_type": "qwen3_5_moe_text",
        "hidden_size": embed,
        "vocab_size": 40,
        "num_hidden_layers": 4,
        "num_attention_heads": heads,
        "num_key_value_heads": 256 // head,
        "head_dim": head,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "num_experts": experts,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": width,
        "shared_expert_intermediate_size": width,
        "rope_parameters": {
            "rope_theta": 1e4,
            "mrope_section": [head // 16, head // 32, head // 32],
        },
        "quantization_config": fp8_config(),
    }
    stored, exact = to_fp8(tensors, keep=["in_proj_a", "in_proj_b"])
    return save_hf(folder / "fp8", stored, config), exact


def dequantized(tree):
    """As MaxText multiplies them."""
    wide = {}
    for name, tensor in tree.items():
        scales = tree.get(f"{name}_scale")
        for axis in range(0 if scales is None else tensor.ndim):
            scales = scales.repeat(tensor.shape[axis] // scales.shape[axis], axis)
        if not name.endswith("_scale"):
            wide[name] = tensor if scales is None else tensor.astype(np.float32) * scales
    return wide


@pytest.mark.parametrize(
    "words",
    [
        PRESET,
        ["--dtype", "float8_e4m3fn", UNSCANNED, "--compress"],
        [*PRESET, "prefuse_moe_weights=true", "--devices=2"],
    ],
)
def test_there_and_back(published, words, tmp_path, out):
    source, exact = published
    arguments = printed_arguments(run("convert", source, out, *words))
    layout = [word for word in words if "=" in word and not word.startswith("--")]
    run(
        "convert",
        source,
        tmp_path / "wide",
        "--dtype",
        "float32",
        "--maxtext-version=0.2.7",
        *layout,
    )
    tree = restore(out / "0/items")
    assert sum(tensor.dtype == FP8 for tensor in tree.values()) >= 12
    assert_same(dequantized(tree), restore(tmp_path / "wide/0/items"))

    del arguments["load_parameters_path"]
    assert validate(out, "--reference", source, *as_words(arguments)).errors == []
    assert validate(out, "--reference", source).check("forward")["max_logit_difference"] < 1e-4
    run("convert", out, tmp_path / "back", "--dtype", "float8_e4m3fn")
    assert_same(stored_tensors(tmp_path / "back"), stored_tensors(source))
    assert load_config(tmp_path / "back")["quantization_config"]["quant_method"] == "fp8"
    run("convert", source, tmp_path / "exact", "--to", "hf", "--dtype", "float32")
    run("convert", out, tmp_path / "wider", "--dtype", "float32")
    assert_same(load_hf(tmp_path / "wider"), load_hf(tmp_path / "exact"))
    assert np.array_equal(
        load_hf(tmp_path / "wider")[name := "model.layers.3.self_attn.q_proj.weight"], exact[name]
    )


def test_maxtexts_command_line(published, out):
    words = [f"base_output_directory={out}", f"--hf_model_path={published[0]}"]
    done = run("to_maxtext", "model_name=qwen3.5-35b-a3b", *words, "--save_dtype", "float8_e4m3fn")
    assert printed_arguments(done)["weight_dtype"] == "float8_e4m3fn"
    assert any(tensor.dtype == FP8 for tensor in restore(out / "0/items").values())


def test_a_rescan_keeps_the_codes_unless_it_is_widened(published, tmp_path, out):
    source, _ = published
    run("convert", source, out, *PRESET)
    run("convert", source, tmp_path / "direct", *PRESET, UNSCANNED)
    run("convert", out, tmp_path / "rescanned", "--to", "maxtext", UNSCANNED)
    assert_same(restore(tmp_path / "rescanned/0/items"), restore(tmp_path / "direct/0/items"))
    done = run("convert", out, tmp_path / "wide", "--to", "maxtext", "--dtype", "bfloat16")
    assert printed_arguments(done)["weight_dtype"] == "bfloat16"
    validate(tmp_path / "wide", "--reference", out, "--checks", "shapes,compare")
    report = validate(tmp_path / "wide", "weight_dtype=float8_e4m3fn", "--checks=shapes", status=1)
    assert {finding["code"] for finding in report.errors} == {"wrong-dtype"}


def test_checks_see_the_scales(published, tmp_path, out):
    source, _ = published
    arguments = printed_arguments(run("convert", source, out, *PRESET, UNSCANNED))
    del arguments["load_parameters_path"]
    name = "decoder.layers_2.mlp.routed_experts.wo_scale"

    def checked(change, check):
        def edit(tensors):
            tensors[name] = change(tensors[name])

        file = edited_tree(out / "0/items", tmp_path / "edited.safetensors", edit)
        return validate(
            file, "--reference", source, "--checks", check, *as_words(arguments), status=1
        )

    def at_one_block(factor):
        return lambda scales: np.where(np.arange(6).reshape(3, 1, 2) == 3, factor * scales, scales)

    found = checked(at_one_block(np.float32(2)), "compare").error
    assert (found["code"], found["layer"], found["expert"]) == ("quantisation-scales", 2, 1)
    assert checked(at_one_block(np.float32("nan")), "values").error["code"] == "non-finite"
    assert checked(lambda scales: scales[..., :1], "shapes").error["code"] == "wrong-shape"
    assert checked(lambda scales: scales[:2], "shapes").errors[0]["code"] == "quantisation"


def test_only_quantize_changes_values(golden, published, tmp_path, out):
    source, _ = published
    refused(source, out, "fp8_moe=true", naming=["cannot serve", "fp8-channel"])
    run("convert", source, out, "fp8_moe=true", "--quantize", "fp8-channel", UNSCANNED)
    run("convert", source, tmp_path / "wide", "--dtype", "float32", UNSCANNED)
    name = f"{TREE}layers_1.mlp.routed_experts.wi_0"
    codes, scales = quantized(restore(tmp_path / "wide/0/items")[name], (1, 256, 1))
    tree = restore(out / "0/items")
    assert_same(
        {"codes": tree[name], "scales": tree[f"{name}_scale"]}, {"codes": codes, "scales": scales}
    )
    report_of("diff", out, source)

    run("convert", source, tmp_path / "plain", "--to", "hf")
    refused(tmp_path / "plain", tmp_path / "fp8", *PRESET, naming=["is not FP8", "--quantize fp8"])
    run("convert", tmp_path / "plain", tmp_path / "fp8", *PRESET, "--quantize=fp8")
    assert (tmp_path / "fp8/0/items").is_dir()
    validate(tmp_path / "fp8", "--reference", tmp_path / "plain")
    refused(
        golden("llama").hf, tmp_path / "llama", "--to=maxtext", "--quantize=fp8", naming=["Llama"]
    )


def test_scales_for_each_channel_go_to_fp8_moe_and_back(golden, tmp_path, out):
    experts_only = ["--quantize", "fp8-channel", "--unquantized-modules", "self_attn"]
    run("convert", golden("qwen3-moe").hf, tmp_path / "fp8", *experts_only)
    assert (
        printed_arguments(run("convert", tmp_path / "fp8", out, "fp8_moe=true"))["fp8_moe"]
        == "true"
    )
    run("convert", out, tmp_path / "back", "--dtype", "float8_e4m3fn")
    assert_same(stored_tensors(tmp_path / "back"), stored_tensors(tmp_path / "fp8"))

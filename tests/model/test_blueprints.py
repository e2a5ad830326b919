import json
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from support import BF16, PROGRAM, ROOT, full_size, refused, run, validate, write_sparse_safetensors

LISTED = json.loads(run("models", "--json").stdout)["models"]
MODELS = [model["name"] for model in LISTED]
ONLY_BLUEPRINT = [model["name"] for model in LISTED if "convert" not in model["supports"]]
NAMED_ONLY = {"default", "qwen3.5-35b-fp8"}
SMALL = (
    "base_emb_dim=12 base_num_query_heads=2 base_num_kv_heads=2 head_dim=4 vocab_size=32 "
    "base_mlp_dim=6 base_moe_mlp_dim=6 num_experts=3 num_experts_per_tok=2"
)
LATENT = (
    "q_lora_rank=5 kv_lora_rank=7 indexer_n_heads=2 routed_expert_hidden_size=9 "
    "shared_intermediate_size=11"
)
LLAMA = ["--model", "llama3.1-8b"]
DEEPSEEK = ["--model", "deepseek3-671b"]
LAYERS = "params-decoder-layers-"
EXPERTS = "params-decoder-moe_layers-DeepSeekMoeBlock_0-MoeBlock_0-"


def blueprint(*words):
    return json.loads(run("blueprint", *words, "--json").stdout)["tensors"]


def described(blueprints, name):
    return json.loads((blueprints / f"{name}.json").read_text())


def stored_shapes(built, layout):
    """The parameters, and the other variables in their own collections."""
    shapes = {"params." + k.replace("-", "."): v for k, v in built[layout].items()}
    for name, shape in built.get(f"{layout}_non_params", {}).items():
        collection = built.get("non_param_types", {}).get(name.split("-")[-1], "Tid2EidVar")
        shapes[f"params.{collection}.{name.replace('-', '.')}"] = shape
    return shapes


def test_every_model_is_listed(blueprints):
    names = {file.stem.removesuffix(".multimodal") for file in blueprints.iterdir()}
    assert set(MODELS) == names


@pytest.mark.parametrize("name", [*MODELS, "gemma3-4b.multimodal"])
def test_equals_what_maxtext_builds(blueprints, name):
    expected = described(blueprints, name)
    words = ["--model", *name.replace(".multimodal", " use_multimodal=true").split()]
    for layout, scans, other in (("unscanned", "false", "true"), ("scanned", "true", "false")):
        if layout in expected:
            assert blueprint(*words, f"scan_layers={scans}") == expected[layout]
        else:
            refusal = run("blueprint", *words, f"scan_layers={scans}", status=2)
            assert f"scan_layers={other}" in refusal.stderr


@pytest.mark.parametrize("name", ONLY_BLUEPRINT)
def test_shapes_serve_a_model_that_is_not_converted(blueprints, name, tmp_path, out):
    built = described(blueprints, name)
    words = ["--model", name] if name in NAMED_ONLY else []
    for layout in [layout for layout in ("unscanned", "scanned") if layout in built]:
        shapes = stored_shapes(built, layout)
        file = write_sparse_safetensors(tmp_path / "whole", shapes)
        report = validate(file, *words, "--checks", "shapes,trace")
        assert (report["model"], report["findings"]) == (name, []), layout
    assert "unsupported" in report.check("trace")["summary"]
    refused(file, out, *words, naming=["unsupported"])

    parameters = sorted(name for name in shapes if name.startswith("params.params."))
    lost = parameters[len(parameters) // 2]
    shapes.pop(lost)
    file = write_sparse_safetensors(tmp_path / "part", shapes)
    error = validate(file, "--model", name, "--checks", "shapes", status=1).error
    # A missing member of an NNX list is named as layers_0, not layers.0.
    assert error["code"] == "missing-tensor"
    assert error["tensor"].endswith(re.sub(r"\.(\d)", r"_\1", lost.removeprefix("params.params")))


@pytest.mark.parametrize("name", ["kimi-k3", "glm5.3-flash", "deepseek3-671b-lineage"])
def test_parameters_without_their_state_are_a_warning(blueprints, name, tmp_path):
    report = validate(full_size(blueprints, name, tmp_path / "tree"), "--checks", "shapes")
    codes = [finding["code"] for finding in report["findings"]]
    assert [code for code in codes if code != "assumed-settings"] == ["missing-state"]


@pytest.mark.parametrize("name", ["qwen3.5-35b-a3b-fp8", "qwen3.5-397b-a17b-fp8"])
def test_fp8_kernels_are_those_of_maxtext(blueprints, name):
    rows = map(str.split, run("blueprint", "--model", name).stdout.splitlines())
    listed = {row[0].replace(".", "-") for row in rows if "float8_e4m3fn" in row}
    assert listed == set(described(blueprints, name)["scanned_float8"])


@pytest.mark.parametrize(
    ("family", "name"), [("qwen3.5", "qwen3.5-35b-a3b-fp8"), ("llama", "qwen3.5-35b-fp8")]
)
def test_an_import_under_an_fp8_name_is_refused(golden, family, name, out):
    refused(golden(family).hf, out, "--model", name, naming=[name, "FP8"])


@pytest.mark.parametrize(
    "name", ["qwen3.5-35b-fp8", "maxtext-omni-gemma3-qwen3", "weaver-mini-diffuser"]
)
def test_a_name_that_maxtext_builds_wrongly_says_so(name):
    assert f"{name}: MaxText" in run("blueprint", "--model", name).stderr


def random_tree(file, *words, edit=lambda tensors: None):
    random = np.random.default_rng(0)
    tensors = {
        name.replace("-", "."): random.normal(1, 1, shape).astype(np.float32)
        for name, shape in blueprint(*words).items()
    }
    edit(tensors)
    safetensors.numpy.save_file(tensors, file)
    return file


@pytest.mark.parametrize(
    ("name", "sizes", "tensor", "index", "layer"),
    [
        ("granite-3.0-1b-a400m", "", "layers.self_attn.q_proj.kernel", (6, 0, 0), 6),
        ("hy4-preview", LATENT, "decoder.scanned_blocks.layers_2.attn_hc.fn", (0, 1, 0), 7),
        ("kimi-k3", LATENT, "decoder.layers_9.mlp_res_norm.scale", (0,), 9),
        ("weaver-mini-diffuser", "", "scanned_layers.self_attn.q_proj_gen.kernel", (0, 4, 0), 4),
    ],
)
def test_depth_and_layers_are_found_in_each_layout(name, sizes, tensor, index, layer, tmp_path):
    words = ["--model", name, *SMALL.split(), *sizes.split()]

    def spoil(tensors):
        tensors["params." + tensor][index] = np.nan

    file = random_tree(tmp_path / "tree", *words, "base_num_decoder_layers=10", edit=spoil)
    depth, value = validate(file, *words, "--checks", "shapes,values", status=1).errors
    assert "fits base_num_decoder_layers=10" in depth["message"]
    assert (value["code"], value["layer"]) == ("non-finite", layer)


def test_an_fp8_tree_is_validated_and_compared(tmp_path):
    sizes = "base_num_decoder_layers=4 weight_block_size=4 gdn_key_head_dim=2 gdn_value_head_dim=2"
    sizes += " partial_rotary_factor=0.5"
    words = ["--model", "qwen3.5-35b-a3b-fp8", *SMALL.split(), *sizes.split()]

    def quantise(tensors):
        for name, tensor in tensors.items():
            if f"{name}_scale" in tensors:
                tensors[name] = (90 * tensor).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
            else:
                tensors[name] = (
                    1e-4 * (1 + np.abs(tensor)) if name.endswith("_scale") else tensor.astype(BF16)
                )

    file = random_tree(tmp_path / "tree", *words, edit=quantise)
    assert validate(file, *words).beside_assumption == []
    run("diff", file, file, *words)


def test_m3s_list_of_qwen3_layers_is_read(blueprints, tmp_path):
    shapes = {
        re.sub(r"layers_(\d+)", r"layers.layers.\1", name): shape
        for name, shape in stored_shapes(described(blueprints, "qwen3-0.6b"), "unscanned").items()
    }
    file = write_sparse_safetensors(tmp_path / "tree", shapes)
    assert validate(file, "--checks", "shapes")["model"] == "qwen3-0.6b"


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("granite-3.0-1b-a400m use_m3_model=false", "use_m3_model=true"),
        ("granite-3.0-1b-a400m ici_pipeline_parallelism=2", "ici_pipeline_parallelism=1"),
        ("kimi-k3 full_attn_layers=[3,8]", "scan_layers=false"),
        ("qwen3.8-flash-next base_num_decoder_layers=6", "scan_layers=false"),
        ("qwen3.8-flash-next ngram_size=1", "n-grams"),
        ("qwen3.8-flash-next mtp_num_layers=2", "0 or 1"),
        ("deepseek4.1-flash ds41_engram_n_heads=2000000000", "n-grams"),
        ("deepseek4.1-flash compress_ratios=[0]", "one for each layer"),
        ("deepseek-custom engram_vocab_bases=[]", "engram_vocab_bases"),
        ("ming-3.0-audio-tiny-talker ming_vae_num_layers=99999", "more layers"),
        ("gemma4-26b moe_flat_fsdp_weights=true", "Leave it out"),
        ("mixtral-8x7b moe_flat_fsdp_weights=true prefuse_moe_weights=true", "one to false"),
    ],
)
def test_settings_that_make_no_model_are_refused(words, remedy):
    assert remedy in run("blueprint", "--model", *words.split(), status=2).stderr


def test_values_find_the_layer_in_a_nested_stack(tmp_path):
    sizes = "base_emb_dim=8 base_mlp_dim=8 head_dim=4 global_head_dim=8 vocab_size=32"
    words = ["--model", "gemma4-31b", "base_num_decoder_layers=14", *sizes.split()]

    def spoil(tensors):
        tensors["params.decoder.scanned_blocks.local_layers.mlp.wo.kernel"][3, 1, 2, 0] = np.nan

    random_tree(tmp_path / "flat", *words, edit=spoil)
    error = validate(tmp_path / "flat", *words, status=1).error
    assert (error["code"], error["layer"]) == ("non-finite", 8)


def test_the_manual_has_the_programs_table():
    command = [sys.executable, ROOT / "scripts/model_table.py", PROGRAM]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert table.count("\n") > 20
    assert table in (ROOT / "docs/models.md").read_text()


@pytest.mark.parametrize(
    ("words", "name", "shape"),
    [
        (
            [*LLAMA, "fused_qkv=true"],
            LAYERS + "self_attention-qkv_proj-kernel",
            [4096, 32, 48, 128],
        ),
        ([*LLAMA, "fused_mlp=true"], LAYERS + "mlp-wi-kernel", [4096, 32, 2, 14336]),
        ([*LLAMA, "mlp_activations=[gelu]"], LAYERS + "mlp-wi-kernel", [4096, 32, 14336]),
        ([*LLAMA, "param_scan_axis=0"], LAYERS + "mlp-wo-kernel", [32, 14336, 4096]),
        ([*LLAMA, "global_parameter_scale=8"], LAYERS + "mlp-wo-kernel", [28672, 64, 8192]),
        ([*LLAMA, "logits_via_embedding=true"], "params-decoder-logits_dense-kernel", None),
        ([*LLAMA, "attention_bias=true"], LAYERS + "self_attention-query-bias", None),
        (
            [*LLAMA, "trainable_position_size=9"],
            "params-decoder-position_embedder-embedding",
            [9, 4096],
        ),
        (
            [*LLAMA, "mtp_num_layers=2"],
            "params-mtp_block-mtp_layer_2-mtp_2_projection-kernel",
            [8192, 4096],
        ),
        (
            [*LLAMA, "lora.enable_lora=true", "lora.lora_rank=4"],
            LAYERS + "self_attention-key-kernel_lora_b",
            [4, 32, 1024],
        ),
        (
            [*LLAMA, "ici_pipeline_parallelism=2"],
            "params-decoder-pipeline_module-layers-mlp-wo-kernel",
            [16, 2, 14336, 4096],
        ),
        ([*DEEPSEEK, "prefuse_moe_weights=true"], EXPERTS + "wi", [256, 58, 7168, 4096]),
        ([*DEEPSEEK, "padded_base_moe_mlp_dim=2304"], EXPERTS + "wi_1", [256, 58, 7168, 2304]),
        ([*DEEPSEEK, "mlp_bias=true"], EXPERTS + "wo_bias", [256, 58, 7168]),
    ],
)
def test_setting_changes_the_tree(words, name, shape):
    assert blueprint(*words).get(name) == shape

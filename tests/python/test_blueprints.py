import json

import pytest
from support import run

MODELS = [model["name"] for model in json.loads(run("models", "--json").stdout)["models"]]
LLAMA = ["--model", "llama3.1-8b"]
DEEPSEEK = ["--model", "deepseek3-671b"]
LAYERS = "params-decoder-layers-"
EXPERTS = "params-decoder-moe_layers-DeepSeekMoeBlock_0-MoeBlock_0-"


def blueprint(*words):
    return json.loads(run("blueprint", *words, "--json").stdout)["tensors"]


@pytest.mark.parametrize("name", [*MODELS, "gemma3-4b.multimodal"])
def test_equals_what_maxtext_builds(blueprints, name):
    expected = json.loads((blueprints / f"{name.removesuffix('-Instruct')}.json").read_text())
    words = ["--model", name.removesuffix(".multimodal"), f"use_multimodal={'multimodal' in name}"]
    assert blueprint(*words) == expected["scanned"]
    assert blueprint(*words, "scan_layers=false") == expected["unscanned"]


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

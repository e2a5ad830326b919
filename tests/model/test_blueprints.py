import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from support import PROGRAM, ROOT, refused, run, validate, write_sparse_safetensors

LISTED = json.loads(run("models", "--json").stdout)["models"]
MODELS = [model["name"] for model in LISTED]
ONLY_BLUEPRINT = [model["name"] for model in LISTED if "convert" not in model["supports"]]
LLAMA = ["--model", "llama3.1-8b"]
DEEPSEEK = ["--model", "deepseek3-671b"]
LAYERS = "params-decoder-layers-"
EXPERTS = "params-decoder-moe_layers-DeepSeekMoeBlock_0-MoeBlock_0-"


def blueprint(*words):
    return json.loads(run("blueprint", *words, "--json").stdout)["tensors"]


def test_every_model_is_listed(blueprints):
    names = {file.stem.removesuffix(".multimodal") for file in blueprints.iterdir()}
    assert {name.removesuffix("-Instruct") for name in MODELS} == names
    assert len(list(blueprints.iterdir())) == 78


@pytest.mark.parametrize("name", [*MODELS, "gemma3-4b.multimodal"])
def test_equals_what_maxtext_builds(blueprints, name):
    expected = json.loads((blueprints / f"{name.removesuffix('-Instruct')}.json").read_text())
    words = ["--model", *name.replace(".multimodal", " use_multimodal=true").split()]
    assert blueprint(*words, "scan_layers=false") == expected["unscanned"]
    if "scanned" in expected:
        assert blueprint(*words, "scan_layers=true") == expected["scanned"]
    else:
        assert "scan_layers=false" in run("blueprint", *words, "scan_layers=true", status=2).stderr


@pytest.mark.parametrize("name", ONLY_BLUEPRINT)
def test_shapes_serve_a_model_that_is_not_converted(blueprints, name, tmp_path, out):
    described = json.loads((blueprints / f"{name}.json").read_text())
    layout = "scanned" if "scanned" in described else "unscanned"
    shapes = {k.replace("-", "."): v for k, v in described[layout].items()}
    state = described.get(f"{layout}_non_params", {})
    shapes |= {"params.Tid2EidVar." + k.replace("-", "."): v for k, v in state.items()}
    file = write_sparse_safetensors(tmp_path / "whole", shapes)
    report = validate(file, "--checks", "shapes,trace")
    assert (report["model"], report["findings"]) == (name, [])
    assert "unsupported" in report.check("trace")["summary"]
    refused(file, out, naming=["unsupported"])

    lost = sorted(shapes)[len(shapes) // 2]
    shapes.pop(lost)
    file = write_sparse_safetensors(tmp_path / "part", shapes)
    assert validate(file, "--model", name, "--checks", "shapes", status=1).error["tensor"] == lost


def test_values_find_the_layer_in_a_nested_stack(tmp_path):
    sizes = "base_emb_dim=8 base_mlp_dim=8 head_dim=4 global_head_dim=8 vocab_size=32"
    words = ["--model", "gemma4-31b", "base_num_decoder_layers=14", *sizes.split()]
    random = np.random.default_rng(0)
    tensors = {
        name.replace("-", "."): random.normal(1, 1, shape).astype(np.float32)
        for name, shape in blueprint(*words).items()
    }
    tensors["params.decoder.scanned_blocks.local_layers.mlp.wo.kernel"][3, 1, 2, 0] = np.nan
    safetensors.numpy.save_file(tensors, tmp_path / "flat")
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

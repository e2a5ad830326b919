"""Blueprints against real MaxText, and the forward pass against transformers."""

import json
import subprocess

import numpy as np
import pytest
import safetensors.numpy
from interop_support import PROGRAM, Peer, assert_logits_agree, convert
from tiny_models import MODELS, TOKENS, tolerance_of

SIZES = "base_emb_dim=64 base_num_query_heads=8 base_num_kv_heads=4 head_dim=12 base_mlp_dim=80"
SMALL = f"{SIZES} vocab_size=96 base_num_decoder_layers=8"
LLAMA = f"model_name=llama3.1-8b {SMALL}"
DEEPSEEK = "model_name=deepseek3-tiny base_num_decoder_layers=7 vocab_size=96 routed_bias=false"
TREES = {
    "fused": f"{LLAMA} fused_qkv=true fused_mlp=true param_scan_axis=0",
    "single-activation": f"{LLAMA} mlp_activations=[gelu] trainable_position_size=24",
    "prediction": f"model_name=gemma2-2b {SMALL} mtp_num_layers=2",
    "lora": f"{LLAMA} lora.enable_lora=true lora.lora_rank=3 lora.lora_alpha=6 dtype=float32",
    "pipeline": f"{LLAMA} ici_pipeline_parallelism=2 scan_layers=false pipeline_parallel_layers=6",
    "pipeline-stage": f"{LLAMA} ici_pipeline_parallelism=2 num_layers_per_pipeline_stage=2",
    "pipeline-scan": f"{LLAMA} ici_pipeline_parallelism=2 num_layers_per_pipeline_stage=2"
    " scan_layers_per_stage=true pipeline_parallel_layers=4",
    "experts": f"{DEEPSEEK} prefuse_moe_weights=true mlp_bias=true q_lora_rank=0 shared_experts=2",
    "experts-pipeline": f"{DEEPSEEK} ici_pipeline_parallelism=2 mtp_num_layers=1",
}
MESHES = {
    "fsdp": LLAMA,
    "tensor": f"{LLAMA} ici_tensor_parallelism=2 ici_fsdp_transpose_parallelism=2",
    "expert": f"{DEEPSEEK} ici_expert_parallelism=2 ici_tensor_parallelism=2",
}


def ours(*words):
    done = subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def our_logits(path, tokens, file):
    ours("logits", path, "--tokens", ",".join(map(str, tokens)), "--output", file)
    return safetensors.numpy.load_file(file)["logits"][0]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    peer = Peer("maxtext", "maxtext_shapes.py", tmp_path_factory.mktemp("shapes"))
    cases = TREES | MESHES
    return peer.run({k: {"action": "shapes", "arguments": v.split()} for k, v in cases.items()})


@pytest.mark.parametrize("case", TREES)
def test_blueprint_is_what_maxtext_builds(built, case):
    shapes = json.loads(built[case]["shapes"])
    # This release gives each prediction layer a final norm, which `validate` takes or leaves.
    expected = {name: shape for name, shape in shapes.items() if "_final_norm" not in name}
    assert json.loads(ours("blueprint", "--json", *TREES[case].split()))["tensors"] == expected


@pytest.mark.parametrize("case", MESHES)
def test_each_device_holds_what_maxtext_gives_it(built, case):
    words = ["validate", "--checks", "trace", "--json", "--devices", 8, *MESHES[case].split()]
    (trace,) = json.loads(ours(*words))["checks"]
    assert trace["parameter_bytes_per_device"] == built[case]["bytes_per_device"]


@pytest.mark.parametrize("name", MODELS)
def test_logits_equal_transformers(originals, expected, name, tmp_path):
    found = our_logits(originals / name, TOKENS, tmp_path / "logits")
    assert_logits_agree(found, expected[name], tolerance_of(name))


def test_real_model_at_512_tokens(transformers5, smollm2, tmp_path):
    tokens = np.random.default_rng(0).integers(0, 49152, 512).tolist()
    job = {"action": "logits", "path": smollm2, "tokens": tokens}
    expected = transformers5.run({"long": job})["long"]["logits"]
    convert(smollm2, tmp_path / "maxtext")
    for path in (smollm2, tmp_path / "maxtext"):
        # Logits reach 30 here, and transformers takes its rotary angles in float32.
        assert_logits_agree(our_logits(path, tokens, tmp_path / "logits"), expected, tolerance=2e-3)


@pytest.mark.parametrize("options", [[], ["--dtype", "float16"], ["--dtype", "float32"]])
def test_real_model_raises_no_alarm(smollm2, options, tmp_path):
    convert(smollm2, tmp_path / "maxtext", *options)
    report = json.loads(ours("validate", tmp_path / "maxtext", "--reference", smollm2, "--json"))
    assert [check["status"] for check in report["checks"]] == ["SUCCESS"] * 6
    assert report["findings"] == []


def test_real_model_cast_to_bfloat16_raises_no_alarm(smollm2, tmp_path):
    """The published weights are bfloat16 already, so they first get the low bits of float32."""
    convert(smollm2, tmp_path / "wide", "--to", "hf", "--dtype", "float32")
    file = tmp_path / "wide/model.safetensors"
    random = np.random.default_rng(0)
    tensors = safetensors.numpy.load_file(file)
    for tensor in tensors.values():
        tensor *= 1 + 2**-8 * random.standard_normal(tensor.shape, np.float32)
    safetensors.numpy.save_file(tensors, file)
    convert(tmp_path / "wide", tmp_path / "maxtext", "--dtype", "bfloat16")
    report = json.loads(
        ours("validate", tmp_path / "maxtext", "--reference", tmp_path / "wide", "--json")
    )
    assert report["findings"] == []
    assert report["checks"][-1]["max_kl"] > 1e-6

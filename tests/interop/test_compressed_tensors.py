"""A dequantised export must equal, bit for bit, what compressed-tensors dequantises."""

import ml_dtypes  # noqa: F401 (It gives NumPy bfloat16.)
import numpy as np
import pytest
from interop_support import Failed, Peer, convert, import_model
from safetensors.numpy import load_file
from tiny_models import deepseek, model

SIZES = {"hidden_size": 192, "intermediate_size": 320, "num_hidden_layers": 2}
QWEN3 = model("qwen3", **SIZES)
# No row is a whole number of words.
ODD = model("llama", **SIZES | {"hidden_size": 44, "intermediate_size": 53})
KIMI = deepseek("deepseek_v3", q_lora_rank=22, n_group=1, topk_group=1, hidden_size=64)
KIMI |= {"moe_intermediate_size": 96}


def int4(targets=("Linear",), **weights):
    return {"targets": targets, "weights": {"num_bits": 4, "type": "int"} | weights}


def fp8(targets=("Linear",), dynamic=True, **weights):
    eight = {"num_bits": 8, "type": "float"}
    inputs = eight | {"strategy": "token" if dynamic else "tensor", "dynamic": dynamic}
    return {"targets": targets, "weights": eight | weights, "input_activations": inputs}


GROUPS = {"strategy": "group", "group_size": 32}
CASES = {
    "int4-groups": (QWEN3, [int4(**GROUPS)], "bfloat16"),
    "int4-float16": (QWEN3, [int4(strategy="group", group_size=64)], "float16"),
    "int4-channel": (ODD, [int4(strategy="channel")], "float32"),
    "fp8-channel": (QWEN3, [fp8(strategy="channel")], "bfloat16"),
    "fp8-tensor-static": (QWEN3, [fp8(strategy="tensor", dynamic=False)], "float16"),
    "fp8-blocks": (QWEN3, [fp8(strategy="block", block_structure=[128, 128])], "bfloat16"),
    "mixed": (
        QWEN3,
        [int4(["re:.*mlp.*_proj"], **GROUPS), fp8(["re:.*attn.*_proj"], strategy="channel")],
        "bfloat16",
    ),
}
REFUSED = {
    "asymmetric": (QWEN3, [int4(**GROUPS, symmetric=False)], "bfloat16"),
    "int8": (QWEN3, [int4(**GROUPS, num_bits=8)], "bfloat16"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("compressed")


@pytest.fixture(scope="module")
def theirs(folder):
    jobs = {
        name: dict(zip(("config", "groups", "dtype"), case, strict=True), action="quantise")
        for name, case in (CASES | REFUSED).items()
    }
    jobs["kimi"] = {"action": "kimi", "config": KIMI, "group": int4(**GROUPS)}
    peer = Peer("vllm", "run_compressed_tensors.py", folder)
    return peer.run_each(jobs, lambda name: jobs[name] | {"path": folder / name})


def assert_exports_as(source, export, expected):
    convert(source, export, "--to", "hf")
    ours = load_file(export / "model.safetensors")
    assert sorted(ours) == sorted(expected)
    for name, values in expected.items():
        assert ours[name].astype(np.float32).tobytes() == values.tobytes(), name


@pytest.mark.parametrize("case", [*CASES, "kimi"])
def test_weights_equal_those_of_the_library(case, folder, theirs):
    assert_exports_as(folder / case, folder / f"{case}-export", theirs[case])


def test_kimi_imports_with_the_same_weights(folder, theirs):
    expected = theirs["kimi"]
    import_model(folder / "kimi", folder / "kimi-maxtext")
    assert_exports_as(folder / "kimi-maxtext", folder / "kimi-back", expected)


@pytest.mark.parametrize("case", REFUSED)
def test_other_forms_are_refused_by_name(case, folder, theirs):
    theirs[case]
    with pytest.raises(Failed, match=f"quantised .*{case}"):
        convert(folder / case, folder / f"{case}-export", "--to", "hf")

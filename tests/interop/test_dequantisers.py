"""A dequantised export must equal, bit for bit, what transformers dequantises."""

import numpy as np
import pytest
from interop_support import Peer, convert
from tiny_models import deepseek4, model

# transformers cannot dequantise edge blocks, so each size is whole blocks, or less than one.
FP8_SIZES = {"hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 2}
QWEN3_MOE = model("qwen3_moe", **FP8_SIZES, moe_intermediate_size=128, num_experts=11)
GPT_OSS = model("gpt_oss", hidden_size=64, intermediate_size=96, num_hidden_layers=2)
GPT_OSS |= {"num_local_experts": 11, "sliding_window": 7}
del GPT_OSS["rope_parameters"]
DEEPSEEK4 = deepseek4(8) | {
    "hidden_size": 128,
    "moe_intermediate_size": 96,
    "intermediate_size": 96,
}
CASES = {
    "qwen3-bfloat16": (model("qwen3", **FP8_SIZES), "fp8", "bfloat16"),
    "llama-float32": (model("llama", **FP8_SIZES), "fp8", "float32"),
    "qwen3-moe": (QWEN3_MOE, "fp8", "bfloat16"),
    "qwen3-per-tensor": (model("qwen3", **FP8_SIZES), "fp8-per-tensor", "bfloat16"),
    "deepseek4": (DEEPSEEK4, "fp4", "bfloat16"),
    "gpt-oss": (GPT_OSS, "mxfp4", "bfloat16"),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dequantisers")
    peer = Peer("maxtext", "run_dequantisers.py", folder)

    def quantise(case):
        job = dict(zip(("config", "method", "dtype"), CASES[case], strict=True))
        return job | {"action": "quantise", "path": folder / case}

    def export(case):
        wide = ["--dtype", "float32"] if CASES[case][2] == "float32" else []
        convert(folder / case, folder / f"{case}-export", "--to", "hf", *wide)
        return {"action": "weights", "path": folder / f"{case}-export"}

    return peer.run_each(CASES, quantise), peer.run_each(CASES, export)


@pytest.mark.parametrize("case", CASES)
def test_weights_equal_those_of_transformers(results, case):
    theirs, ours = (side[case] for side in results)
    assert sorted(ours) == sorted(theirs)
    for name, expected in theirs.items():
        np.testing.assert_array_equal(ours[name], expected, err_msg=name)

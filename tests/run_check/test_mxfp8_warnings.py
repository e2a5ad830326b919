"""`config check` on a mixture of experts under MXFP8."""

import pytest
from support import report_of

QWEN = ["model_name=qwen3-30b-a3b", "override_model_config=true"]
INVALID, NO_V2 = "mxfp8-invalid-size", "mxfp8-no-v2"
ONE_SEQUENCE = "per_device_batch_size=1"


def hidden(size, model="qwen3-30b-a3b"):
    return [f"model_name={model}", QWEN[1], f"base_moe_mlp_dim={size}", f"base_mlp_dim={size}"]


def warnings_of(*words, recipe="te_mxfp8"):
    report = report_of("config", "check", *words, f"quantization={recipe}", status=0)
    return [finding for finding in report["findings"] if finding["code"].startswith("mxfp8")]


@pytest.mark.parametrize(
    ("words", "code", "text"),
    [
        (hidden(800), NO_V2, "moe_mlp_dim=800 is not a multiple of 128"),
        (hidden(784), INVALID, "moe_mlp_dim=784 is not a multiple of 32"),
        ([*QWEN, "base_emb_dim=2080"], NO_V2, "emb_dim=2080"),
        ([*QWEN, "base_emb_dim=2000"], INVALID, "emb_dim=2000"),
        ([*QWEN, "ici_tensor_parallelism=4"], NO_V2, "ici_tensor_parallelism=4 cuts to 192"),
        ([*QWEN, ONE_SEQUENCE, "max_target_length=100"], NO_V2, "800 rows"),
        ([*QWEN, ONE_SEQUENCE, "max_target_length=101"], INVALID, "808 rows"),
        ([*QWEN, "mlp_bias=true"], NO_V2, "mlp_bias"),
        (hidden(14000, "mixtral-8x7b"), INVALID, "mlp_dim=14000"),
    ],
)
def test_it_warns(words, code, text):
    (finding,) = warnings_of(*words)
    assert (finding["severity"], finding["code"]) == ("warning", code)
    assert text in finding["message"]


def test_the_fix_silences_it():
    (finding,) = warnings_of(*hidden(800))
    assert "such as 896, through base_moe_mlp_dim" in finding["fix"]
    assert warnings_of(*hidden(896)) == []


def test_it_is_silent_otherwise():
    assert warnings_of(*QWEN, "ici_fsdp_parallelism=8", "ici_expert_parallelism=4") == []
    assert warnings_of(*hidden(784), recipe="te_fp8_currentscaling") == []
    assert warnings_of(*hidden(800), "sparse_matmul=false") == []
    assert warnings_of("base_emb_dim=2000") == []

"""Real vLLM and transformers run what --quantize writes, and MaxText loads FP8 that is kept."""

import ml_dtypes  # noqa: F401 (It gives NumPy bfloat16.)
import numpy as np
import pytest
from interop_support import Peer, assert_logits_agree, convert, import_model
from tiny_models import LINEAR, QWEN_TOWER, TOKENS, model, rope, with_tower
from tiny_models import MODELS as TINY

# Every matrix is made of several whole blocks.
SIZES = {"hidden_size": 256, "intermediate_size": 384, "head_dim": 128, "num_hidden_layers": 2}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
HYBRID = LINEAR | SIZES | EXPERTS | {"shared_expert_intermediate_size": 128, "num_hidden_layers": 4}
HYBRID |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_value_heads": 4}
HYBRID |= {"rope_parameters": rope(partial_rotary_factor=0.5, mrope_section=[11, 11, 10])}
LATENT = dict.fromkeys(["moe_intermediate_size", "kv_lora_rank", "q_lora_rank"], 128)
# transformers evens out a smaller last block when it dequantises, so kv_a_proj gets none.
LATENT |= dict.fromkeys(["qk_nope_head_dim", "qk_rope_head_dim", "head_dim", "v_head_dim"], 128)
MODELS = {
    "qwen3": model("qwen3", **SIZES),
    "qwen2-tied": model("qwen2", **SIZES | {"head_dim": 64}, tie_word_embeddings=True),
    "llama": model("llama", **SIZES),
    "qwen3-moe": model("qwen3_moe", **SIZES, **EXPERTS, norm_topk_prob=True),
    "mixtral": model("mixtral", **SIZES, num_local_experts=3, num_experts_per_tok=2),
    "deepseek3": TINY["deepseek3"] | SIZES | LATENT,
    "llama4": TINY["llama4"] | SIZES | {"num_hidden_layers": 4, "intermediate_size_mlp": 256},
    "granite": TINY["granite"] | SIZES | {"head_dim": 64},
    "gpt-oss": TINY["gpt-oss"] | SIZES,
    "qwen3.5": model("qwen3_5_moe_text", **HYBRID),
}
TOWER = QWEN_TOWER | {"out_hidden_size": SIZES["hidden_size"]}
MODELS["qwen3.5-tower"] = with_tower("qwen3_5_moe", MODELS["qwen3.5"], TOWER)
HYBRIDS = ["qwen3.5", "qwen3.5-tower"]
SCHEMES = ["fp8", "fp8-channel"]
LEFT_OUT = ("--unquantized-modules", "layers.0.self_attn.k_proj,layers.1.mlp")
# These need kinds of attention for which vLLM has no stand-in on a CPU.
NOT_SERVED = [*HYBRIDS, "llama4", "gpt-oss"]
STACKED = ["granite-fp8", "granite-fp8-channel", "gpt-oss-fp8", "gpt-oss-fp8-channel", "llama4-fp8"]
SERVED = [(name, scheme, ()) for name in MODELS if name not in NOT_SERVED for scheme in SCHEMES]
SERVED += [(name, scheme, LEFT_OUT) for name in ("qwen3", "qwen3-moe") for scheme in SCHEMES]
LOADED = SERVED + [(name, scheme, ()) for name in NOT_SERVED for scheme in SCHEMES]
# The model, the scheme of its Hugging Face files, and how it is imported.
KEPT = {
    "qwen3": ("qwen3", "fp8", ["--dtype", "float8_e4m3fn"]),
    "qwen3-moe": ("qwen3-moe", "fp8", ["--dtype", "float8_e4m3fn"]),
    "preset": ("qwen3.5-tower", "fp8", ["--model", "qwen3.5-35b-a3b-fp8"]),
    "dtype": ("qwen3.5-tower", "fp8", ["--dtype", "float8_e4m3fn", "scan_layers=false"]),
    "fp8-moe": ("qwen3-moe", "fp8-channel", ["fp8_moe=true"]),
    "fp8-moe-fused": ("qwen3-moe", "fp8-channel", ["fp8_moe=true", "prefuse_moe_weights=true"]),
}


def label(case):
    name, scheme, left_out = case
    return f"{name}-{scheme}{'-in-part' if left_out else ''}"


def kl_limit(case):
    """Linear attention magnifies rounding, and DeepSeek's tokens reach other experts."""
    return 0.1 if case[0] in (*HYBRIDS, "deepseek3", "llama4", "gpt-oss") else 0.02


def log_softmax(logits):
    return logits - np.log(np.exp(logits).sum(axis=-1, keepdims=True))


def mean_kl(found, expected):
    return (np.exp(expected) * (expected - found)).sum(axis=-1).mean()


@pytest.fixture(scope="module")
def folder(tmp_path_factory, transformers5):
    """Each case is exported from MaxText, and lies beside its dequantised twin."""
    folder = tmp_path_factory.mktemp("fp8")
    made = transformers5.run(
        {name: {"action": "make", "path": folder / name, "config": MODELS[name]} for name in MODELS}
    )
    for name in MODELS:
        made[name]
        import_model(folder / name, folder / f"{name}-maxtext")
    for case in LOADED:
        name, scheme, left_out = case
        done = convert(
            folder / f"{name}-maxtext", folder / label(case), "--quantize", scheme, *left_out
        )
        assert ("experts stay unquantised" in done.stderr) == (label(case) in STACKED)
        assert "do not divide" not in done.stderr
        convert(folder / label(case), folder / f"{label(case)}-wide", "--to=hf", "--dtype=float32")
    return folder


@pytest.fixture(scope="module")
def unquantized(folder, transformers5):
    """transformers' logits for each original, and for each dequantised twin."""
    names = [*MODELS, *(f"{label(case)}-wide" for case in LOADED)]
    return transformers5.run(
        {name: {"action": "logits", "path": folder / name, "tokens": TOKENS} for name in names}
    )


@pytest.fixture(scope="module")
def served(folder):
    job = {"action": "generate", "tokens": TOKENS, "dtype": "bfloat16"}
    jobs = {label(case): job | {"path": folder / label(case)} for case in SERVED}
    return Peer("vllm", "run_vllm.py", folder).run(jobs)


@pytest.fixture(scope="module")
def loaded(folder):
    job = {"action": "logits", "tokens": TOKENS}
    jobs = {label(case): job | {"path": folder / label(case)} for case in LOADED}
    return Peer("vllm", "run_transformers.py", folder).run(jobs)


@pytest.mark.parametrize("case", SERVED, ids=label)
def test_vllm_generates(case, served, unquantized):
    """It rounds the activations to FP8 too, so it is near the original and not equal to it."""
    found, original = served[label(case)], log_softmax(unquantized[case[0]]["logits"])
    assert found["fp8_tensors"] > 0 and len(found["generated"]) == 4
    assert mean_kl(found["logprobs"], original[:-1]) < kl_limit(case)
    assert mean_kl(found["logprobs"], original[1:]) > 3 * mean_kl(found["logprobs"], original[:-1])
    assert original[-1, found["generated"][0]] > original[-1].max() - 0.5


@pytest.mark.parametrize("case", LOADED, ids=label)
def test_transformers_loads_every_tensor(case, loaded, unquantized):
    found = loaded[label(case)]["logits"]
    if case[1] == "fp8":
        assert_logits_agree(found, unquantized[f"{label(case)}-wide"]["logits"], 1e-3)
    assert (
        0
        < mean_kl(log_softmax(found), log_softmax(unquantized[case[0]]["logits"]))
        < kl_limit(case)
    )


@pytest.fixture(scope="module")
def kept(folder, maxtext):
    def prepare(case):
        name, scheme, words = KEPT[case]
        arguments = import_model(folder / f"{name}-{scheme}", folder / f"kept-{case}", *words)
        # The peer asks for float32, which a preset's own weight_dtype does not override.
        if scheme == "fp8":
            arguments.append("weight_dtype=float8_e4m3fn")
        return {"action": "logits_and_types", "arguments": arguments, "tokens": TOKENS}

    return maxtext.run_each(KEPT, prepare)


@pytest.mark.parametrize("case", KEPT)
def test_maxtext_computes_with_kept_codes(case, kept, unquantized):
    name, scheme, _ = KEPT[case]
    assert "float8_e4m3fn" in kept[case]["types"]
    assert_logits_agree(kept[case]["logits"], unquantized[f"{name}-{scheme}-wide"]["logits"], 1e-3)

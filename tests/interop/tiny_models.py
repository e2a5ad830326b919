"""Tiny models of each family, and the ways in which each is imported."""

from dataclasses import dataclass

# No two sizes are equal and heads * head_dim is not the width, so no swapped axis goes unseen.
SIZES = {
    "hidden_size": 40,
    "intermediate_size": 56,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 90,
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-4,  # Far from every preset's, as are the rotary bases below.
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
TOKENS = [(37 * position + 5) % SIZES["vocab_size"] for position in range(48)]

# MaxText's Gemma embedding is scaled by sqrt(width), then rounded to bfloat16 as the head.
# With a power of two for that root nothing is lost, and unmodified transformers is the judge.
GEMMA = {
    "hidden_size": 64,
    "head_dim": 12,
    "tie_word_embeddings": True,
    "sliding_window": 7,
    "rms_norm_eps": 1e-6,  # MaxText's Gemma layers have this built in.
}


def rope(kind="default", theta=3000.0, **more):
    return {"rope_type": kind, "rope_theta": theta, **more}


def model(model_type, **changes):
    return {"model_type": model_type, **SIZES, "rope_parameters": rope(), **changes}


def gemma3(**changes):
    ropes = {
        "sliding_attention": rope(theta=700.0),
        "full_attention": rope("linear", 40000.0, factor=4.0),
    }
    return model("gemma3_text", **GEMMA, rope_parameters=ropes, **changes)


def gemma4(cycle, cycles, **changes):
    """transformers makes the last layer a global one, so there are only whole cycles."""
    ropes = {
        "sliding_attention": rope(theta=700.0),
        "full_attention": rope("proportional", 40000.0, partial_rotary_factor=0.4),
    }
    sizes = GEMMA | {
        "num_hidden_layers": cycle * cycles,
        "layer_types": (["sliding_attention"] * (cycle - 1) + ["full_attention"]) * cycles,
        "global_head_dim": 20,
        "final_logit_softcapping": 3.0,
        "hidden_size_per_layer_input": 0,
    }
    return model("gemma4_text", rope_parameters=ropes, **sizes | changes)


KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_EXPERTS = {
    "enable_moe_block": True,
    "num_experts": 11,
    "top_k_experts": 3,
    "moe_intermediate_size": 14,
}
PER_LAYER_INPUT = {
    "hidden_size_per_layer_input": 10,
    "vocab_size_per_layer_input": SIZES["vocab_size"],
}

LLAMA3_ROPE = rope(
    "llama3",
    400000.0,
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=8192,
)
YARN_ROPE = rope("yarn", factor=4.0, original_max_position_embeddings=32)

DEEPSEEK_ROPE = YARN_ROPE | {"mscale": 0.8, "mscale_all_dim": 0.8}
EXPERTS = {"num_experts_per_tok": 3, "moe_intermediate_size": 14}
DENSE_LINEAR = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 5,
    "linear_conv_kernel_dim": 3,
    "num_hidden_layers": 4,
    "rope_parameters": rope(partial_rotary_factor=0.5),
}
LINEAR = DENSE_LINEAR | EXPERTS | {"num_experts": 11, "shared_expert_intermediate_size": 14}


def deepseek(model_type, **changes):
    sizes = {"kv_lora_rank": 18, "qk_nope_head_dim": 10, "qk_rope_head_dim": 8, "v_head_dim": 12}
    sizes |= {"n_routed_experts": 12, "first_k_dense_replace": 1, "n_shared_experts": 2}
    # transformers gives the latents' norms this epsilon, whatever the config says.
    sizes |= {"num_key_value_heads": 4, "rms_norm_eps": 1e-6, "rope_parameters": DEEPSEEK_ROPE}
    return model(model_type, **EXPERTS | sizes | changes) | {"head_dim": 8}


# Enough heads that no two keys tie with a score of 0, and far fewer keys than TOKENS.
INDEXER = {"q_lora_rank": 22, "index_n_heads": 17, "index_head_dim": 14, "index_topk": 6}
UNGROUPED = {"n_group": 1, "topk_group": 1, "rope_parameters": rope()}
SHARED_INDEXERS = {
    "num_hidden_layers": 5,
    "indexer_types": ["full"] * 2 + ["shared"] * 2 + ["full"],
}
WINDOWED, SPARSE, HEAVY = (
    "sliding_attention",
    "compressed_sparse_attention",
    "heavily_compressed_attention",
)


def deepseek4(heavy_ratio):
    main = rope(partial_rotary_factor=0.5)
    compress = YARN_ROPE | {"rope_theta": 9e4, "partial_rotary_factor": 0.5, "attention_factor": 1}
    return model(
        "deepseek_v4",
        **EXPERTS | INDEXER | {"index_topk": 3, "intermediate_size": 14},
        num_hidden_layers=5,
        layer_types=[WINDOWED, WINDOWED, SPARSE, HEAVY, SPARSE],
        mlp_layer_types=["hash_moe"] * 3 + ["moe"] * 2,
        compress_rates={SPARSE: 4, HEAVY: heavy_ratio},
        rope_parameters={"main": main, "compress": compress},
        rope_theta=main["rope_theta"],
        compress_rope_theta=compress["rope_theta"],
        partial_rotary_factor=0.5,
        rms_norm_eps=1e-6,
        num_key_value_heads=1,
        n_routed_experts=11,
        sliding_window=7,
        hc_mult=3,
        o_groups=2,
        o_lora_rank=9,
    )


FLASH_NEXT = {
    "hc_count": 3,
    "hc_lowrank": 7,
    "indexer_budget": 8,
    "indexer_compress_ratio": 4,
    "indexer_head_dim": 10,
    "indexer_kv_heads": 1,
    "indexer_n_heads": 13,
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 50,
    "make_ngram_vocab_size_divisible_by": 4,
    "split_ngram_parts": 4,
    "ple_embed_dim": 12,
    "ple_layer_ids": [2],
    "output_gate_type": "sigmoid",
}

MODELS = {
    "llama": model("llama"),
    "llama-rope-llama3": model("llama", rope_parameters=LLAMA3_ROPE, max_position_embeddings=65536),
    "llama-rope-linear": model("llama", rope_parameters=rope("linear", factor=4.0)),
    "llama-rope-yarn": model("llama", rope_parameters=YARN_ROPE),
    "llama-tied": model("llama", tie_word_embeddings=True),
    "mistral": model("mistral", sliding_window=None),
    "mistral-window": model("mistral", sliding_window=7),
    "qwen2": model("qwen2"),
    "qwen3": model("qwen3"),
    "qwen3-tied": model("qwen3", tie_word_embeddings=True),
    "gemma2": model(
        "gemma2",
        **GEMMA,
        num_hidden_layers=6,
        query_pre_attn_scalar=18,
        attn_logit_softcapping=5.0,  # Low enough to bite on so small a model.
        final_logit_softcapping=3.0,
    ),
    # Two cycles of six layers, and two layers left over.
    "gemma3": gemma3(num_hidden_layers=14, query_pre_attn_scalar=12),
    "gemma3-query-scalar": gemma3(num_hidden_layers=7, query_pre_attn_scalar=16),
    "mixtral": model("mixtral", num_local_experts=11, num_experts_per_tok=3),
    "qwen3-moe": model("qwen3_moe", **EXPERTS, num_experts=11, norm_topk_prob=True),
    "deepseek2": deepseek("deepseek_v2", q_lora_rank=None, routed_scaling_factor=2.0),
    "deepseek3": deepseek("deepseek_v3", q_lora_rank=22, n_group=4, topk_group=2),
    "deepseek3-rope-plain": deepseek(
        "deepseek_v3", q_lora_rank=22, n_group=1, topk_group=1, rope_parameters=rope()
    ),
    "gpt-oss": model(
        "gpt_oss",
        num_hidden_layers=4,
        num_local_experts=11,
        sliding_window=7,
        rope_parameters=YARN_ROPE | {"truncate": False},
    ),
    "olmo3": model(
        "olmo3",
        num_hidden_layers=4,
        sliding_window=7,
        rope_parameters={"sliding_attention": rope(), "full_attention": rope()},
    ),
    "qwen3-next": model("qwen3_next", **LINEAR),
    "qwen3.5": model("qwen3_5_moe_text", **LINEAR),
    "qwen3.5-dense": model("qwen3_5_text", **DENSE_LINEAR | {"num_hidden_layers": 8}),
    "gemma4": gemma4(6, 2, **KEYS_AS_VALUES),
    "gemma4-moe": gemma4(6, 2, **KEYS_AS_VALUES, **GEMMA4_EXPERTS),
    "gemma4-e2b": gemma4(5, 3, **PER_LAYER_INPUT, num_kv_shared_layers=7, use_double_wide_mlp=True),
    "gemma4-e4b": gemma4(6, 2, **PER_LAYER_INPUT, num_kv_shared_layers=6),
    "deepseek3.2": deepseek("deepseek_v32", **INDEXER, n_group=4, topk_group=2),
    "glm5.1": deepseek("glm_moe_dsa", **INDEXER, **UNGROUPED),
    "glm5.2": deepseek("glm_moe_dsa", **INDEXER, **UNGROUPED, **SHARED_INDEXERS),
    "deepseek4": deepseek4(128),
    "deepseek4-ratio-8": deepseek4(8),
    "hy4": deepseek(
        "hy_v4", **INDEXER, **UNGROUPED, **SHARED_INDEXERS, hc_mult=3, rms_norm_eps=1e-5
    ),
    "qwen3.8-flash-next": model("qwen4_exp_text", **LINEAR, **FLASH_NEXT),
    "granite": model(
        "granitemoe",
        head_dim=10,
        tie_word_embeddings=True,
        num_local_experts=11,
        num_experts_per_tok=3,
        # MaxText has these four built in.
        embedding_multiplier=12.0,
        attention_multiplier=0.015625,
        residual_multiplier=0.22,
        logits_scaling=6.0,
    ),
    "llama4": model(
        "llama4_text",
        num_hidden_layers=4,
        num_local_experts=11,
        attention_chunk_size=7,
        rope_parameters=LLAMA3_ROPE,
        max_position_embeddings=65536,
    ),
}


def with_tower(model_type, text, tower):
    tied = text["tie_word_embeddings"]
    parts = {"text_config": text, "vision_config": tower}
    return {"model_type": model_type, "tie_word_embeddings": tied, **parts}


QWEN_TOWER = {
    "depth": 2,
    "hidden_size": 24,
    "intermediate_size": 30,
    "num_heads": 3,
    "patch_size": 4,
    "temporal_patch_size": 2,
    "spatial_merge_size": 2,
    "num_position_embeddings": 25,
    "out_hidden_size": SIZES["hidden_size"],
}
MROPE = {
    "rope_parameters": rope(
        partial_rotary_factor=0.5, mrope_section=[2, 1, 1], mrope_interleaved=True
    )
}
GEMMA4_TOWER = {
    "num_hidden_layers": 2,
    "hidden_size": 24,
    "intermediate_size": 30,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 12,
    "patch_size": 4,
    "pooling_kernel_size": 2,  # The presets have 3, and no shape shows it.
    "position_embedding_size": 70,
    "standardize": True,
}
VL_TEXT = {"rope_parameters": rope(mrope_section=[4, 2, 2], mrope_interleaved=True)}
VL_TOWER = QWEN_TOWER | {"deepstack_visual_indexes": [0]}
MULTIMODAL = {
    "qwen3-vl": with_tower("qwen3_vl", model("qwen3_vl_text", **VL_TEXT), VL_TOWER),
    "qwen3-vl-moe": with_tower(
        "qwen3_vl_moe", model("qwen3_vl_moe_text", **VL_TEXT, **EXPERTS, num_experts=11), VL_TOWER
    ),
    "qwen3.5-dense": with_tower("qwen3_5", MODELS["qwen3.5-dense"] | MROPE, QWEN_TOWER),
    "qwen3.5": with_tower("qwen3_5_moe", MODELS["qwen3.5"] | MROPE, QWEN_TOWER),
    "gemma4": with_tower(
        "gemma4", MODELS["gemma4"] | {"use_bidirectional_attention": "vision"}, GEMMA4_TOWER
    ),
}


def tolerance_of(name):
    """Linear attention magnifies rounding, so that even transformers 4 and 5 are 1e-4 apart.

    So does Gemma 4, which does not divide its attention scores by the root of the head size.
    """
    config = MODELS.get(name) or MULTIMODAL[name]["text_config"]
    magnifies = "linear_num_key_heads" in config or config["model_type"] == "gemma4_text"
    return 1e-3 if magnifies else 1e-4


@dataclass(frozen=True)
class Case:
    model: str
    options: tuple[str, ...] = ()
    nearest: str | None = None  # What MaxText computes instead, where it cannot be `model`.

    @property
    def in_maxtext(self):
        return self.nearest or self.model


UNSCANNED = ("scan_layers=false",)
FUSED = ("fused_qkv=true", "fused_mlp=true")

CASES = {name: Case(name) for name in MODELS} | {
    # MaxText's Mistral has no window. The two models have the same weights.
    "mistral-window": Case("mistral-window", nearest="mistral"),
    # MaxText scans only a ratio of 128.
    "deepseek4-ratio-8": Case("deepseek4-ratio-8", UNSCANNED),
    # The remedy for MaxText's order of RoPE, which an import names.
    "hy4": Case("hy4", ("rope_type=yarn", "rope_factor=1", "rope_interleave=true")),
    "glm5.2-unscanned": Case("glm5.2", UNSCANNED),
    "llama-unscanned": Case("llama-rope-llama3", UNSCANNED),
    "gemma2-unscanned": Case("gemma2", UNSCANNED),
    "gemma3-unscanned": Case("gemma3", UNSCANNED),
    "gemma4-unscanned": Case("gemma4", UNSCANNED),
    "gemma4-moe-unscanned": Case("gemma4-moe", UNSCANNED),
    "qwen3.5-dense-unscanned": Case("qwen3.5-dense", UNSCANNED),
    "qwen2-unscanned": Case("qwen2", UNSCANNED),
    "qwen3-compressed": Case("qwen3", ("--compress",)),
    "qwen3-scan-axis-0": Case("qwen3", ("param_scan_axis=0",)),
    "qwen3-moe-fused": Case("qwen3-moe", ("prefuse_moe_weights=true", *UNSCANNED)),
    "llama-fused": Case("llama-rope-llama3", FUSED),
}

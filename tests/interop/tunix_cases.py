"""Tiny models in each layout that tunix.models has, with the kernels that Qwix adapts in them."""

from tiny_models import (
    DENSE_LINEAR,
    EXPERTS,
    GEMMA4_EXPERTS,
    GEMMA4_TOWER,
    KEYS_AS_VALUES,
    LLAMA3_ROPE,
    PER_LAYER_INPUT,
    gemma3,
    gemma4,
    model,
    rope,
    with_tower,
)

# Narrow enough to keep among the test data. No two sizes of a model are equal.
NARROW = {"hidden_size": 20, "intermediate_size": 26, "head_dim": 12}
GEMMA2 = {
    "tie_word_embeddings": True,
    "num_hidden_layers": 2,
    "sliding_window": 7,
    "rms_norm_eps": 1e-6,
    "query_pre_attn_scalar": 12,
    "attn_logit_softcapping": 5.0,
    "final_logit_softcapping": 3.0,
    "rope_parameters": rope(theta=10000.0),
}
SIGLIP = {
    "model_type": "siglip_vision_model",
    "num_hidden_layers": 2,
    "hidden_size": 18,
    "intermediate_size": 30,
    "num_attention_heads": 2,
    "patch_size": 4,
    "image_size": 16,
    "vision_use_head": False,
}
FUSED_QKV = {"num_attention_heads": 5, "num_key_value_heads": 5}

TEXT_MODELS = {
    # Tunix's Llama has a RoPE of its own, whatever its config says.
    "llama3": model("llama", rope_parameters=LLAMA3_ROPE, max_position_embeddings=65536),
    "llama3-tied": model("llama", rope_parameters=rope(theta=1e6), tie_word_embeddings=True),
    "qwen2": model("qwen2"),
    "qwen3": model("qwen3", num_hidden_layers=11),
    "qwen3-moe": model("qwen3_moe", **EXPERTS, num_experts=11, norm_topk_prob=True),
    "qwen3.5": model("qwen3_5_text", **DENSE_LINEAR),
    "gemma2": model("gemma2", **GEMMA2),
    # Nor can its Gemma 2 scale the queries otherwise than by the head size.
    "gemma2-qkv": model("gemma2", **GEMMA2 | FUSED_QKV | {"query_pre_attn_scalar": 18}),
    "gemma3": gemma3(num_hidden_layers=7, query_pre_attn_scalar=12, num_key_value_heads=1),
    "gemma3-qkv": gemma3(num_hidden_layers=6, query_pre_attn_scalar=4, **FUSED_QKV),
    "gemma4": gemma4(6, 1, **KEYS_AS_VALUES, global_head_dim=30),
    "gemma4-moe": gemma4(6, 1, **KEYS_AS_VALUES, global_head_dim=30, **GEMMA4_EXPERTS),
    "gemma4-e": gemma4(
        5,
        2,
        **PER_LAYER_INPUT,
        global_head_dim=30,
        num_kv_shared_layers=3,
        use_double_wide_mlp=True,
    ),
}
TEXT_MODELS = {name: config | NARROW for name, config in TEXT_MODELS.items()}
TOWER_MODELS = {
    "gemma3-tower": with_tower("gemma3", TEXT_MODELS["gemma3"] | {"num_hidden_layers": 6}, SIGLIP)
    | {"mm_tokens_per_image": 4},
    "gemma4-tower": with_tower(
        "gemma4", TEXT_MODELS["gemma4"] | {"use_bidirectional_attention": "vision"}, GEMMA4_TOWER
    ),
}
TUNIX_MODELS = TEXT_MODELS | TOWER_MODELS

LORA_RANK = 3
LORA_ALPHA = 7.0
LORA_MODULES = {
    "llama3": ".*_proj|lm_head",
    "qwen2": ".*q_proj|.*v_proj",
    "qwen3-moe": ".*_proj|.*router",
    "qwen3.5": ".*_proj|.*in_proj_.*",
    "gemma2-qkv": ".*_einsum|.*_proj",
    "gemma3": ".*_einsum|.*_proj",
    "gemma4-moe": ".*_einsum|.*_proj",
    "gemma4-e": ".*_einsum|.*_proj|.*per_layer_.*(gate|projection)",
}

# The MaxText settings that tensorferry reads, with the values they have when nothing sets them.
model_name: default
decoder_block: llama2

global_parameter_scale: 1
base_emb_dim: 2048
base_num_query_heads: 16
base_num_kv_heads: 16
head_dim: 128
base_mlp_dim: 7168
base_num_decoder_layers: 16
vocab_size: 32000

scan_layers: true
param_scan_axis: 1
fused_qkv: false
fused_mlp: false
prefuse_moe_weights: false

logits_via_embedding: false
normalize_embedding_logits: true
attention_bias: false
use_qk_norm: false
use_post_attn_norm: false
use_post_ffw_norm: false
mlp_activations: [silu, linear]
normalization_layer_epsilon: 1.0e-5
attention_type: global
sliding_window_size: 0
attn_logits_soft_cap: 0
final_logits_soft_cap: 0

rope_type: default
rope_min_timescale: 1
rope_max_timescale: 10000
local_rope_max_timescale: -1
rope_linear_scaling_factor: 1
rope_use_scale: true
rope_factor: 40
max_position_embeddings: 163840
original_max_position_embeddings: 4096
beta_fast: 32
beta_slow: 1
rope_interleave: true
rope_truncate: true
rope_attention_scaling: false

use_untrainable_positional_embedding: false
trainable_position_size: -1
mtp_num_layers: 0
lora: {enable_lora: false, lora_rank: 0, lora_module_path: ""}

q_lora_rank: 0
kv_lora_rank: 512
qk_nope_head_dim: 128
qk_rope_head_dim: 64
v_head_dim: 128
mscale: 1

num_experts: 1
num_experts_per_tok: 1
base_moe_mlp_dim: -1
padded_base_moe_mlp_dim: null
shared_experts: 0
first_num_dense_layers: 0
n_routing_groups: -1
topk_routing_group: -1
routed_scaling_factor: 1
routed_bias: false
mlp_bias: false

use_multimodal: false
image_size_for_vit: 896
patch_size_for_vit: 14
num_channels_for_vit: 3
hidden_size_for_vit: 1152
intermediate_size_for_vit: 4304
num_hidden_layers_for_vit: 27
num_attention_heads_for_vit: 16

num_layers_per_pipeline_stage: 1
num_pipeline_repeats: -1
pipeline_parallel_layers: -1
scan_layers_per_stage: false

dtype: bfloat16
weight_dtype: float32
attention: autoselected
per_device_batch_size: 12
max_target_length: 2048
tokenizer_path: ""
num_vocab_tiling: 1
custom_mesh_and_rule: ""

num_slices: -1
ici_diloco_parallelism: 1
ici_data_parallelism: 1
ici_pipeline_parallelism: 1
ici_fsdp_parallelism: -1
ici_fsdp_transpose_parallelism: 1
ici_context_parallelism: 1
ici_context_usp_ulysses_parallelism: 1
ici_context_autoregressive_parallelism: 1
ici_tensor_parallelism: 1
ici_tensor_sequence_parallelism: 1
ici_expert_parallelism: 1
ici_autoregressive_parallelism: 1
dcn_diloco_parallelism: 1
dcn_data_parallelism: -1
dcn_pipeline_parallelism: 1
dcn_fsdp_parallelism: 1
dcn_fsdp_transpose_parallelism: 1
dcn_context_parallelism: 1
dcn_context_usp_ulysses_parallelism: 1
dcn_context_autoregressive_parallelism: 1
dcn_tensor_parallelism: 1
dcn_tensor_sequence_parallelism: 1
dcn_expert_parallelism: 1
dcn_autoregressive_parallelism: 1

# Rules that a preset or the user gives. Those they start from are in axis_rules.yml.
logical_axis_rules: []
override_logical_axis_rules: false

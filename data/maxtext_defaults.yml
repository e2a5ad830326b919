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
use_multimodal: false
ici_tensor_parallelism: 1

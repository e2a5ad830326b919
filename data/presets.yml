# MaxText's models. A preset is the one it is `like`, plus what it lists.
#   sizes: base_emb_dim, base_num_query_heads, base_num_kv_heads, head_dim, base_mlp_dim,
#          base_num_decoder_layers, vocab_size
#   hf:    what the published config.json says and MaxText does not record
# Where several fit a config.json equally well, an import takes the first.

llama2-7b:
  sizes: [4096, 32, 32, 128, 11008, 32, 32000]
  decoder_block: llama2
  logical_axis_rules: [[norm, fsdp]]
  hf: {bos_token_id: 1, eos_token_id: 2, max_position_embeddings: 4096}
llama2-13b: {like: llama2-7b, sizes: [5120, 40, 40, 128, 13824, 40, 32000]}
llama2-70b: {like: llama2-7b, sizes: [8192, 64, 8, 128, 28672, 80, 32000]}

llama3-8b:
  sizes: [4096, 32, 8, 128, 14336, 32, 128256]
  decoder_block: llama2
  rope_max_timescale: 500000
  hf: {bos_token_id: 128000, eos_token_id: 128001, max_position_embeddings: 8192}
llama3-70b: {like: llama3-8b, sizes: [8192, 64, 8, 128, 28672, 80, 128256]}
llama3.1-8b: {like: llama3-8b, hf: {max_position_embeddings: 131072}}
llama3.1-8b-Instruct: {like: llama3.1-8b, hf: {eos_token_id: [128001, 128008, 128009]}}
llama3.1-70b: {like: llama3-70b, hf: {max_position_embeddings: 131072}}
llama3.1-70b-Instruct: {like: llama3.1-70b, hf: {eos_token_id: [128001, 128008, 128009]}}
llama3.1-405b: {like: llama3.1-8b, sizes: [16384, 128, 8, 128, 53248, 126, 128256]}
llama3.3-70b: {like: llama3.1-70b-Instruct}

mistral-7b:
  sizes: [4096, 32, 8, 128, 14336, 32, 32000]
  decoder_block: mistral
  rope_max_timescale: 1000000
  hf: {bos_token_id: 1, eos_token_id: 2, max_position_embeddings: 32768}

qwen2.5-7b:
  sizes: [3584, 28, 4, 128, 18944, 28, 152064]
  decoder_block: qwen2
  attention_bias: true
  normalization_layer_epsilon: 1.0e-6
  normalize_embedding_logits: false
  rope_max_timescale: 1000000
  hf: {bos_token_id: 151643, eos_token_id: 151645, max_position_embeddings: 32768}
qwen2.5-1.5b:
  {like: qwen2.5-7b, sizes: [1536, 12, 2, 128, 8960, 28, 151936], logits_via_embedding: true}
qwen2.5-14b: {like: qwen2.5-7b, sizes: [5120, 40, 8, 128, 13824, 48, 152064]}

qwen3-8b:
  sizes: [4096, 32, 8, 128, 12288, 36, 151936]
  decoder_block: qwen3
  use_qk_norm: true
  normalization_layer_epsilon: 1.0e-6
  normalize_embedding_logits: false
  rope_max_timescale: 1000000
  hf: {bos_token_id: 151643, eos_token_id: 151645, max_position_embeddings: 40960}
qwen3-0.6b: {like: qwen3-8b, sizes: [1024, 16, 8, 128, 3072, 28, 151936], logits_via_embedding: true}
qwen3-1.7b: {like: qwen3-0.6b, sizes: [2048, 16, 8, 128, 6144, 28, 151936]}
qwen3-4b: {like: qwen3-0.6b, sizes: [2560, 32, 8, 128, 9728, 36, 151936]}
qwen3-14b: {like: qwen3-8b, sizes: [5120, 40, 8, 128, 17408, 40, 151936]}
qwen3-32b: {like: qwen3-8b, sizes: [5120, 64, 8, 128, 25600, 64, 151936]}
qwen3-1.7b-base: {like: qwen3-1.7b, hf: &base {eos_token_id: 151643, max_position_embeddings: 32768}}
qwen3-4b-base: {like: qwen3-4b, hf: *base}
qwen3-8b-base: {like: qwen3-8b, hf: *base}
qwen3-14b-base: {like: qwen3-14b, hf: *base}
qwen3-4b-thinking-2507:
  {like: qwen3-4b, rope_max_timescale: 5000000, hf: {max_position_embeddings: 262144}}

gemma2-2b:
  sizes: [2304, 8, 4, 256, 9216, 13, 256128]
  decoder_block: gemma2
  logits_via_embedding: true
  mlp_activations: [gelu, linear]
  normalization_layer_epsilon: 1.0e-6
  use_post_attn_norm: true
  use_post_ffw_norm: true
  sliding_window_size: 4096
  attn_logits_soft_cap: 50
  final_logits_soft_cap: 30
  hf:
    {vocab_size: 256000, bos_token_id: 2, eos_token_id: 1, pad_token_id: 0,
     max_position_embeddings: 8192}
gemma2-9b: {like: gemma2-2b, sizes: [3584, 16, 8, 256, 14336, 21, 256128]}
gemma2-27b: {like: gemma2-2b, sizes: [4608, 32, 16, 128, 36864, 23, 256128]}

gemma3-4b:
  sizes: [2560, 8, 4, 256, 10240, 34, 262144]
  decoder_block: gemma3
  logits_via_embedding: true
  mlp_activations: [gelu, linear]
  normalization_layer_epsilon: 1.0e-6
  use_post_attn_norm: true
  use_post_ffw_norm: true
  sliding_window_size: 1024
  rope_max_timescale: 1000000
  local_rope_max_timescale: 10000
  rope_linear_scaling_factor: 8
  hf: {bos_token_id: 2, eos_token_id: [1, 106], pad_token_id: 0, max_position_embeddings: 131072}
gemma3-12b: {like: gemma3-4b, sizes: [3840, 16, 8, 256, 15360, 48, 262144]}
gemma3-27b: {like: gemma3-4b, sizes: [5376, 32, 16, 128, 21504, 62, 262144]}

deepseek3-test:
  sizes: [512, 128, 128, 128, 18432, 61, 129280]
  decoder_block: deepseek
  attention_type: mla
  q_lora_rank: 1536
  num_experts: 256
  num_experts_per_tok: 8
  base_moe_mlp_dim: 512
  shared_experts: 1
  first_num_dense_layers: 3
  routed_scaling_factor: 2.5
  routed_bias: true
  normalization_layer_epsilon: 1.0e-6
  rope_type: yarn
deepseek3-tiny:
  {like: deepseek3-test, sizes: [64, 4, 4, 128, 64, 61, 129280], base_moe_mlp_dim: 64,
   num_experts: 16, q_lora_rank: 32, kv_lora_rank: 16}
deepseek3-671b:
  {like: deepseek3-test, sizes: [7168, 128, 128, 128, 18432, 61, 129280], base_moe_mlp_dim: 2048}
deepseek3-671b-2dfsdp:
  like: deepseek3-671b
  override_logical_axis_rules: true
  logical_axis_rules:
    [[activation_batch, [data, fsdp, fsdp_transpose, expert, context]], [embed, fsdp],
     [embed_moe, fsdp], [embed_vocab, [fsdp, fsdp_transpose]], [q_lora, fsdp], [kv_lora, fsdp],
     [layers, stage], [q_lora_up_proj, &wide [fsdp_transpose, expert]], [kv_lora_up_proj, *wide],
     [q_heads, *wide], [kv_heads, *wide], [heads, *wide], [mlp, *wide], [mlp_moe, *wide]]
deepseek3-671b-batchsplit:
  like: deepseek3-671b
  n_routing_groups: 8
  topk_routing_group: 4
  override_logical_axis_rules: true
  logical_axis_rules:
    [[activation_batch, [data, fsdp, expert, context]], [embed, fsdp], [embed_moe, fsdp],
     [embed_vocab, fsdp], [q_lora, fsdp], [kv_lora, fsdp], [exp, expert]]

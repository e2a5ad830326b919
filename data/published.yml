# What MaxText's configs do not record about its models. Their settings are in maxtext_files.txt.
#   hf:   members of the published config.json
#   hub:  the model on the Hub that MaxText's converters pair it with
#   like: an earlier model whose `hf` this one starts from
#   example:    for a name that has no preset, the settings that MaxText's example file gives it
#   caveat:     how MaxText fails to build the model that the name promises
#   named_only: the model is never chosen for a checkpoint or an import that does not name it
# `models` lists these, and a checkpoint is identified among them. Where several fit equally well,
# the first is taken.

llama2-7b:
  hf: {bos_token_id: 1, eos_token_id: 2, max_position_embeddings: 4096}
llama2-13b: {like: llama2-7b}
llama2-70b: {like: llama2-7b}

llama3-8b:
  hf: {bos_token_id: 128000, eos_token_id: 128001, max_position_embeddings: 8192}
llama3-70b: {like: llama3-8b}
llama3.1-8b: {hub: meta-llama/Llama-3.1-8B, like: llama3-8b, hf: {max_position_embeddings: 131072}}
llama3.1-8b-Instruct: {hub: meta-llama/Llama-3.1-8B-Instruct, like: llama3.1-8b, hf: {eos_token_id: [128001, 128008, 128009]}}
llama3.1-70b: {hub: meta-llama/Llama-3.1-70B, like: llama3-70b, hf: {max_position_embeddings: 131072}}
llama3.1-70b-Instruct: {hub: meta-llama/Llama-3.1-70B-Instruct, like: llama3.1-70b, hf: {eos_token_id: [128001, 128008, 128009]}}
llama3.1-405b: {hub: meta-llama/Llama-3.1-405B, like: llama3.1-8b}
llama3.3-70b: {like: llama3.1-70b-Instruct}

mistral-7b:
  hub: mistralai/Mistral-7B-v0.1
  hf: {bos_token_id: 1, eos_token_id: 2, max_position_embeddings: 32768}

qwen2.5-7b:
  hub: Qwen/Qwen2.5-7B-Instruct
  hf: {bos_token_id: 151643, eos_token_id: 151645, max_position_embeddings: 32768}
qwen2.5-1.5b: {hub: Qwen/Qwen2.5-1.5B-Instruct, like: qwen2.5-7b}
qwen2.5-14b: {hub: Qwen/Qwen2.5-14B-Instruct, like: qwen2.5-7b}

qwen3-8b:
  hub: Qwen/Qwen3-8B
  hf: {bos_token_id: 151643, eos_token_id: 151645, max_position_embeddings: 40960}
qwen3-0.6b: {hub: Qwen/Qwen3-0.6B, like: qwen3-8b}
qwen3-1.7b: {like: qwen3-0.6b}
qwen3-4b: {hub: Qwen/Qwen3-4B, like: qwen3-0.6b}
qwen3-14b: {hub: Qwen/Qwen3-14B, like: qwen3-8b}
qwen3-32b: {hub: Qwen/Qwen3-32B, like: qwen3-8b}
qwen3-1.7b-base: {like: qwen3-1.7b, hf: {eos_token_id: 151643, max_position_embeddings: 32768}}
qwen3-4b-base: {like: qwen3-4b, hf: {eos_token_id: 151643, max_position_embeddings: 32768}}
qwen3-8b-base: {like: qwen3-8b, hf: {eos_token_id: 151643, max_position_embeddings: 32768}}
qwen3-14b-base: {like: qwen3-14b, hf: {eos_token_id: 151643, max_position_embeddings: 32768}}
qwen3-4b-thinking-2507: {hub: Qwen/Qwen3-4B-Thinking-2507, like: qwen3-4b, hf: {max_position_embeddings: 262144}}

gemma2-2b:
  hub: google/gemma-2-2b
  hf: {vocab_size: 256000, bos_token_id: 2, eos_token_id: 1, pad_token_id: 0, max_position_embeddings: 8192}
gemma2-9b: {hub: google/gemma-2-9b, like: gemma2-2b}
gemma2-27b: {hub: google/gemma-2-27b, like: gemma2-2b}

gemma3-4b:
  hub: google/gemma-3-4b-it
  hf: {bos_token_id: 2, eos_token_id: [1, 106], pad_token_id: 0, max_position_embeddings: 131072}
gemma3-12b: {hub: google/gemma-3-12b-it, like: gemma3-4b}
gemma3-27b: {hub: google/gemma-3-27b-it, like: gemma3-4b}

gemma4-31b:
  hub: google/gemma-4-31b-it
  hf: {bos_token_id: 2, eos_token_id: [1, 106], pad_token_id: 0, max_position_embeddings: 262144}
gemma4-26b: {hub: google/gemma-4-26b-a4b-it, like: gemma4-31b}
gemma4-e2b: {hub: google/gemma-4-E2B-it, like: gemma4-31b, hf: {max_position_embeddings: 131072}}
gemma4-e4b: {hub: google/gemma-4-E4B-it, like: gemma4-e2b}
mixtral-8x7b: {hub: mistralai/Mixtral-8x7B-Instruct-v0.1, like: mistral-7b}
mixtral-8x22b: {hub: mistralai/Mixtral-8x22B-Instruct-v0.1, like: mixtral-8x7b, hf: {max_position_embeddings: 65536}}

qwen3-30b-a3b: {hub: Qwen/Qwen3-30B-A3B-Thinking-2507, like: qwen3-8b, hf: {intermediate_size: 6144, max_position_embeddings: 262144}}
qwen3-30b-a3b-base: {hub: Qwen/Qwen3-30B-A3B-Base, like: qwen3-8b-base, hf: {intermediate_size: 6144}}
qwen3-235b-a22b: {hub: Qwen/Qwen3-235B-A22B-Thinking-2507, like: qwen3-30b-a3b, hf: {intermediate_size: 12288}}
qwen3-480b-a35b: {hub: Qwen/Qwen3-Coder-480B-A35B-Instruct, like: qwen3-30b-a3b, hf: {intermediate_size: 8192}}
qwen3-next-80b-a3b: {hub: Qwen/Qwen3-Next-80B-A3B-Instruct, like: qwen3-30b-a3b, hf: {intermediate_size: 5120}}
qwen3.5-35b-a3b:
  hub: Qwen/Qwen3.5-35B-A3B
  hf: {eos_token_id: 248044, max_position_embeddings: 262144}
qwen3.5-397b-a17b: {hub: Qwen/Qwen3.5-397B-A17B, like: qwen3.5-35b-a3b}
qwen3.5-9b: {hub: Qwen/Qwen3.5-9B, like: qwen3.5-35b-a3b}
qwen3.8-2.4t-a95b: {hub: Qwen/Qwen3.8-2.4T-A95B, like: qwen3.5-35b-a3b}

qwen3-vl-2b: {hub: Qwen/Qwen3-VL-2B-Instruct, like: qwen3-4b-thinking-2507}
qwen3-vl-4b: {hub: Qwen/Qwen3-VL-4B-Instruct, like: qwen3-vl-2b}
qwen3-vl-30b-a3b: {hub: Qwen/Qwen3-VL-30B-A3B-Instruct, like: qwen3-30b-a3b}

llama4-17b-16e:
  hf: {bos_token_id: 200000, eos_token_id: [200001, 200007, 200008], max_position_embeddings: 10485760}
llama4-17b-128e: {like: llama4-17b-16e, hf: {max_position_embeddings: 1048576}}

deepseek2-16b:
  hub: deepseek-ai/DeepSeek-V2-Lite
  hf: {bos_token_id: 100000, eos_token_id: 100001}
deepseek2-236b: {like: deepseek2-16b, hf: {n_group: 8, topk_group: 3}}
deepseek3-671b:
  hub: deepseek-ai/DeepSeek-V3
  hf: {bos_token_id: 0, eos_token_id: 1, n_group: 8, topk_group: 4}
deepseek3-671b-2dfsdp: {like: deepseek3-671b}
deepseek3-671b-batchsplit: {like: deepseek3-671b}
deepseek3-test: {}
deepseek3-tiny: {}
kimi-k2-1t:
  hf: {bos_token_id: 163584, eos_token_id: 163585}
deepseek3.2-671b: {hub: deepseek-ai/DeepSeek-V3.2, like: deepseek3-671b}
deepseek4-284b:
  hub: deepseek-ai/DeepSeek-V4-Flash
  hf: {bos_token_id: 0, eos_token_id: 1, max_position_embeddings: 1048576}
deepseek4-1600b: {hub: deepseek-ai/DeepSeek-V4-Pro, like: deepseek4-284b}
deepseek4-tiny: {}
glm5.1-744b:
  hub: zai-org/GLM-5.1
  hf: {max_position_embeddings: 202752}
glm5.2-744b:
  hub: zai-org/GLM-5.2
  hf: {max_position_embeddings: 1048576}
kimi-k3:
  hub: moonshotai/Kimi-K3
  hf: {bos_token_id: 163584, eos_token_id: 163586, max_position_embeddings: 1048576}
hy4-preview:
  hub: tencent/Hy4-preview
  hf: {bos_token_id: 120000, eos_token_id: 120025, pad_token_id: 120002, max_position_embeddings: 1048576}
granite-3.0-1b-a400m:
  hub: ibm-granite/granite-3.0-1b-a400m-instruct
  hf: {max_position_embeddings: 4096}
qwen3.8-flash-next: {hub: Qwen/Qwen3.8-Flash-Next, like: qwen3.5-35b-a3b}
qwen3.8-flash-next-mini: {}

gpt-oss-20b:
  hub: unsloth/gpt-oss-20b-BF16
  hf: {eos_token_id: 200002, pad_token_id: 199999}
gpt-oss-120b: {hub: unsloth/gpt-oss-120b-BF16, like: gpt-oss-20b}

olmo3-7b:
  hub: allenai/Olmo-3-7B-Instruct
  hf: {eos_token_id: 100257, pad_token_id: 100277}
olmo3-7b-pt: {hub: allenai/Olmo-3-1025-7B, like: olmo3-7b, hf: {max_position_embeddings: 8192}}
olmo3-32b: {hub: allenai/Olmo-3-32B-Think, like: olmo3-7b}

# These have a blueprint alone.
gemma-2b: {}
gemma-7b: {}
qwen3-omni-30b-a3b: {hub: Qwen/Qwen3-Omni-30B-A3B-Instruct}
qwen3-custom-30b-a3b: {}
gpt3-52k: {}
gpt3-6b: {}
gpt3-22b: {}
gpt3-175b: {}
envy-test: {}
envy-switch-base: {}
envy-switch-large: {}
envy-switch-xxl: {}

# These have a blueprint alone too, and come last so that no older model is taken for one of them.
glm5.3-flash: {hub: zai-org/GLM-5.3-Flash}
deepseek4.1-flash: {hub: deepseek-ai/DeepSeek-V4.1-Flash}
deepseek4.1-flash-mini: {}
deepseek-custom: {}
deepseek3-671b-lineage: {}
ming-3.0-audio-tiny: {hub: inclusionAI/Ming-3.0-audio-tiny}
ming-3.0-audio-tiny-talker: {}
weaver-mini: {named_only: true}
weaver-max: {named_only: true}
weaver-mini-diffuser:
  caveat: >-
    MaxText's usual model builder refuses this name. It is described as the class
    WeaverOmniTransformer builds it.
maxtext-omni-gemma3-qwen3:
  caveat: >-
    MaxText has no preset for this name, and builds its default model unless it is given
    experimental/omni_pipeline/maxtext-omni-gemma3-qwen3.yml in place of base.yml.
  example:
    decoder_block: qwen3
    base_emb_dim: 2560
    base_num_query_heads: 32
    base_num_kv_heads: 8
    base_mlp_dim: 9728
    base_num_decoder_layers: 36
    head_dim: 128
    vocab_size: 151936
    normalization_layer_epsilon: 1.0e-6
    rope_max_timescale: 1000000
    use_qk_norm: true
    logits_via_embedding: true
    normalize_embedding_logits: false
    use_multimodal: true
    vision_encoder_block: gemma3
    image_size_for_vit: 896
    patch_size_for_vit: 14
    conv_stride_for_vit: 14
    hidden_size_for_vit: 1152
    intermediate_size_for_vit: 4304
    num_hidden_layers_for_vit: 27
    num_attention_heads_for_vit: 16
    vision_projector_type: customized_vision_projector
    vision_connector_hidden_size: 4096
    vision_connector_num_layers: 3
qwen3.5-35b-a3b-fp8: {hub: Qwen/Qwen3.5-35B-A3B-FP8, like: qwen3.5-35b-a3b, named_only: true}
qwen3.5-397b-a17b-fp8: {hub: Qwen/Qwen3.5-397B-A17B-FP8, like: qwen3.5-397b-a17b, named_only: true}
qwen3.5-35b-fp8:
  named_only: true
  caveat: >-
    MaxText has no preset for this name, so it builds its default model and not Qwen3.5. Use
    qwen3.5-35b-a3b-fp8.

# MaxText's model without a preset, which is a Llama.
default: {named_only: true}

#pragma once

#include <string>

namespace tensorferry {

// What MaxText's code for one decoder_block does in a way of its own. The defaults are Qwen3's.
struct MaxTextBlock {
  struct Norms {
    const char* attention = "pre_self_attention_layer_norm";
    const char* post_attention = "";
    const char* mlp = "post_self_attention_layer_norm";
    const char* post_mlp = "";
  };

  bool scales_scores = true;
  bool zero_centered_norms = false;
  bool shards_norms = true;
  Norms norms;
  const char* attention = "self_attention";
  const char* attention_gate = ".gate_proj";
  const char* routed_experts = "";
  const char* shared_experts = "";  // In a layer with both an MLP and experts, this is the MLP.

  // One of its layers is two of ours, whose modules end in _local and _global.
  bool pairs_layers = false;
  bool stacks_dense_and_moe_apart = false;
  // What it calls the stack of each place in its cycle. It is null for a block with one stack.
  const char* place_in_cycle = nullptr;
  bool stacks_a_cycle_of_one = false;  // In that way too, and not as one plain stack.
  // It always scans a cycle as local_layers and global_layer, under scanned_blocks.
  bool scans_blocks = false;
  // Its first layers are not stacked, and scanned_blocks has a stack for each place in the cycle.
  bool scans_after_prefix = false;
  bool stacks_a_partial_cycle = false;  // Otherwise those last layers are not stacked either.

  bool router_bias_is_state = false;  // In every version.
  bool joins_mixes = false;           // It keeps a hyper-connection as transformers does.
};

const MaxTextBlock& maxtext_block(const std::string& decoder_block);

}  // namespace tensorferry

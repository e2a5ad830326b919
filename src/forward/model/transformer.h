#pragma once

#include <set>

#include "forward/conventions/conventions.h"

namespace tensorferry {

enum class Block : uint8_t {
  kEmbedding,
  kPerLayerEmbedding,
  kNorm,
  kAttention,
  kMlp,
  kPerLayerInput,
  kLayerScalar,
  kHyperInput,         // The streams become the input of a block, or of the final norm.
  kHyperOutput,        // They take in the output of a block.
  kAttentionResidual,  // The same as kHyperInput, of what the stream has been.
  kNgramEmbedding,
  kHead,
};

// As reports spell it.
std::string name_of(Block block);

// One step of the pass. Within a layer each takes the output of the one before.
struct Stage {
  enum Output : uint8_t { kToNextStage, kAddedToStream, kBecomesStream };

  Block block;
  int64_t layer = -1;
  Output output = kToNextStage;
  Role role;  // Of a norm, or of a hyper-connection's first weight.
  // Whether it reads or leaves more in `Activations` than its input and output.
  bool has_side_inputs = false;

  std::string name() const;
};

// All that one stage hands to the next.
struct Activations {
  struct KeysAndValues {
    Value key;
    Value value;
  };

  Value stream;  // The residual stream, or all of them side by side.
  Value x;       // The last stage's output.
  Value per_layer_inputs;
  std::vector<Value> earlier_streams;          // As they were when the stream started anew.
  Value selected;                              // By the last indexer, where later layers share it.
  std::map<int64_t, KeysAndValues> shared_kv;  // By the layer that made them.
};

// The model code of every family, written once over a back end. Sizes come from the weights, and
// behaviour from each layer's description. Throws a ShapeError, naming the operation, where shapes
// disagree.
class Transformer {
 public:
  Transformer(const Architecture& architecture, const Conventions& conventions, Backend& backend);

  Activations embed();
  // All layers, then the final norm.
  const std::vector<Stage>& stages() const { return stages_; }
  // Replaces `x` by the stage's output.
  void run(const Stage& stage, Activations& state);
  // Takes that output into the stream, if it is the stage's to do so.
  void finish(const Stage& stage, Activations& state);
  // The embedding and every stage.
  Value hidden_states();

  int64_t vocabulary() const;
  // Of ids [first, first + count), from the final norm's output.
  Value logits(const Value& hidden, int64_t first, int64_t count);

 private:
  void add_stages(int64_t layer);
  Value output_of(const Stage& stage, Activations& state);
  const LayerSpec& spec(int64_t layer) const { return architecture_.layer(layer); }

  Value norm(const Role& role, int64_t layer, const Value& x);
  Value multiply(const Role& role, int64_t layer, const Value& x);
  Affine affine(const Role& role, int64_t layer, bool has_bias) const;
  Value project(const Role& role, int64_t layer, const Value& x, bool has_bias = false);
  // Cuts the outputs into parts of these sizes. Each of `groups` holds its share of all in turn.
  std::vector<Value> project_parts(const Role& role, int64_t layer, const Value& x, int64_t groups,
                                   const Shape& sizes);
  Value embed_per_layer(const Value& embedded);
  Value per_layer_input(int64_t layer, const Activations& state);
  Param head() const;

  // In attention.cc.
  Value grouped_attention(int64_t layer, Activations& state);
  Activations::KeysAndValues keys_and_values(int64_t layer, const Value& x);
  Value latent_attention(int64_t layer, Activations& state);
  Value linear_attention(int64_t layer, const Value& x);
  Value delta_attention(int64_t layer, const Value& x);
  Value convolve(const Role& role, int64_t layer, const Value& x, int64_t dilation = 1);
  Value recall(int64_t layer, const Value& gate, DeltaInputs inputs);
  Value head_norm(const Role& role, int64_t layer, const Value& x);
  // `how` has only what the layer's description does not.
  Value attend(int64_t layer, const Value& query, const Value& key, const Value& value,
               Attention how = {});
  Value rotate(int64_t layer, const Value& x);
  Value rotate(int64_t layer, const Value& x, const Rotation& how);

  // In sparse_attention.cc.
  Value select_keys(int64_t layer, const Value& x, const Value& query_latent);
  Value select_blocks(int64_t layer, const Value& x);
  Value compressed_attention(int64_t layer, const Value& x);
  // `of` is the module of the compressor's roles.
  Value compress(int64_t layer, const Value& x, const char* of);
  Value project_groups(int64_t layer, const Value& x);

  // In hyper_connections.cc. `of` is the module of their roles.
  Value hyper_input(int64_t layer, const std::string& of, const Value& streams);
  Value hyper_output(int64_t layer, const std::string& of, const Activations& state);
  Value norm_of_each_stream(const Role& role, int64_t layer, const Value& streams);
  Value gated_input(int64_t layer, const std::string& of, const Value& streams);
  Value attention_residual(int64_t layer, const std::string& of, const Activations& state);
  Value ngram_embedding(int64_t layer, const Value& streams);
  Value normalize_streams(int64_t layer, const std::string& of, const Value& streams);
  Value stream_logits(const Role& role, Role::Kind scale, int64_t layer, const Value& normalized);

  // In feed_forward.cc.
  Value feed_forward(int64_t layer, const Value& x);
  Value mlp(int64_t layer, const Value& x, bool is_shared);
  RoutedExperts routed_experts(int64_t layer, const Value& x, const Value& router_input) const;
  Value run_experts(int64_t layer, const Value& x, const Value& router_input);
  Value mlp_beside_experts(int64_t layer, const Value& stream);

  const Architecture& architecture_;
  const Conventions& conventions_;
  Backend& backend_;
  std::vector<Stage> stages_;
  std::set<int64_t> kv_sources_;  // The layers whose keys and values later ones use.
  bool shares_indexers_ = false;
};

}  // namespace tensorferry

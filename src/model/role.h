#pragma once

#include <compare>
#include <cstdint>
#include <string>

namespace tensorferry {

enum class Tower : uint8_t { kNone, kVision, kAudio };

// What a weight is for. Two checkpoints are paired by layer and role, and the forward pass asks for
// weights by role.
struct Role {
  enum Kind : uint8_t {
    kOther,  // It is known by its MaxText path alone.
    kEmbedding,
    kHead,
    kTiedHead,  // A stored copy of an embedding that the head is tied to.
    kFinalNorm,
    kAttentionNorm,
    kPostAttentionNorm,
    kMlpNorm,
    kPostMlpNorm,
    kQuery,
    kKey,
    kValue,
    kOut,
    kQueryNorm,
    kKeyNorm,
    kValueNorm,
    kSinks,
    kQueryDown,
    kQueryDownNorm,
    kQueryUp,
    kKvDown,
    kKvDownNorm,
    kKvUp,
    kAttentionGate,
    kOutDown,
    kIndexerQuery,
    kIndexerKey,
    kIndexerKeyNorm,
    kIndexerWeights,
    kCompressorKv,  // An indexer's own compressor has the module kOfIndexer.
    kCompressorGate,
    kCompressorPositions,
    kCompressorNorm,
    kHyperNorm,  // These have the module kOfAttention, kOfMlp or kOfHead.
    kHyperPre,
    kHyperPost,
    kHyperRes,
    kHyperPreScale,
    kHyperPostScale,
    kHyperResScale,
    kHashTable,
    kIndexerQueryNorm,
    kHyperMixDown,
    kHyperMixUp,
    kResidualNorm,
    kResidualScore,
    kLatentDown,
    kLatentNorm,
    kLatentUp,
    kNgramEmbedding,
    kNgramKey,
    kNgramValue,
    kNgramKeyNorm,
    kNgramQueryNorm,
    kNgramConvNorm,
    kNgramConvolution,
    kLinearQkvz,
    kLinearBa,
    kLinearQkv,
    kLinearQuery,
    kLinearKey,
    kLinearValue,
    kLinearZ,
    kLinearB,
    kLinearA,
    kLinearConvolution,
    kLinearDecay,
    kLinearStepBias,
    kLinearNorm,
    kLinearOut,
    kGate,
    kUp,
    kDown,
    kRouter,
    kRouterScale,
    kPerExpertScale,
    kExpertGate,
    kExpertUp,
    kExpertDown,
    kSharedGate,
    kSharedUp,
    kSharedDown,
    kSharedExpertGate,  // It scales the whole shared expert.
    kPostDenseNorm,     // These three are in a layer with both an MLP and experts.
    kExpertsNorm,
    kPostExpertsNorm,
    kLayerScalar,
    kPerLayerEmbedding,
    kPerLayerModelProjection,
    kPerLayerProjectionNorm,
    kPerLayerInputGate,
    kPerLayerProjection,
    kPostPerLayerInputNorm,
    kMtpEmbedding,  // This and the next are copies of the decoder's.
    kMtpHead,
    kMtpEmbeddingNorm,
    kMtpHiddenStateNorm,
    kMtpProjection,
    kMtpFinalNorm,
    kPatches,
    kPositions,
    kProjector,
    kProjectorNorm,
    kStdBias,  // This and the next standardise a tower's output.
    kStdScale,
  };

  static constexpr const char* kOfAttention = "attention";
  static constexpr const char* kOfMlp = "mlp";
  static constexpr const char* kOfHead = "head";
  static constexpr const char* kOfIndexer = "indexer";

  Role(Kind which = kOther) : kind(which) {}
  Role(Kind which, std::string of) : kind(which), module(std::move(of)) {}

  Kind kind;
  bool is_bias = false;
  Tower tower = Tower::kNone;
  // Tells apart weights of one kind, as "layer_3" does in a tower.
  std::string module;

  auto operator<=>(const Role&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14.

  Role bias() const;
  bool is_empty() const { return kind == kOther && module.empty(); }
  bool is_norm() const;
  bool is_of_routed_expert() const;
  bool is_of_hyper_connection() const { return kind >= kHyperNorm && kind <= kHyperResScale; }
  // Of the decoder: the embedding or the head, whose rows are tokens.
  bool is_vocabulary() const { return *this == kEmbedding || *this == kHead; }
  // The gate that goes with an up projection. Any other role is its own.
  Role as_gate() const;

  // As reports spell it, such as "query_bias" or "vision_layer_3_up".
  std::string name() const;
  // The same in words.
  std::string label() const;
  // The heat map's row. A tower's hundreds of roles share one.
  std::string row() const;
};

}  // namespace tensorferry

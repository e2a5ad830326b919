#pragma once

#include "model/architecture.h"

namespace tensorferry {

// The ways in which two architectures can differ. property.cc has one table that names each of
// them and reads its value.
enum class Property : uint8_t {
  kHiddenSize,
  kLayerCount,
  kQueryHeads,
  kKvHeads,
  kHeadDim,
  kGlobalKvHeads,
  kGlobalHeadDim,
  kMlpSize,
  kWidestMlp,
  kVocabSize,
  kTiedHead,
  kAttentionBias,
  kAttentionSinks,
  kQkNorm,
  kValueNorm,
  kKeysAsValues,
  kKvSharedLayers,
  kPostAttentionNorm,
  kPostMlpNorm,
  kActivation,
  kNormEpsilon,
  kQueryScalar,
  kAttentionSoftCap,
  kLogitSoftCap,
  kSlidingWindow,
  kRopeBase,
  kRopeScaling,
  kPartialRotaryFactor,
  kLinearHeads,
  kLinearHeadDims,
  kConvKernelDim,
  kFullAttentionInterval,
  kLatentRopeOrder,
  kLatentEpsilon,
  kLatentRanks,
  kLatentHeadDims,
  kIndexerSizes,
  kIndexerTopK,
  kIndexerSharing,
  kIndexerRopeOrder,
  kIndexerEpsilon,
  kCompressedSizes,
  kCompressRatios,
  kCompressedRope,
  kHyperConnections,
  kNgramEmbedding,
  kAttentionResiduals,
  kLinearGates,
  kFullAttentionLayers,
  kExpertLatent,
  kNopeLayers,
  kTemperatureTuning,
  kMultipliers,
  kExpertCount,
  kExpertsPerToken,
  kExpertSize,
  kSharedExperts,
  kDenseLayers,
  kMoeLayers,
  kHashLayers,
  kExpertBiases,
  kExpertLimit,
  kRouterScoring,
  kNormTopkProb,
  kRouterScaling,
  kRouterBias,
  kExpertGroups,
  kPerLayerInput,
  kLocalRopeBase,
  kLocalRopeScaling,
  kLocalPartialRotaryFactor,
  kMropeSection,
  kBidirectionalImages,
  kVisionEpsilon,
  kVisionTower,
};

struct PropertyNames {
  const char* label;        // For people.
  const char* maxtext_key;  // The settings that decide it.
  const char* hf_key;       // The members of config.json that do.
  // Reports have a `property` field for programs. It is the label, unless this keeps an older one.
  const char* older_label = nullptr;

  const char* in_reports() const { return older_label != nullptr ? older_label : label; }
};

const PropertyNames& names_of(Property property);

struct Difference {
  Property property;
  std::string first;
  std::string second;

  const char* label() const { return names_of(property).label; }
};

// By meaning: each property on which the two disagree.
std::vector<Difference> differences(const Architecture& first, const Architecture& second);

bool has_property(const std::vector<Difference>& differences, Property property);

}  // namespace tensorferry

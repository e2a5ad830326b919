#pragma once

#include "identify/lineage.h"
#include "lora/adapter.h"

namespace tensorferry {

// A checkpoint that is open, with all that was said and saved about it.
struct ModelSource {
  WeightTree tree;
  ModelRequest request;
  Lineage lineage;
  // Where LoRA factors lie apart from their base, `tree` is the base and this holds them.
  std::optional<WeightTree> adapter;
};

// When a checkpoint of LoRA factors alone is opened together with its base.
enum class JoinBase : uint8_t { kNever, kIfGiven, kIfFound };

// Opens the weights alone, of the step that is asked for.
WeightTree open_step(const Path& path, std::optional<int64_t> step, Notes& notes);

ModelSource source_of(WeightTree tree, ModelRequest request, JoinBase join, Notes& notes);
ModelSource open_source(const Path& path, const ModelRequest& request, JoinBase join, Notes& notes);

// Removes the tower under use_multimodal=false, and the MTP layers under mtp_num_layers=0.
void leave_out_unwanted_parts(WeightTree& tree, const ModelRequest& request, Notes& notes);

// Takes the factors out of the source. The adapter is empty if there are none.
Adapter take_adapter(ModelSource& source, Notes& notes);

// The same for factors that are to be merged. What is left is the plain base, and its request.
Adapter take_adapter_to_merge(ModelSource& source, Notes& notes);

}  // namespace tensorferry

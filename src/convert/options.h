#pragma once

#include <optional>

#include "base/dtype.h"
#include "base/resources.h"
#include "formats/safetensors/writer.h"
#include "model/maxtext_version.h"
#include "storage/staged_output.h"
#include "weight_tree/known_model.h"

namespace tensorferry {

enum class Target : uint8_t { kHf, kMaxText, kSafetensors, kPeft };

// How a MaxText output nests its weights.
enum class TreeKind : uint8_t {
  kLinen,   // 0/items, params.params.*: what load_parameters_path takes.
  kNnxSft,  // 0/model_params, *.value: what Tunix restores.
  kNnxRl,   // The same under `base`.
};

struct ConvertOptions {
  Path source;
  Path destination;
  std::optional<Target> target;  // By default, the other side.
  ModelRequest request;
  std::optional<DType> dtype;
  Resources resources;
  bool force = false;
  WorkShare share;

  // For Hugging Face output.
  int64_t shard_bytes = kShardBytes;
  Path tokenizer;  // Also recorded with MaxText output.
  // Otherwise, the Hub model to try for one. If empty, the preset's, unless one was recorded.
  std::optional<std::string> hub_tokenizer;

  // For MaxText output.
  bool compress = false;
  TreeKind tree = TreeKind::kLinen;
  std::optional<MaxTextVersion> maxtext_version;  // By default, from what evidence there is.

  // MaxText's own converters write into a folder that may exist: then only step 0 is the output,
  // and for Hugging Face the folder may be an empty one.
  bool into_existing_folder = false;
};

}  // namespace tensorferry

#include "formats/orbax/metadata_writer.h"

#include <chrono>

#include "base/json.h"
#include "formats/orbax/directory.h"

namespace tensorferry {
namespace {

constexpr const char* kHandler =
    "orbax.checkpoint._src.handlers.pytree_checkpoint_handler.PyTreeCheckpointHandler";

Json tree_metadata(const std::vector<OutputTensor>& tensors) {
  constexpr int kDictKey = 2;
  Json leaves = Json::object();
  for (const OutputTensor& tensor : tensors) {
    const Strings path = split(tensor.name, '.');
    Json& leaf = leaves["('" + join(path, "', '") + (path.size() == 1 ? "',)" : "')")];
    for (const std::string& key : path) {
      leaf["key_metadata"].push_back({{"key", key}, {"key_type", kDictKey}});
    }
    // As "jax.Array", a restore without a target would need a sharding file.
    leaf["value_metadata"] = {{"value_type", "np.ndarray"}, {"skip_deserialize", false}};
  }
  return {{"tree_metadata", leaves},
          {"use_ocdbt", true},
          {"use_zarr3", true},
          {"store_array_data_equal_to_fill_value", true},
          {"custom_metadata", nullptr}};
}

void commit(const Path& folder, const Json& handlers, bool scan_layers) {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  const Json metadata = {{"item_handlers", handlers},
                         {"metrics", Json::object()},
                         {"performance_metrics", Json::object()},
                         {"init_timestamp_nsecs", now.count()},
                         {"commit_timestamp_nsecs", now.count()},
                         {"custom_metadata", {{"scan_layers", scan_layers}}}};
  write_file(folder / kStepMetadataFile, metadata.dump());
  // Without it, Orbax takes a copy in a bucket for unfinished.
  write_file(folder / kCommitFile, "Written by tensorferry.\n");
}

}  // namespace

void write_orbax_metadata(const Path& step, const std::vector<OutputTensor>& tensors,
                          const OrbaxOptions& options) {
  const Path tree = step / options.item;
  write_file(tree / kTreeMetadataFile, tree_metadata(tensors).dump());
  // MaxText looks in the tree; a checkpoint manager looks in the step.
  commit(tree, kHandler, options.scan_layers);
  commit(step, {{options.item, kHandler}}, options.scan_layers);
}

}  // namespace tensorferry

#include "formats/orbax/metadata_writer.h"

#include <chrono>

#include "base/json.h"
#include "formats/orbax/directory.h"

namespace tensorferry {
namespace {

constexpr const char* kHandler =
    "orbax.checkpoint._src.handlers.pytree_checkpoint_handler.PyTreeCheckpointHandler";

std::string format_tree_metadata(std::span<const OutputTensor> tensors,
                                 const TreeStructure& structure) {
  // Orbax builds each sequence in the order in which its leaves are listed, which a Json would not
  // keep.
  std::map<std::string, std::string, decltype(&natural_less)> types(natural_less);
  types.insert(structure.empty_leaves.begin(), structure.empty_leaves.end());
  // As "jax.Array", a restore without a target would need a sharding file.
  for (const OutputTensor& tensor : tensors) types[tensor.name] = "np.ndarray";
  Strings leaves;
  for (const auto& [name, type] : types) {
    const Strings path = split(name, '.');
    Json leaf;
    std::string parent;
    for (const std::string& key : path) {
      const int key_type = structure.sequences.contains(parent) ? kSequenceKey : kDictKey;
      leaf["key_metadata"].push_back({{"key", key}, {"key_type", key_type}});
      parent += parent.empty() ? key : "." + key;
    }
    leaf["value_metadata"] = {{"value_type", type}, {"skip_deserialize", is_empty_leaf(type)}};
    const Json tuple = "('" + join(path, "', '") + (path.size() == 1 ? "',)" : "')");
    leaves.push_back(tuple.dump() + ":" + leaf.dump());
  }
  return fmt::format(R"({{"tree_metadata":{{{}}},"use_ocdbt":true,"use_zarr3":true,)"
                     R"("store_array_data_equal_to_fill_value":true,"custom_metadata":null}})",
                     join(leaves, ","));
}

// Without it, a random key would be restored as its integers.
Json array_metadata(std::span<const OutputTensor> tensors, const TreeStructure& structure) {
  Json arrays = Json::array();
  for (const OutputTensor& tensor : tensors) {
    const auto key = structure.random_keys.find(tensor.name);
    const Json extra =
        key == structure.random_keys.end() ? Json() : Json{{"random_key_impl", key->second}};
    arrays.push_back({{"array_metadata",
                       {{"param_name", tensor.name},
                        {"write_shape", tensor.tile},
                        {"chunk_shape", tensor.tile},
                        {"ext_metadata", extra}}}});
  }
  return {{"array_metadatas", arrays}};
}

Json commit_metadata(const OrbaxOptions& options) {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  Json metadata = {{"item_handlers", Json::object()},
                   {"metrics", Json::object()},
                   {"performance_metrics", Json::object()},
                   {"init_timestamp_nsecs", now.count()},
                   {"commit_timestamp_nsecs", now.count()}};
  metadata.update(Json::parse(options.kept_metadata));
  metadata["custom_metadata"]["scan_layers"] = options.scan_layers;
  return metadata;
}

void commit(const Path& folder, const Json& metadata) {
  write_file(folder / kStepMetadataFile, metadata.dump());
  // Without it, Orbax takes a copy in a bucket for unfinished.
  write_file(folder / kCommitFile, "Written by tensorferry.\n");
}

}  // namespace

void write_tree_metadata(const Path& tree, std::span<const OutputTensor> tensors,
                         const TreeStructure& structure, const OrbaxOptions& options) {
  write_file(tree / kTreeMetadataFile, format_tree_metadata(tensors, structure));
  if (!structure.random_keys.empty()) {
    write_file(tree / kArrayMetadataFolder / "process_0",
               array_metadata(tensors, structure).dump());
  }
  Json metadata = commit_metadata(options);
  metadata["item_handlers"] = kHandler;
  commit(tree, metadata);
}

void write_step_metadata(const Path& step, const OrbaxOptions& options) {
  Json metadata = commit_metadata(options);
  for (const OrbaxItem& item : options.items) metadata["item_handlers"][item.name] = kHandler;
  commit(step, metadata);
}

}  // namespace tensorferry

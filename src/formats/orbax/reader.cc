#include "formats/orbax/reader.h"

#include <set>

#include "base/json.h"
#include "base/threads.h"
#include "formats/metadata_text.h"
#include "formats/orbax/aggregate.h"
#include "formats/orbax/directory.h"
#include "formats/orbax/ocdbt_encoding.h"
#include "formats/orbax/ocdbt_reader.h"
#include "formats/orbax/tree_structure.h"
#include "formats/orbax/zarr_array.h"

namespace tensorferry {
namespace {

struct Leaf {
  std::string name;
  std::string array;  // Its name in the store; nothing if the aggregate file has the value.
  bool in_store = true;
  std::string custom_type;  // The handler of a leaf that Orbax does not know itself.
};

std::vector<Leaf> leaves_of(const Json& metadata, Strings& texts) {
  std::vector<Leaf> leaves;
  for (const Json& entry : metadata.at("tree_metadata")) {
    Strings keys;
    for (const Json& part : entry.at("key_metadata")) {
      const Json& key = part.at("key");
      keys.push_back(key.is_string() ? key.get<std::string>() : key.dump());
    }
    const std::string name = join(keys, ".");
    const Json& value = entry.at("value_metadata");
    const std::string type = value.at("value_type");
    if (type == "string") {
      texts.push_back(name);
    } else if (!is_empty_leaf(type)) {
      const bool known = is_one_of(type, {"jax.Array", "np.ndarray", "scalar"});
      leaves.push_back({name, name, member(value, "skip_deserialize") != true, known ? "" : type});
    }
  }
  return leaves;
}

std::vector<Leaf> leaves_of(const Aggregate& aggregate, Strings& texts) {
  std::vector<Leaf> leaves;
  leaves.reserve(aggregate.values.size() + aggregate.stored.size());
  for (const auto& [name, tensor] : aggregate.values) leaves.push_back({name, "", false, ""});
  for (const auto& [name, array] : aggregate.stored) leaves.push_back({name, array, true, ""});
  texts = aggregate.texts;
  return leaves;
}

bool uses_ocdbt(const Path& tree, const Json& metadata) {
  if (is_file(tree / ocdbt::kManifestFile)) return member(metadata, "use_ocdbt") != false;
  if (member(metadata, "use_ocdbt") == true || is_folder(tree / "ocdbt.process_0")) {
    fail(
        "{} has no {}, so its save or its copy did not finish. Copy it again, or use an earlier "
        "step.",
        tree.string(), ocdbt::kManifestFile);
  }
  return false;
}

// Only the keys of these leaves are kept, since an optimizer's would triple the index in memory.
std::shared_ptr<const KeyValueStore> open_ocdbt_for(const Path& tree,
                                                    const std::vector<Leaf>& leaves) {
  std::set<std::string, std::less<>> arrays;
  for (const Leaf& leaf : leaves) {
    if (leaf.in_store) arrays.insert(leaf.array);
  }
  std::string last_prefix = "/";
  return open_ocdbt_store(tree, [&](std::string_view key) {
    // An array's keys come one after another.
    if (key.starts_with(last_prefix)) return true;
    for (size_t end = 0; end != std::string_view::npos; end = key.find('/', end + 1)) {
      if (!arrays.contains(key.substr(0, end))) continue;
      last_prefix = std::string(key.substr(0, end)) + '/';
      return true;
    }
    return false;
  });
}

Tensor open_leaf(const Leaf& leaf, const ZarrStore& store, const Aggregate& aggregate) {
  if (!leaf.in_store) {
    const auto found = aggregate.values.find(leaf.name);
    if (found != aggregate.values.end()) return found->second;
    fail_absent("{} lists {}, but its value is missing", store.folder.string(), leaf.name);
  }
  if (!leaf.custom_type.empty() && !has_zarr_array(store, leaf.array)) {
    fail(
        "{} in {} was saved by the custom handler '{}', which only its own code can read. Save it "
        "as an array.",
        leaf.name, store.folder.string(), leaf.custom_type);
  }
  Tensor tensor = open_zarr_array(store, leaf.array);
  tensor.name = leaf.name;
  return tensor;
}

}  // namespace

Checkpoint open_orbax_tree(const Path& tree, const TensorFilter& wanted) {
  Checkpoint checkpoint;
  checkpoint.format = Format::kOrbax;
  checkpoint.path = tree;
  expect_listing(tree);

  const Path metadata_file = tree / kTreeMetadataFile;
  const bool has_aggregate = is_file(tree / kAggregateFile);
  const Aggregate aggregate = has_aggregate ? read_aggregate(tree / kAggregateFile) : Aggregate{};
  Json metadata;
  std::vector<Leaf> leaves;
  if (is_file(metadata_file)) {
    metadata = parse_json_object(read_metadata_text(metadata_file), metadata_file.string());
    leaves = reading_json(metadata_file.string(),
                          [&] { return leaves_of(metadata, checkpoint.other_leaves); });
  } else if (has_aggregate) {
    leaves = leaves_of(aggregate, checkpoint.other_leaves);
  } else {
    fail_absent("{} is missing, so the tree's leaves are unknown", metadata_file.string());
  }
  require_at_most(std::ssize(leaves), kMaxTensors, "tensors", tree.native());
  std::erase_if(leaves, [&](const Leaf& leaf) {
    if (wanted(leaf.name)) return false;
    checkpoint.filtered_out.push_back(leaf.name);
    return true;
  });

  const bool is_ocdbt = uses_ocdbt(tree, metadata);
  const ZarrStore store{tree, is_ocdbt ? open_ocdbt_for(tree, leaves) : open_plain_store(tree),
                        member(metadata, "use_zarr3") == true,
                        member(metadata, "store_array_data_equal_to_fill_value") == true};
  checkpoint.encoding =
      fmt::format("{}, zarr{}", is_ocdbt ? "OCDBT" : "plain", store.zarr3 ? 3 : 2);
  checkpoint.tensors.resize(leaves.size());
  // Without OCDBT, each leaf's metadata is a file of its own.
  parallel_for(is_remote(tree) ? kParallelRequests : 1, std::ssize(leaves), [&](int64_t i, int) {
    checkpoint.tensors[i] = open_leaf(leaves[i], store, aggregate);
  });
  return checkpoint;
}

}  // namespace tensorferry

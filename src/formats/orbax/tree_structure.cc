#include "formats/orbax/tree_structure.h"

#include "base/json.h"
#include "base/text.h"
#include "formats/metadata_text.h"
#include "formats/orbax/directory.h"

namespace tensorferry {
namespace {

void add_nodes(const Json& metadata, TreeStructure& structure) {
  for (const Json& entry : metadata.at("tree_metadata")) {
    Strings keys;
    for (const Json& part : entry.at("key_metadata")) {
      if (member(part, "key_type") == kSequenceKey) structure.sequences.insert(join(keys, "."));
      const Json& key = part.at("key");
      keys.push_back(key.is_string() ? key.get<std::string>() : key.dump());
    }
    const std::string type = entry.at("value_metadata").at("value_type");
    if (is_empty_leaf(type)) structure.empty_leaves[join(keys, ".")] = type;
  }
}

void add_random_keys(const Json& metadata, TreeStructure& structure) {
  for (const Json& entry : metadata.at("array_metadatas")) {
    const Json& array = entry.at("array_metadata");
    const Json& impl = member(member(array, "ext_metadata"), "random_key_impl");
    if (impl.is_string()) structure.random_keys[array.at("param_name")] = impl;
  }
}

}  // namespace

bool is_empty_leaf(const std::string& type) {
  return is_one_of(type, {"None", "Dict", "List", "Tuple", "NamedTuple"});
}

TreeStructure read_tree_structure(const Path& tree) {
  TreeStructure structure;
  const auto read = [&](const Path& file, void (*add)(const Json&, TreeStructure&)) {
    const Json metadata = parse_json_object(read_metadata_text(file), file.string());
    reading_json(file.string(), [&] { add(metadata, structure); });
  };
  read(tree / kTreeMetadataFile, add_nodes);
  // Every process lists every array.
  if (const Path file = tree / kArrayMetadataFolder / "process_0"; is_file(file))
    read(file, add_random_keys);
  return structure;
}

}  // namespace tensorferry

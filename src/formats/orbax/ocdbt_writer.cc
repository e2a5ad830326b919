#include "formats/orbax/ocdbt_writer.h"

#include <chrono>
#include <random>

#include "formats/orbax/ocdbt_encoding.h"

namespace tensorferry {
namespace {

using ocdbt::put_varint;

constexpr const char* kNodeFile = "d/index";

// Prefixes are not shared: zstd removes the repetition anyway.
void put_strings(std::string& out, const Strings& strings, bool with_zero_column) {
  put_varint(out, strings.size());
  out.append(strings.size() - 1, '\0');
  for (const std::string& text : strings) put_varint(out, text.size());
  if (with_zero_column) out.append(strings.size(), '\0');
  for (const std::string& text : strings) out += text;
}

// A single manifest, with the limits that Orbax chooses.
std::string manifest_configuration() {
  std::string out;
  std::random_device random;
  while (out.size() < ocdbt::kDatabaseIdBytes) out += static_cast<char>(random());
  constexpr uint64_t kSingleManifest = 0;
  constexpr uint64_t kInlineLimit = 1024;
  constexpr uint64_t kNodeLimit = 100'000'000;
  constexpr uint64_t kVersionArityLog2 = 4;
  constexpr uint64_t kZstd = 1;
  for (const uint64_t field :
       {kSingleManifest, kInlineLimit, kNodeLimit, kVersionArityLog2, kZstd}) {
    put_varint(out, field);
  }
  return out.append(sizeof(int32_t), '\0');  // The default zstd level.
}

}  // namespace

OcdbtWriter::OcdbtWriter(Path folder, Strings data_files, size_t keys_per_leaf)
    : folder_(std::move(folder)),
      files_(std::move(data_files)),
      keys_per_leaf_(keys_per_leaf),
      node_file_(File::create(folder_ / kNodeFile)) {
  files_.emplace_back(kNodeFile);
}

void OcdbtWriter::add(std::string key, const Range& value) {
  push({std::move(key), value, false, {}});
}

void OcdbtWriter::add_inline(std::string key, std::string value) {
  const Range range{0, 0, std::ssize(value)};
  push({std::move(key), range, true, std::move(value)});
}

void OcdbtWriter::push(Entry entry) {
  if (pending_.size() == keys_per_leaf_) write_leaf();
  pending_.push_back(std::move(entry));
}

void OcdbtWriter::put_files(std::string& out) const { put_strings(out, files_, true); }

std::string OcdbtWriter::start_node(int height, const Strings& keys) const {
  std::string body(1, static_cast<char>(height));
  put_files(body);
  put_strings(body, keys, height > 0);
  return body;
}

OcdbtWriter::Range OcdbtWriter::store(const std::string& body) {
  const std::string stored = ocdbt::seal_envelope(body, ocdbt::kNodeMagic);
  const Range range{files_.size() - 1, node_file_end_, std::ssize(stored)};
  node_file_.write(range.offset, stored.data(), range.length);
  node_file_end_ += range.length;
  return range;
}

void OcdbtWriter::write_leaf() {
  Strings keys;
  std::string lengths;
  std::string kinds;
  std::string files;
  std::string offsets;
  std::string inline_values;
  Node leaf;
  for (const Entry& entry : pending_) {
    keys.push_back(entry.key);
    put_varint(lengths, entry.range.length);
    put_varint(kinds, entry.is_inline ? 0 : 1);
    inline_values += entry.value;
    if (entry.is_inline) continue;
    put_varint(files, entry.range.file);
    put_varint(offsets, entry.range.offset);
    leaf.value_bytes += entry.range.length;
  }
  leaf.first_key = keys.front();
  leaf.range = store(start_node(0, keys) + lengths + kinds + files + offsets + inline_values);
  leaf.keys = keys.size();
  leaf.node_bytes = leaf.range.length;
  leaves_.push_back(leaf);
  pending_.clear();
}

void OcdbtWriter::put_nodes(std::string& out, const std::vector<Node>& nodes) {
  for (const Node& node : nodes) put_varint(out, node.range.file);
  for (const Node& node : nodes) put_varint(out, node.range.offset);
  for (const Node& node : nodes) put_varint(out, node.range.length);
  for (const Node& node : nodes) put_varint(out, node.keys);
  for (const Node& node : nodes) put_varint(out, node.node_bytes);
  for (const Node& node : nodes) put_varint(out, node.value_bytes);
}

OcdbtWriter::Node OcdbtWriter::write_interior() {
  Node root;
  Strings keys;
  for (const Node& leaf : leaves_) {
    keys.push_back(leaf.first_key);
    root.keys += leaf.keys;
    root.value_bytes += leaf.value_bytes;
  }
  std::string body = start_node(1, keys);
  put_nodes(body, leaves_);
  root.range = store(body);
  root.node_bytes = node_file_end_;
  return root;
}

void OcdbtWriter::finish() {
  write_leaf();
  const int height = leaves_.size() > 1 ? 1 : 0;
  const Node root = height == 0 ? leaves_[0] : write_interior();
  node_file_.flush();
  node_file_.close();

  std::string body = manifest_configuration();
  put_files(body);
  put_varint(body, 1);  // One version,
  put_varint(body, 1);  // of generation 1.
  body += static_cast<char>(height);
  put_nodes(body, {root});
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  ocdbt::put_u64(body, now.count());
  put_varint(body, 0);  // No older versions.
  write_file(folder_ / ocdbt::kManifestFile, ocdbt::seal_envelope(body, ocdbt::kManifestMagic));
}

}  // namespace tensorferry

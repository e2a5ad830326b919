#include "formats/orbax/ocdbt_reader.h"

#include <algorithm>
#include <deque>
#include <set>

#include "formats/orbax/ocdbt_encoding.h"
#include "storage/read_ahead.h"

namespace tensorferry {
namespace {

using ocdbt::Column;
using ocdbt::Decoder;

struct NodeReference {
  Extent extent;
  std::string path_prefix;
  std::string key_prefix;
  int height = 0;
};

// The files that one manifest or node refers to.
class FileTable {
 public:
  FileTable(Decoder& decoder, const Path& folder, const std::string& prefix)
      : decoder_(decoder),
        folder_(folder),
        prefix_(prefix),
        paths_(decoder.prefixed_strings(decoder.varint(), &base_lengths_)),
        blobs_(paths_.size()) {}

  Extent extent(uint64_t file, uint64_t offset, uint64_t length) {
    constexpr uint64_t kMax = uint64_t{1} << 60;
    decoder_.require(file < paths_.size() && offset < kMax && length < kMax,
                     "it refers to a range that cannot exist");
    if (!blobs_[file]) blobs_[file] = Blob::of(path_inside(folder_, prefix_ + paths_[file]));
    return {blobs_[file], static_cast<int64_t>(offset), static_cast<int64_t>(length)};
  }
  std::string base(uint64_t file) const {
    return prefix_ + paths_[file].substr(0, base_lengths_[file]);
  }

 private:
  const Decoder& decoder_;
  Path folder_;
  std::string prefix_;
  Column base_lengths_;
  Strings paths_;
  std::vector<std::shared_ptr<const Blob>> blobs_;
};

// Where nodes lie, and the totals that follow, which a reader does not need.
struct NodeColumns {
  NodeColumns(Decoder& decoder, uint64_t count)
      : files(decoder.column(count)),
        offsets(decoder.column(count)),
        lengths(decoder.column(count)) {
    for (int total = 0; total < 3; ++total) decoder.column(count);
  }
  NodeReference reference(size_t i, FileTable& table, std::string key_prefix, int height) const {
    Extent extent = table.extent(files[i], offsets[i], lengths[i]);
    return {std::move(extent), table.base(files[i]), std::move(key_prefix), height};
  }

  Column files, offsets, lengths;
};

Path highest_numbered_manifest(const Path& folder) {
  Path highest = folder / "manifest.0000000000000001";
  const size_t length = highest.filename().string().size();
  for (const std::string& name : list_folder(folder)) {
    if (name.starts_with("manifest.") && name.size() == length) highest = folder / name;
  }
  return highest;
}

// Nothing for an empty database.
std::optional<NodeReference> read_root(const Path& folder, const Path& manifest) {
  const std::string body =
      ocdbt::open_envelope(read_file(manifest), ocdbt::kManifestMagic, manifest);
  Decoder decoder(body, manifest);
  decoder.bytes(ocdbt::kDatabaseIdBytes);
  if (decoder.varint() != 0) {
    decoder.require(manifest.filename() == ocdbt::kManifestFile, "it holds no versions");
    return read_root(folder, highest_numbered_manifest(folder));
  }
  // Limits, arity and compression level, which guide writers only.
  decoder.column(2);
  decoder.byte();
  if (decoder.varint() != 0) decoder.bytes(sizeof(int32_t));

  FileTable table(decoder, folder, "");
  const uint64_t versions = decoder.varint();
  decoder.require(versions > 0, "it holds no versions");
  decoder.column(versions);
  const auto height = static_cast<uint8_t>(decoder.bytes(versions).back());
  const NodeColumns roots(decoder, versions);
  if (roots.lengths.back() == UINT64_MAX) return std::nullopt;
  return roots.reference(versions - 1, table, "", height);
}

class OcdbtStore : public KeyValueStore {
 public:
  using Filter = std::function<bool(const std::string&)>;

  OcdbtStore(const Path& folder, const Filter& wanted) {
    if (const auto root = read_root(folder, folder / ocdbt::kManifestFile)) {
      add_node(*root, folder, wanted);
    }
  }

  Extent find(const std::string& key) const override {
    const auto found =
        std::lower_bound(entries_.begin(), entries_.end(), key,
                         [](const Entry& entry, const std::string& k) { return entry.key < k; });
    return found != entries_.end() && found->key == key ? found->value : Extent{};
  }

 private:
  struct Entry {
    std::string key;
    Extent value;
  };
  static constexpr int64_t kEntryBytes = sizeof(Entry);

  void keep(int64_t bytes, const Path& origin) {
    require_at_most(kept_bytes_ += bytes, kMaxIndexBytes, "bytes of keys and inline values",
                    origin.native());
  }

  void add_node(const NodeReference& node, const Path& folder, const Filter& wanted) {
    const Path& origin = node.extent.blob->path;
    const std::string body =
        ocdbt::open_envelope(read_extent(node.extent), ocdbt::kNodeMagic, origin);
    Decoder decoder(body, origin);
    // Shared nodes would let a few bytes stand for endless keys.
    decoder.require(visited_.emplace(origin.lexically_normal(), node.extent.offset).second,
                    "a node is used twice");
    decoder.require(decoder.byte() == node.height, "a node has the wrong height");
    FileTable table(decoder, folder, node.path_prefix);
    const uint64_t count = decoder.varint();
    decoder.require(count > 0, "a node is empty");
    Column common;
    const Strings keys = decoder.prefixed_strings(count, node.height > 0 ? &common : nullptr);
    if (node.height == 0) {
      add_values(decoder, table, node, keys, wanted);
    } else {
      const NodeColumns children(decoder, count);
      std::vector<NodeReference> nodes;
      std::vector<Extent> extents;
      for (size_t i = 0; i < count; ++i) {
        const std::string prefix = node.key_prefix + keys[i].substr(0, common[i]);
        keep(std::ssize(prefix), origin);
        nodes.push_back(children.reference(i, table, prefix, node.height - 1));
        extents.push_back(nodes.back().extent);
      }
      const Prefetch fetched(std::move(extents));
      for (const NodeReference& child : nodes) add_node(child, folder, wanted);
    }
    decoder.require(decoder.remaining() == 0, "a node has bytes to spare");
  }

  void add_values(Decoder& decoder, FileTable& table, const NodeReference& node,
                  const Strings& keys, const Filter& wanted) {
    const Column lengths = decoder.column(keys.size());
    const Column kinds = decoder.column(keys.size());
    const auto outside_count =
        std::count_if(kinds.begin(), kinds.end(), [](uint64_t kind) { return kind != 0; });
    const Column files = decoder.column(outside_count);
    const Column offsets = decoder.column(outside_count);
    const Extent inline_values =
        Extent::in_memory(node.extent.blob->path, std::string(decoder.bytes(decoder.remaining())));
    keep(inline_values.length, node.extent.blob->path);
    size_t outside = 0;
    int64_t inline_end = 0;
    for (size_t i = 0; i < keys.size(); ++i) {
      std::string key = node.key_prefix + keys[i];
      decoder.require(last_key_ < key, "its keys are out of order");
      last_key_ = key;
      Extent value;
      if (kinds[i] != 0) {
        value = table.extent(files[outside], offsets[outside], lengths[i]);
        ++outside;
      } else {
        decoder.require(lengths[i] <= static_cast<uint64_t>(inline_values.length - inline_end),
                        "it is truncated");
        value = inline_values.part(inline_end, static_cast<int64_t>(lengths[i]));
        inline_end += value.length;
      }
      if (!wanted(key)) continue;
      keep(std::ssize(key) + kEntryBytes, node.extent.blob->path);
      entries_.push_back({std::move(key), std::move(value)});
    }
    decoder.require(inline_end == inline_values.length, "a node has bytes to spare");
  }

  std::deque<Entry> entries_;
  int64_t kept_bytes_ = 0;
  std::set<std::pair<std::string, int64_t>> visited_;
  std::optional<std::string> last_key_;
};

}  // namespace

std::shared_ptr<const KeyValueStore> open_ocdbt_store(
    const Path& folder, const std::function<bool(const std::string& key)>& wanted) {
  return std::make_shared<OcdbtStore>(folder, wanted);
}

}  // namespace tensorferry

#include "formats/orbax/ocdbt_reader.h"

#include <algorithm>
#include <map>
#include <set>

#include "formats/orbax/ocdbt_encoding.h"
#include "formats/orbax/packed_index.h"
#include "storage/read_ahead.h"

namespace tensorferry {
namespace {

using ocdbt::Column;
using ocdbt::Decoder;
using ocdbt::PrefixedStrings;

struct NodeReference {
  Extent extent;
  std::string path_prefix;
  std::string key_prefix;
  int height = 0;
};

// A database's files and its nodes' inline values, by number. Many nodes name the same files.
class DatabaseBlobs {
 public:
  explicit DatabaseBlobs(Path folder) : folder_(std::move(folder)) {}

  const Path& folder() const { return folder_; }
  size_t number_of(const std::string& file) {
    if (const auto known = numbers_.find(file); known != numbers_.end()) return known->second;
    return numbers_[file] = add(Blob::of(path_inside(folder_, file)));
  }
  size_t add(std::shared_ptr<const Blob> blob) {
    blobs_.push_back(std::move(blob));
    return blobs_.size() - 1;
  }
  Extent extent(const PackedIndex::Place& place) const {
    return {blobs_[place.file], static_cast<int64_t>(place.offset),
            static_cast<int64_t>(place.length)};
  }

 private:
  Path folder_;
  std::map<std::string, size_t> numbers_;
  std::vector<std::shared_ptr<const Blob>> blobs_;
};

// The files that one manifest or node refers to.
class FileTable {
 public:
  FileTable(Decoder& decoder, DatabaseBlobs& blobs, std::string prefix)
      : decoder_(decoder), blobs_(blobs), prefix_(std::move(prefix)) {
    const uint64_t count = decoder.varint();
    PrefixedStrings paths(decoder, count, &base_lengths_);
    while (paths_.size() < count) paths_.push_back(paths.next());
    numbers_.resize(count);
  }

  PackedIndex::Place place(uint64_t file, uint64_t offset, uint64_t length) {
    constexpr uint64_t kMax = uint64_t{1} << 60;
    decoder_.require(file < paths_.size() && offset < kMax && length < kMax,
                     "it refers to a range that cannot exist");
    std::optional<size_t>& number = numbers_[file];
    if (!number) number = blobs_.number_of(prefix_ + paths_[file]);
    return {*number, offset, length};
  }
  Extent extent(uint64_t file, uint64_t offset, uint64_t length) {
    return blobs_.extent(place(file, offset, length));
  }
  std::string base(uint64_t file) const {
    return prefix_ + paths_[file].substr(0, base_lengths_[file]);
  }

 private:
  const Decoder& decoder_;
  DatabaseBlobs& blobs_;
  std::string prefix_;
  Column base_lengths_;
  Strings paths_;
  std::vector<std::optional<size_t>> numbers_;
};

// Where nodes lie, and the totals that follow, which a reader does not need.
struct NodeColumns {
  NodeColumns(Decoder& decoder, uint64_t count)
      : files(decoder.column(count)),
        offsets(decoder.column(count)),
        lengths(decoder.column(count)) {
    for (int total = 0; total < 3; ++total) decoder.lazy_column(count);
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
std::optional<NodeReference> read_root(DatabaseBlobs& blobs, const Path& manifest) {
  const std::string body =
      ocdbt::open_envelope(read_file(manifest), ocdbt::kManifestMagic, manifest);
  Decoder decoder(body, manifest);
  decoder.bytes(ocdbt::kDatabaseIdBytes);
  if (decoder.varint() != 0) {
    decoder.require(manifest.filename() == ocdbt::kManifestFile, "it holds no versions");
    return read_root(blobs, highest_numbered_manifest(blobs.folder()));
  }
  // Limits, arity and compression level, which guide writers only.
  decoder.column(2);
  decoder.byte();
  if (decoder.varint() != 0) decoder.bytes(sizeof(int32_t));

  FileTable table(decoder, blobs, "");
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

  OcdbtStore(const Path& folder, const Filter& wanted) : blobs_(folder) {
    if (const auto root = read_root(blobs_, folder / ocdbt::kManifestFile)) add_node(*root, wanted);
  }

  Extent find(const std::string& key) const override {
    const std::optional<PackedIndex::Place> place = index_.find(key);
    return place ? blobs_.extent(*place) : Extent{};
  }

 private:
  // What a key is taken to cost beside its text.
  static constexpr int64_t kEntryBytes = 64;

  void keep(int64_t bytes, const Path& origin) {
    require_at_most(kept_bytes_ += bytes, kMaxIndexBytes, "bytes of keys and inline values",
                    origin.native());
  }

  void add_node(const NodeReference& node, const Filter& wanted) {
    const Path& origin = node.extent.blob->path;
    const std::string body =
        ocdbt::open_envelope(read_extent(node.extent), ocdbt::kNodeMagic, origin);
    Decoder decoder(body, origin);
    // Shared nodes would let a few bytes stand for endless keys.
    decoder.require(visited_.emplace(origin.lexically_normal(), node.extent.offset).second,
                    "a node is used twice");
    decoder.require(decoder.byte() == node.height, "a node has the wrong height");
    FileTable table(decoder, blobs_, node.path_prefix);
    const uint64_t count = decoder.varint();
    decoder.require(count > 0, "a node is empty");
    Column common;
    PrefixedStrings keys(decoder, count, node.height > 0 ? &common : nullptr);
    if (node.height == 0) {
      add_values(decoder, table, node, keys, count, wanted);
    } else {
      const NodeColumns children(decoder, count);
      std::vector<NodeReference> nodes;
      std::vector<Extent> extents;
      for (size_t i = 0; i < count; ++i) {
        const std::string prefix = node.key_prefix + keys.next().substr(0, common[i]);
        keep(std::ssize(prefix), origin);
        nodes.push_back(children.reference(i, table, prefix, node.height - 1));
        extents.push_back(nodes.back().extent);
      }
      const Prefetch fetched(std::move(extents));
      for (const NodeReference& child : nodes) add_node(child, wanted);
    }
    decoder.require(decoder.remaining() == 0, "a node has bytes to spare");
  }

  void add_values(Decoder& decoder, FileTable& table, const NodeReference& node,
                  PrefixedStrings& keys, uint64_t count, const Filter& wanted) {
    const Path& origin = node.extent.blob->path;
    Decoder lengths = decoder.lazy_column(count);
    Decoder kinds = decoder.lazy_column(count);
    uint64_t outside_count = 0;
    for (Decoder each = kinds; each.remaining() > 0;) outside_count += each.varint() != 0 ? 1 : 0;
    Decoder files = decoder.lazy_column(outside_count);
    Decoder offsets = decoder.lazy_column(outside_count);
    // The inline values that are wanted.
    const auto kept = std::make_shared<Blob>(Blob{origin});
    std::string& kept_values = kept->bytes.emplace();
    const size_t kept_number = blobs_.add(kept);
    std::string key;
    for (uint64_t i = 0; i < count; ++i) {
      key.assign(node.key_prefix).append(keys.next());
      decoder.require(last_key_ < key, "its keys are out of order");
      last_key_ = key;
      PackedIndex::Place place{kept_number, kept_values.size(), lengths.varint()};
      std::string_view inline_value;
      if (kinds.varint() != 0) {
        place = table.place(files.varint(), offsets.varint(), place.length);
      } else {
        inline_value = decoder.bytes(place.length);
      }
      keep(std::ssize(inline_value), origin);
      if (!wanted(key)) continue;
      keep(std::ssize(key) + kEntryBytes, origin);
      kept_values += inline_value;
      index_.add(key, place);
    }
    kept_values.shrink_to_fit();
  }

  DatabaseBlobs blobs_;
  PackedIndex index_;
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

#include "formats/safetensors/reader.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>

#include "base/json_members.h"
#include "base/threads.h"
#include "formats/metadata_text.h"
#include "formats/safetensors/header.h"
#include "formats/safetensors/shards.h"

namespace tensorferry {
namespace {

constexpr int64_t kLengthBytes = 8;
constexpr int kMaxReaders = 8;

int64_t header_length(const File& file, const Path& path) {
  const int64_t size = file.size();
  std::string start(std::min<int64_t>(size, 64), '\0');
  file.read(0, start.data(), std::ssize(start));
  refuse_lfs_pointer(start, path);
  if (size < kLengthBytes) fail_damaged("{} is truncated: it has {} bytes", path.string(), size);
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (length > kMaxHeaderBytes) {
    if (start.compare(kLengthBytes, 2, "{\"") == 0) {
      require_at_most(INT64_MAX, kMaxHeaderBytes, "bytes of header", path.native());
    }
    fail(
        "{} is not a safetensors file. Give a .safetensors file, a Hugging Face model folder or "
        "an Orbax directory.",
        path.string());
  }
  return std::min(static_cast<int64_t>(length), size);
}

// A tensor as a header lists it.
struct HeaderEntry {
  TensorInfo info;
  int64_t start = 0;
};

HeaderEntry read_entry(std::string name, const Json& entry, const Path& path) {
  const std::string owner = name + " in " + path.native();
  const auto type = reading_json(owner, [&] { return entry.at("dtype").get<std::string>(); });
  const std::optional<DType> dtype = dtype_from_safetensors(type);
  if (!dtype) fail("{} has the unsupported type {}. Use an unquantised copy.", owner, type);
  TensorInfo info{std::move(name), *dtype, json_shape(member(entry, "shape"), owner)};
  const Shape range = json_shape(member(entry, "data_offsets"), owner);
  const int64_t bytes = checked_bytes(info.shape, size_of(info.dtype), owner);
  if (range.size() != 2 || range[1] - range[0] != bytes) {
    fail_damaged("{} has shape {}, which does not fit its byte range {}", owner,
                 format_shape(info.shape), format_shape(range));
  }
  return {std::move(info), range[0]};
}

// In the order of their names.
std::vector<HeaderEntry> read_entries(std::string_view text, const Path& path, Json& metadata) {
  std::vector<HeaderEntry> entries;
  const auto add = [&](std::string name, Json value) {
    if (name == kSafetensorsMetadata) {
      metadata = std::move(value);
      return;
    }
    require_at_most(std::ssize(entries) + 1, kMaxTensors, "tensors", path.native());
    entries.push_back(read_entry(std::move(name), value, path));
  };
  parse_json_members(text, "the header of " + path.string(), std::nullopt, add);
  const auto by_name = [](const HeaderEntry& a, const HeaderEntry& b) {
    return a.info.name < b.info.name;
  };
  // They come in long sorted runs, which suit a merge.
  std::stable_sort(entries.begin(), entries.end(), by_name);
  const auto twin = std::adjacent_find(entries.begin(), entries.end(), std::not_fn(by_name));
  if (twin != entries.end())
    fail("{} lists {} twice. Save the file again.", path.string(), twin->info.name);
  return entries;
}

void require_exact_cover(const std::vector<HeaderEntry>& entries, int64_t data_bytes,
                         const Path& path) {
  std::vector<std::pair<int64_t, int64_t>> ranges;
  ranges.reserve(entries.size());
  for (const HeaderEntry& entry : entries) ranges.emplace_back(entry.start, entry.info.bytes());
  std::sort(ranges.begin(), ranges.end());
  int64_t end = 0;
  for (const auto& [start, bytes] : ranges) {
    if (start != end) fail_damaged("the tensors of {} overlap or leave a gap", path.string());
    end += bytes;
  }
  if (end > data_bytes) {
    fail_damaged("{} is truncated: it has {} of {} bytes of tensors", path.string(), data_bytes,
                 end);
  }
  if (end < data_bytes) {
    fail_damaged("{} has {} bytes after its last tensor", path.string(), data_bytes - end);
  }
}

std::vector<Tensor> read_tensors(const Path& path) {
  const std::shared_ptr<const Blob> blob = Blob::of(path);
  const File file = File::open(path);
  const int64_t length = header_length(file, path);
  std::string text = read_metadata_text(file, path, kLengthBytes, length);
  Json metadata;
  const std::vector<HeaderEntry> entries = read_entries(text, path, metadata);
  const Extent data{blob, kLengthBytes + length, file.size() - kLengthBytes - length};
  require_exact_cover(entries, data.length, path);
  const std::vector<uint32_t> digests = read_digests(std::move(text), metadata, entries.size());

  std::vector<Tensor> tensors;
  tensors.reserve(entries.size());
  for (const HeaderEntry& entry : entries) {
    Extent extent = data.part(entry.start, entry.info.bytes());
    if (!digests.empty()) extent.digest = digests[tensors.size()];
    tensors.push_back(plain_tensor(entry.info, std::move(extent)));
  }
  return tensors;
}

// Reads the headers side by side.
std::vector<std::vector<Tensor>> read_files(const std::vector<Path>& files, const Path& owner) {
  std::vector<std::vector<Tensor>> held(files.size());
  std::atomic<int64_t> count = 0;
  const int readers =
      is_remote(owner) ? kParallelRequests : std::min(available_cores(), kMaxReaders);
  parallel_for(readers, std::ssize(held), [&](int64_t i, int) {
    held[i] = read_tensors(files[i]);
    require_at_most(count += std::ssize(held[i]), kMaxTensors, "tensors", owner.native());
  });
  return held;
}

void add_tensors(std::vector<std::vector<Tensor>> held, Checkpoint& checkpoint) {
  size_t count = 0;
  for (const std::vector<Tensor>& tensors : held) count += tensors.size();
  checkpoint.tensors.reserve(count);
  for (std::vector<Tensor>& tensors : held) {
    std::move(tensors.begin(), tensors.end(), std::back_inserter(checkpoint.tensors));
    tensors = std::vector<Tensor>();
  }
}

void add_file(const Path& file, Checkpoint& checkpoint) {
  checkpoint.files = {file};
  checkpoint.tensors = read_tensors(file);
}

void add_shards(const Path& folder, const Strings& names, Checkpoint& checkpoint) {
  for (const std::string& name : names) checkpoint.files.push_back(folder / name);
  add_tensors(read_files(checkpoint.files, folder), checkpoint);
}

Strings safetensors_in(const Path& folder) {
  Strings names = list_folder(folder.empty() ? "." : folder);
  std::erase_if(names, [](const std::string& name) {
    return !name.ends_with(".safetensors") || name.starts_with('.');
  });
  return names;
}

class ShardIndex {
 public:
  explicit ShardIndex(const Path& path) : path_(path) {
    read_places();
    for (const auto& [name, file] : places_) file->second.push_back(name);
    std::erase_if(names_by_file_, [](const auto& file) { return file.second.empty(); });
    for (const auto& [file, names] : names_by_file_) files_.push_back(file);
  }

  void add_to(Checkpoint& checkpoint, Notes& notes) const {
    const Path folder = path_.parent_path();
    std::vector<Path> files;
    for (const std::string& name : files_) files.push_back(path_inside(folder, name));
    // With some of its files there, it may be they that are new, and still being downloaded.
    if (!files.empty() && std::none_of(files.begin(), files.end(), is_present)) {
      if (const Strings shards = complete_shards(safetensors_in(folder)); !shards.empty()) {
        notes.say(fmt::format(
            "{} is stale: none of the files that it lists is there. Reading the complete set of {} "
            "beside it.",
            path_.string(), count_of(shards.size(), "shard")));
        return add_shards(folder, shards, checkpoint);
      }
    }
    for (const Path& file : files) {
      if (!is_file(file)) fail_absent("{} is missing, and the index lists it", file.string());
    }
    checkpoint.files = files;
    std::vector<std::vector<Tensor>> held = read_files(files, path_);
    if (const std::string problem = first_absent(held); problem.empty()) {
      drop_second_copies(held);
    } else if (complete_shards(safetensors_in(folder)) == files_) {
      notes.warn(fmt::format("{} is stale: {}. Reading what the complete set of {} holds.",
                             path_.string(), problem, count_of(files.size(), "shard")));
    } else {
      fail_damaged("{}", problem);
    }
    add_tensors(std::move(held), checkpoint);
  }

 private:
  // Each file's names, in their order.
  using NamesByFile = std::map<std::string, std::vector<std::string_view>>;
  struct Place {
    std::string name;
    NamesByFile::iterator file;
  };

  void read_places() {
    const auto add = [&](std::string name, const Json& file) {
      require_at_most(std::ssize(places_) + 1, kMaxTensors, "tensors", path_.native());
      places_.push_back(
          {std::move(name), names_by_file_.try_emplace(file.get_ref<const std::string&>()).first});
    };
    reading_json(path_.native(), [&] {
      const char* key = "weight_map";
      const Json rest = parse_json_members(read_metadata_text(path_), path_.native(), key, add);
      return rest.at(key).get<Json::object_t>();
    });
    const auto by_name = [](const Place& a, const Place& b) { return a.name < b.name; };
    if (!std::is_sorted(places_.begin(), places_.end(), by_name))
      std::stable_sort(places_.begin(), places_.end(), by_name);
    // Of two equal names the last counts, as in Python.
    const auto is_twin = [](const Place& a, const Place& b) { return a.name == b.name; };
    places_.erase(places_.begin(), std::unique(places_.rbegin(), places_.rend(), is_twin).base());
  }

  // Empty if every tensor is where the index places it.
  std::string first_absent(const std::vector<std::vector<Tensor>>& held) const {
    for (size_t i = 0; i < held.size(); ++i) {
      const std::vector<std::string_view>& names = names_by_file_.at(files_[i]);
      auto next = names.begin();
      // Both are in the order of names.
      for (const Tensor& tensor : held[i]) {
        if (next != names.end() && *next == tensor.name) ++next;
      }
      if (next == names.end()) continue;
      return fmt::format("{} lacks {}, which the index places there",
                         (path_.parent_path() / files_[i]).string(), *next);
    }
    return "";
  }

  // A second copy yields to the one that the index names. A tensor it does not know is kept.
  void drop_second_copies(std::vector<std::vector<Tensor>>& held) const {
    for (size_t i = 0; i < held.size(); ++i) {
      if (held[i].size() == names_by_file_.at(files_[i]).size()) continue;
      std::erase_if(held[i], [&](const Tensor& tensor) {
        const auto place = std::partition_point(
            places_.begin(), places_.end(), [&](const Place& at) { return at.name < tensor.name; });
        return place != places_.end() && place->name == tensor.name &&
               place->file->first != files_[i];
      });
    }
  }

  Path path_;
  std::vector<Place> places_;  // In the order of names.
  NamesByFile names_by_file_;
  Strings files_;
};

void add_folder(const Path& folder, Checkpoint& checkpoint, Notes& notes) {
  const Path index = folder / kSafetensorsIndex;
  if (is_present(folder / kSafetensorsFile)) {
    if (is_present(index)) {
      notes.say(fmt::format("reading {}, as transformers does, and not {}, which may be stale.",
                            kSafetensorsFile, index.string()));
    }
    return add_file(folder / kSafetensorsFile, checkpoint);
  }
  if (is_present(index)) return ShardIndex(index).add_to(checkpoint, notes);
  const Strings names = safetensors_in(folder);
  if (names.size() == 1 && !is_shard(names[0])) return add_file(folder / names[0], checkpoint);
  const Strings shards = complete_shards(names);
  if (shards.empty()) {
    fail("{} has {} but no {}. Download the index and all that it lists, or name one file.",
         folder.string(), list_some(names), kSafetensorsIndex);
  }
  notes.say(fmt::format("{} has no {}. Reading the complete set of {} in it.", folder.string(),
                        kSafetensorsIndex, count_of(shards.size(), "shard")));
  add_shards(folder, shards, checkpoint);
}

}  // namespace

bool has_safetensors(const Path& folder) {
  return is_present(folder / kSafetensorsIndex) || !safetensors_in(folder).empty();
}

Checkpoint open_safetensors(const Path& path, Notes& notes, const TensorFilter& wanted) {
  Checkpoint checkpoint;
  checkpoint.path = path;
  if (is_folder(path)) {
    add_folder(path, checkpoint, notes);
  } else if (path.string().ends_with(".index.json")) {
    ShardIndex(path).add_to(checkpoint, notes);
  } else {
    add_file(path, checkpoint);
  }
  checkpoint.encoding = count_of(checkpoint.files.size(), "file");
  std::erase_if(checkpoint.tensors, [&](const Tensor& tensor) {
    if (wanted(tensor.name)) return false;
    checkpoint.filtered_out.push_back(tensor.name);
    return true;
  });
  return checkpoint;
}

}  // namespace tensorferry

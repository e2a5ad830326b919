#include "formats/safetensors_reader.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <set>

#include "base/json.h"
#include "base/threads.h"
#include "formats/safetensors_header.h"

namespace tensorferry {
namespace {

constexpr int64_t kLengthBytes = 8;
constexpr int kMostReaders = 8;

std::string read_header(const File& file, const Path& path) {
  const int64_t size = file.size();
  std::string start(std::min<int64_t>(size, 64), '\0');
  file.read(0, start.data(), std::ssize(start));
  refuse_lfs_pointer(start, path);
  if (size < kLengthBytes) fail_damaged("{} is truncated: it has {} bytes", path.string(), size);
  uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (length > kMostHeaderBytes) {
    if (start.compare(kLengthBytes, 2, "{\"") == 0) {
      require_at_most(INT64_MAX, kMostHeaderBytes, "bytes of header", path.native());
    }
    fail(
        "{} is not a safetensors file. Give a .safetensors file, a Hugging Face model folder or "
        "an Orbax directory.",
        path.string());
  }
  std::string header(std::min<uint64_t>(length, size), '\0');
  file.read(kLengthBytes, header.data(), std::ssize(header));
  return header;
}

size_t count_entries(std::string_view header) {
  size_t count = 0;
  for (size_t at = 0; (at = header.find("\"dtype\"", at)) != std::string_view::npos; ++at) ++count;
  return count;
}

// The parser would keep the last of two equal names without a word.
void refuse_repeated_names(const std::string& header, const Path& path) {
  std::set<std::string> names;
  const auto visit = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (event != Json::parse_event_t::key) return true;
    if (depth == 1 && !names.insert(value.get<std::string>()).second) {
      fail("{} lists {} twice. Save the file again.", path.string(), value.get<std::string>());
    }
    return false;
  };
  const Json nothing = Json::parse(header, visit, /*allow_exceptions=*/false);
}

void require_exact_cover(std::vector<Shape> ranges, int64_t data_bytes, const Path& path) {
  std::sort(ranges.begin(), ranges.end());
  int64_t end = 0;
  for (const Shape& range : ranges) {
    if (range[0] != end) fail_damaged("the tensors of {} overlap or leave a gap", path.string());
    end = range[1];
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
  const std::string text = read_header(file, path);
  const Json header = parse_json_object(text, "the header of " + path.string());
  require_at_most(std::ssize(header), kMostTensors, "tensors", path.native());
  // Parsing again is slow, so only a header with more entries than names is.
  if (count_entries(text) + header.count("__metadata__") != header.size()) {
    refuse_repeated_names(text, path);
  }
  const int64_t data_start = kLengthBytes + std::ssize(text);
  const Extent data{blob, data_start, file.size() - data_start};
  const std::vector<uint32_t> digests = read_digests(text, header);

  std::vector<Tensor> tensors;
  std::vector<Shape> ranges;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    const std::string owner = fmt::format("{} in {}", item.key(), path.string());
    const Json& entry = item.value();
    const auto type = reading_json(owner, [&] { return entry.at("dtype").get<std::string>(); });
    const std::optional<DType> dtype = dtype_from_safetensors(type);
    if (!dtype) fail("{} has the unsupported type {}. Use an unquantised copy.", owner, type);
    const TensorInfo info{item.key(), *dtype, json_shape(member(entry, "shape"), owner)};
    const Shape range = json_shape(member(entry, "data_offsets"), owner);
    const int64_t bytes = checked_bytes(info.shape, size_of(info.dtype), owner);
    if (range.size() != 2 || range[1] - range[0] != bytes) {
      fail_damaged("{} has shape {}, which does not fit its byte range {}", owner,
                   format_shape(info.shape), format_shape(range));
    }
    Extent extent = data.part(std::min(range[0], data.length), bytes);
    if (!digests.empty()) extent.digest = digests[tensors.size()];
    tensors.push_back(plain_tensor(info, std::move(extent)));
    ranges.push_back(range);
  }
  require_exact_cover(std::move(ranges), data.length, path);
  return tensors;
}

void add_file(const Path& file, Checkpoint& checkpoint) {
  checkpoint.files.push_back(file);
  for (Tensor& tensor : read_tensors(file)) checkpoint.tensors.push_back(std::move(tensor));
}

std::vector<Tensor> read_listed(const Path& file, const std::vector<std::string_view>& names,
                                const Json& weight_map) {
  std::vector<Tensor> tensors;
  auto next = names.begin();
  // Both are in the order of names.
  for (Tensor& tensor : read_tensors(file)) {
    const bool is_listed = next != names.end() && *next == tensor.name;
    if (is_listed) ++next;
    // A second copy yields to the one that the index names. A tensor it does not know is kept.
    if (is_listed || !weight_map.contains(tensor.name)) tensors.push_back(std::move(tensor));
  }
  if (next != names.end()) {
    fail_damaged("{} lacks {}, which the index places there", file.string(), *next);
  }
  return tensors;
}

void add_indexed_files(const Path& index_path, Checkpoint& checkpoint) {
  const Json index = parse_json_object(read_file(index_path), index_path.string());
  // Views into `index`, in the order of names.
  std::map<std::string_view, std::vector<std::string_view>> names_by_file;
  reading_json(index_path.string(), [&] {
    for (const auto& [name, file] : index.at("weight_map").get_ref<const Json::object_t&>()) {
      names_by_file[file.get_ref<const std::string&>()].push_back(name);
    }
  });
  require_at_most(std::ssize(index["weight_map"]), kMostTensors, "tensors", index_path.native());
  std::vector<const std::vector<std::string_view>*> listed;
  for (const auto& [file_name, names] : names_by_file) {
    const Path file = path_inside(index_path.parent_path(), file_name);
    if (!is_file(file)) fail_damaged("{} is missing, and the index lists it", file.string());
    checkpoint.files.push_back(file);
    listed.push_back(&names);
  }
  std::vector<std::vector<Tensor>> held(listed.size());
  std::atomic<int64_t> count = 0;
  const int readers =
      is_remote(index_path) ? kParallelRequests : std::min(available_cores(), kMostReaders);
  parallel_for(readers, std::ssize(held), [&](int64_t i, int) {
    held[i] = read_listed(checkpoint.files[i], *listed[i], index["weight_map"]);
    require_at_most(count += std::ssize(held[i]), kMostTensors, "tensors", index_path.native());
  });
  for (std::vector<Tensor>& tensors : held) {
    std::move(tensors.begin(), tensors.end(), std::back_inserter(checkpoint.tensors));
    tensors = std::vector<Tensor>();
  }
}

Strings safetensors_in(const Path& folder) {
  Strings names = list_folder(folder);
  std::erase_if(names, [](const std::string& name) {
    return !name.ends_with(".safetensors") || name.starts_with('.');
  });
  return names;
}

// As in model-00001-of-00004.safetensors.
bool is_one_of_several(const std::string& name) {
  const size_t at = name.rfind("-of-0");
  return at != std::string::npos && std::atoll(name.c_str() + at + 4) > 1;
}

Path choose_weights(const Path& folder) {
  if (is_present(folder / kSafetensorsFile)) return folder / kSafetensorsFile;
  if (is_present(folder / kSafetensorsIndex)) return folder / kSafetensorsIndex;
  const Strings names = safetensors_in(folder);
  if (names.size() == 1 && !is_one_of_several(names[0])) return folder / names[0];
  fail("{} has {} but no {}. Download the index too, or name one file.", folder.string(),
       list_some(names), kSafetensorsIndex);
}

}  // namespace

bool has_safetensors(const Path& folder) {
  return is_present(folder / kSafetensorsIndex) || !safetensors_in(folder).empty();
}

Checkpoint open_safetensors(const Path& path, const TensorFilter& wanted) {
  Checkpoint checkpoint;
  checkpoint.path = path;
  const Path weights = is_folder(path) ? choose_weights(path) : path;
  if (weights.string().ends_with(".index.json")) {
    add_indexed_files(weights, checkpoint);
  } else {
    add_file(weights, checkpoint);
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

#include "formats/safetensors_writer.h"

#include <algorithm>
#include <numeric>

#include "base/json.h"
#include "formats/safetensors_reader.h"
#include "storage/output_files.h"

namespace tensorferry {
namespace {

using Members = std::vector<size_t>;

class SafetensorsWriter : public TensorWriter {
 public:
  explicit SafetensorsWriter(const std::vector<OutputTensor>& tensors)
      : tensors_(tensors), places_(tensors.size()) {}

  void add_file(const Path& path, Members members) {
    // Wide types first keeps every tensor aligned.
    std::stable_sort(members.begin(), members.end(), [&](size_t a, size_t b) {
      return size_of(tensors_[a].dtype) > size_of(tensors_[b].dtype);
    });
    Json header = {{"__metadata__", {{"format", "pt"}}}};
    int64_t end = 0;
    for (const size_t index : members) {
      const OutputTensor& tensor = tensors_[index];
      header[tensor.name] = {{"dtype", safetensors_name_of(tensor.dtype)},
                             {"shape", tensor.shape},
                             {"data_offsets", {end, end + tensor.bytes()}}};
      places_[index].offset = end;
      end += tensor.bytes();
    }
    std::string text = header.dump();
    text.append(-text.size() % 8, ' ');
    const int64_t length = std::ssize(text);
    const int64_t data_start = int64_t{sizeof length} + length;

    const File& file = files_.create(path);
    file.allocate(data_start + end);
    file.write(0, &length, sizeof length);
    file.write(sizeof length, text.data(), length);
    for (const size_t index : members) places_[index] = {&file, data_start + places_[index].offset};
  }

  void write(size_t tensor, const Box& box, const std::byte* data, Buffer& /*spare*/) override {
    const Shape& shape = tensors_[tensor].shape;
    const int64_t element_size = size_of(tensors_[tensor].dtype);
    const Place& place = places_[tensor];
    const int64_t offset =
        place.offset + offset_in(Box::whole(shape), c_strides(shape), box.start) * element_size;
    place.file->write(offset, data, box.count() * element_size);
    files_.written(*place.file, offset, box.count() * element_size);
  }

  void finish() override { files_.flush(); }

 private:
  struct Place {
    const File* file = nullptr;
    int64_t offset = 0;
  };

  std::vector<OutputTensor> tensors_;
  std::vector<Place> places_;
  OutputFiles files_;
};

std::vector<Members> cut_into_shards(const std::vector<OutputTensor>& tensors,
                                     int64_t shard_bytes) {
  std::vector<Members> shards(1);
  int64_t filled = 0;
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (filled > 0 && filled + tensors[index].bytes() > shard_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().push_back(index);
    filled += tensors[index].bytes();
  }
  return shards;
}

}  // namespace

std::unique_ptr<TensorWriter> write_safetensors_file(const Path& file,
                                                     const std::vector<OutputTensor>& tensors) {
  Members all(tensors.size());
  std::iota(all.begin(), all.end(), 0);
  auto writer = std::make_unique<SafetensorsWriter>(tensors);
  writer->add_file(file, all);
  return writer;
}

std::unique_ptr<TensorWriter> write_safetensors_folder(const Path& folder,
                                                       const std::vector<OutputTensor>& tensors,
                                                       int64_t shard_bytes) {
  const std::vector<Members> shards = cut_into_shards(tensors, shard_bytes);
  if (shards.size() == 1) return write_safetensors_file(folder / kSafetensorsFile, tensors);

  auto writer = std::make_unique<SafetensorsWriter>(tensors);
  Json weight_map;
  int64_t total_bytes = 0;
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    const std::string name =
        fmt::format("model-{:05}-of-{:05}.safetensors", shard + 1, shards.size());
    writer->add_file(folder / name, shards[shard]);
    for (const size_t index : shards[shard]) {
      weight_map[tensors[index].name] = name;
      total_bytes += tensors[index].bytes();
    }
  }
  write_file(folder / kSafetensorsIndex, format_json({{"metadata", {{"total_size", total_bytes}}},
                                                      {"weight_map", weight_map}}));
  return writer;
}

}  // namespace tensorferry

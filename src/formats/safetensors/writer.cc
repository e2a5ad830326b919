#include "formats/safetensors/writer.h"

#include <algorithm>
#include <numeric>

#include "base/json.h"
#include "formats/safetensors/header.h"
#include "formats/safetensors/reader.h"
#include "kernels/crc32c.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

using Members = std::vector<size_t>;

class SafetensorsWriter : public TensorWriter {
 public:
  SafetensorsWriter(StagedOutput& staged, const std::vector<OutputTensor>& tensors)
      : staged_(staged), tensors_(tensors), places_(tensors.size()) {}

  void add_file(const std::string& name, Members members) {
    // Wide types first keeps every tensor aligned.
    std::stable_sort(members.begin(), members.end(), [&](size_t a, size_t b) {
      return size_of(tensors_[a].dtype) > size_of(tensors_[b].dtype);
    });
    std::vector<const TensorInfo*> held;
    for (const size_t index : members) held.push_back(&tensors_[index]);
    SafetensorsHeader header(held);
    for (size_t i = 0; i < members.size(); ++i)
      places_[members[i]] = {files_.size(), header.offset_of(i)};
    staged_.declare(name, header.offset_of(members.size()));
    files_.push_back({name, std::move(members), std::move(header)});
  }

  void write(const Tile& tile, const std::byte* data, Buffer& /*spare*/) override {
    const OutputTensor& tensor = tensors_[tile.output];
    const Place& place = places_[tile.output];
    staged_.write(tile.number, files_[place.file].name, place.offset + tensor.first_byte(tile.box),
                  {Span(data, tile.box.count() * size_of(tensor.dtype))});
  }

  bool lends_space() const override { return staged_.lends_space(); }

  LentSpace lend(const Tile& tile) override {
    const Place& place = places_[tile.output];
    return staged_.lend(tile.number, files_[place.file].name,
                        place.offset + tensors_[tile.output].first_byte(tile.box));
  }

  void finish() override {
    const std::vector<uint32_t> all = digests();
    for (const Shard& file : files_) {
      std::vector<uint32_t> own;
      for (const size_t index : file.members) own.push_back(all[index]);
      staged_.write_head(file.name, file.header.format(own));
    }
    if (files_.size() > 1) write_index();
  }

 private:
  struct Shard {
    std::string name;
    Members members;
    SafetensorsHeader header;
  };
  struct Place {
    size_t file = 0;
    int64_t offset = 0;
  };

  std::vector<uint32_t> digests() const {
    std::vector<uint32_t> all;
    size_t number = 0;
    for (const OutputTensor& tensor : tensors_) {
      uint32_t crc = 0;
      for (int64_t left = Grid(tensor.shape, tensor.tile).size(); left > 0; --left) {
        const Piece& piece = staged_.piece(number++).value();
        crc = crc32c_shift(crc, piece.size()) ^ piece.crc;
      }
      all.push_back(crc);
    }
    return all;
  }

  void write_index() const {
    Json weight_map;
    int64_t total_bytes = 0;
    for (size_t index = 0; index < tensors_.size(); ++index) {
      weight_map[tensors_[index].name] = files_[places_[index].file].name;
      total_bytes += tensors_[index].bytes();
    }
    write_file(
        staged_.path() / kSafetensorsIndex,
        format_json({{"metadata", {{"total_size", total_bytes}}}, {"weight_map", weight_map}}));
  }

  StagedOutput& staged_;
  const std::vector<OutputTensor>& tensors_;
  std::vector<Place> places_;
  std::vector<Shard> files_;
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

std::unique_ptr<TensorWriter> write_safetensors_file(StagedOutput& staged,
                                                     const std::vector<OutputTensor>& tensors,
                                                     const std::string& file) {
  Members all(tensors.size());
  std::iota(all.begin(), all.end(), 0);
  auto writer = std::make_unique<SafetensorsWriter>(staged, tensors);
  writer->add_file(file, all);
  return writer;
}

std::unique_ptr<TensorWriter> write_safetensors_folder(StagedOutput& staged,
                                                       const std::vector<OutputTensor>& tensors,
                                                       int64_t shard_bytes) {
  const std::vector<Members> shards = cut_into_shards(tensors, shard_bytes);
  if (shards.size() == 1) return write_safetensors_file(staged, tensors, kSafetensorsFile);
  auto writer = std::make_unique<SafetensorsWriter>(staged, tensors);
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    writer->add_file(fmt::format("model-{:05}-of-{:05}.safetensors", shard + 1, shards.size()),
                     shards[shard]);
  }
  return writer;
}

}  // namespace tensorferry

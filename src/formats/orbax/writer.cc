#include "formats/orbax/writer.h"

#include <map>

#include "formats/orbax/metadata_writer.h"
#include "formats/orbax/ocdbt_writer.h"
#include "formats/orbax/zarr_encoder.h"
#include "formats/orbax/zarr_metadata.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

// Each tile is one piece of the output, and the value of one key.
class OrbaxWriter : public TensorWriter {
 public:
  OrbaxWriter(StagedOutput& staged, Path step, const std::vector<OutputTensor>& tensors,
              OrbaxOptions options)
      : staged_(staged), step_(std::move(step)), tensors_(tensors), options_(std::move(options)) {}

  void write(const Tile& tile, const std::byte* data, Buffer& spare) override {
    const OutputTensor& tensor = tensors_[tile.output];
    const ZarrEncoder encoder(tensor.tile, options_.chunks[tile.output], size_of(tensor.dtype),
                              options_.compress);
    staged_.append(tile.number, step_ / options_.item / "d/data",
                   encoder.encode(View::packed(data, tile.box), spare));
  }

  void finish() override {
    std::map<std::string, size_t> in_key_order;
    std::vector<std::vector<OcdbtWriter::Range>> ranges(tensors_.size());
    size_t piece = 0;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      in_key_order[tensors_[i].name + "/"] = i;
      ranges[i].resize(Grid(tensors_[i].shape, tensors_[i].tile).size());
      for (OcdbtWriter::Range& range : ranges[i]) range = locate(staged_.piece(piece++).value());
    }
    const Path step = staged_.path() / step_;
    OcdbtWriter index(step / options_.item, data_files_);
    for (const auto& [prefix, i] : in_key_order) {
      const Grid tiles(tensors_[i].shape, tensors_[i].tile);
      std::map<std::string, OcdbtWriter::Range> values;
      for (int64_t tile = 0; tile < tiles.size(); ++tile) {
        values[ZarrMetadata().key(tiles.position(tile))] = ranges[i][tile];
      }
      for (const auto& [key, range] : values) index.add(prefix + key, range);
      index.add_inline(
          prefix + zarr_metadata_key(true),
          format_zarr_metadata(tensors_[i], tiles.cell(), options_.chunks[i], options_.compress));
    }
    index.finish();
    write_orbax_metadata(step, tensors_, options_);
  }

 private:
  OcdbtWriter::Range locate(const Piece& piece) {
    const auto [file, is_new] = file_numbers_.try_emplace(piece.file, data_files_.size());
    if (is_new) data_files_.push_back(Path(piece.file).lexically_relative(step_ / options_.item));
    return {file->second, piece.offset, piece.size()};
  }

  StagedOutput& staged_;
  Path step_;
  const std::vector<OutputTensor>& tensors_;
  OrbaxOptions options_;
  Strings data_files_;
  std::map<std::string, size_t> file_numbers_;
};

}  // namespace

std::unique_ptr<TensorWriter> write_orbax_step(StagedOutput& staged, const Path& step,
                                               const std::vector<OutputTensor>& tensors,
                                               const OrbaxOptions& options) {
  return std::make_unique<OrbaxWriter>(staged, step, tensors, options);
}

}  // namespace tensorferry

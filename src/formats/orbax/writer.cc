#include "formats/orbax/writer.h"

#include <algorithm>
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
    const auto next =
        std::ranges::upper_bound(options_.items, tile.output, {}, &OrbaxItem::first_tensor);
    staged_.append(tile.number, step_ / std::prev(next)->name / "d/data",
                   encoder.encode(View::packed(data, tile.box), spare));
  }

  void finish() override {
    const std::vector<OrbaxItem>& items = options_.items;
    size_t piece = 0;
    for (size_t i = 0; i < items.size(); ++i)
      finish_item(items[i], i + 1 < items.size() ? items[i + 1].first_tensor : tensors_.size(),
                  piece);
    const Path step = staged_.path() / step_;
    for (const auto& [name, path] : options_.kept_files) write_file(step / name, read_file(path));
    write_step_metadata(step, options_);
  }

 private:
  void finish_item(const OrbaxItem& item, size_t end, size_t& next_piece) {
    const Path tree = step_ / item.name;
    Strings data_files;
    std::map<std::string, size_t> file_numbers;
    std::map<std::string, size_t> in_key_order;
    std::vector<std::vector<OcdbtWriter::Range>> ranges(end);
    for (size_t i = item.first_tensor; i < end; ++i) {
      in_key_order[tensors_[i].name + "/"] = i;
      ranges[i].resize(Grid(tensors_[i].shape, tensors_[i].tile).size());
      for (OcdbtWriter::Range& range : ranges[i]) {
        const Piece& piece = staged_.piece(next_piece++).value();
        const auto [file, is_new] = file_numbers.try_emplace(piece.file, data_files.size());
        if (is_new) data_files.push_back(Path(piece.file).lexically_relative(tree));
        range = {file->second, piece.offset, piece.size()};
      }
    }
    OcdbtWriter index(staged_.path() / tree, data_files);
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
    write_tree_metadata(staged_.path() / tree,
                        std::span(tensors_).first(end).subspan(item.first_tensor), item.structure,
                        options_);
  }

  StagedOutput& staged_;
  Path step_;
  const std::vector<OutputTensor>& tensors_;
  OrbaxOptions options_;
};

}  // namespace

std::unique_ptr<TensorWriter> write_orbax_step(StagedOutput& staged, const Path& step,
                                               const std::vector<OutputTensor>& tensors,
                                               const OrbaxOptions& options) {
  return std::make_unique<OrbaxWriter>(staged, step, tensors, options);
}

}  // namespace tensorferry

#include "convert/chunk_shapes.h"

#include <algorithm>
#include <numeric>

#include "base/limits.h"
#include "convert/loading_mesh.h"
#include "mesh/fit.h"
#include "model/blocks/fp8_scales.h"

namespace tensorferry {
namespace {

// What a cut must leave. Every reader pays for each chunk, in time and in memory.
struct CutLimits {
  int64_t chunks_in_all = 0;
  int64_t least_bytes = 0;
  int64_t least_run_bytes = 0;  // Shorter runs of a tile are slow to copy.
};

constexpr CutLimits kUsualLimits{int64_t{1} << 21, 128 * kKiB, 128};
// Half of what can be read, since every tensor has a chunk for each tile whatever its share.
constexpr CutLimits kNamedLimits{kMaxChunksInAll / 2};
constexpr int64_t kUsualFsdp = 64;
constexpr int64_t kUsualTensor = 4;

// One more read costs a device about as much as these bytes.
constexpr double kBytesWorthARead = 4 * kKiB;
constexpr double kIndexEntryBytes = 16;
// Of the bytes that a device reads to those that it keeps.
constexpr double kGoodReadRatio = 1.1;
constexpr double kExcessWorthAWarning = 64 * kMiB;
constexpr int64_t kLargestTileBytes = 4 * kTileBytes;

double as_real(int64_t number) { return static_cast<double>(number); }

// One tensor, as a mesh loads it.
class TensorLoad {
 public:
  TensorLoad(const OutputTensor& tensor, const Shape& shards)
      : tensor_(tensor), shard_(Grid(tensor.shape, shards).counts()) {}

  double kept_bytes() const { return as_real(bytes_of(shard_)); }

  // By one device, on average. It also reads the index of each tile that it touches.
  double read_bytes(const Shape& chunk) const {
    const int64_t entries = chunk == tensor_.tile ? 0 : Grid(tensor_.tile, chunk).size();
    return touched(chunk) * as_real(bytes_of(chunk)) +
           touched(tensor_.tile) * as_real(entries) * kIndexEntryBytes;
  }

  // The cheapest to load among the shapes that divide `whole`.
  Shape cut(const Shape& whole, const CutLimits& limits, int64_t most_chunks) const {
    std::vector<Shape> extents;
    Shape counts;
    for (size_t axis = 0; axis < whole.size(); ++axis) {
      const bool is_split = shard_[axis] < tensor_.shape[axis];
      extents.push_back(is_split ? divisors_of(whole[axis]) : Shape{whole[axis]});
      counts.push_back(std::ssize(extents.back()));
    }
    Shape best = whole;
    Shape chunk = whole;
    Shape choice(whole.size(), 0);
    do {
      for (size_t axis = 0; axis < chunk.size(); ++axis) chunk[axis] = extents[axis][choice[axis]];
      if (is_within(limits, most_chunks, chunk) && cost(chunk) < cost(best)) best = chunk;
    } while (advance(choice, Box::whole(counts)));
    return best;
  }

 private:
  int64_t bytes_of(const Shape& shape) const {
    return element_count(shape) * size_of(tensor_.dtype);
  }

  bool is_within(const CutLimits& limits, int64_t most_chunks, const Shape& chunk) const {
    return bytes_of(chunk) >= limits.least_bytes &&
           run_length(chunk, tensor_.tile) * size_of(tensor_.dtype) >= limits.least_run_bytes &&
           Grid(tensor_.shape, chunk).size() <= most_chunks;
  }

  // How many cells of this shape a shard touches, on average.
  double touched(const Shape& cell) const {
    double cells = 1;
    for (size_t axis = 0; axis < cell.size(); ++axis) {
      const int64_t shard = shard_[axis];
      cells *= shard == tensor_.shape[axis]
                   ? as_real(ceil_div(shard, cell[axis]))
                   : 1 + as_real(shard - std::gcd(shard, cell[axis])) / as_real(cell[axis]);
    }
    return cells;
  }

  double cost(const Shape& chunk) const {
    return read_bytes(chunk) + touched(chunk) * kBytesWorthARead;
  }

  const OutputTensor& tensor_;
  Shape shard_;
};

// The chunks of a plan's outputs, and what one device reads and keeps of them.
struct Cut {
  std::vector<Shape> chunks;
  double read_bytes = 0;
  double kept_bytes = 0;

  double ratio() const { return read_bytes / kept_bytes; }
};

std::vector<Shape> tiles_in_source_order(Plan& plan, int64_t tile_bytes) {
  choose_tiles(plan, Tiling::kSourceOrder, tile_bytes);
  std::vector<Shape> tiles;
  tiles.reserve(plan.outputs.size());
  for (const OutputTensor& output : plan.outputs) tiles.push_back(output.tile);
  return tiles;
}

Cut cut_further(std::vector<Shape> chunks, const Plan& plan,
                const std::map<std::string, Shape>& shards, const CutLimits& limits) {
  const double chunks_per_byte = as_real(limits.chunks_in_all) / as_real(plan.output_bytes());
  Cut cut{std::move(chunks)};
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const OutputTensor& tensor = plan.outputs[i];
    const auto share = static_cast<int64_t>(chunks_per_byte * as_real(tensor.bytes()));
    const TensorLoad load(tensor, shards.at(tensor.name));
    cut.chunks[i] = load.cut(cut.chunks[i], limits, std::min(share, kMaxChunks));
    cut.read_bytes += load.read_bytes(cut.chunks[i]);
    cut.kept_bytes += load.kept_bytes();
  }
  return cut;
}

}  // namespace

std::vector<Shape> cut_for_usual_meshes(Plan& plan, const Model& model) {
  const std::vector<Weight> weights = weights_with_fp8_scales(model);
  std::vector<Shape> chunks = tiles_in_source_order(plan, kTileBytes);
  for (const int64_t tensor : {int64_t{1}, kUsualTensor}) {
    const Settings settings = Settings().with({{"ici_tensor_parallelism", format_setting(tensor)}});
    const Mesh mesh(settings, Settings(), kUsualFsdp * tensor);
    chunks = cut_further(std::move(chunks), plan, shards_on(mesh, weights), kUsualLimits).chunks;
  }
  return chunks;
}

std::vector<Shape> cut_for_mesh(Plan& plan, const Model& model, const Mesh& mesh, Notes& notes) {
  const std::map<std::string, Shape> shards = shards_on(mesh, weights_with_fp8_scales(model));
  const auto cut_tiles_of = [&](int64_t bytes) {
    return cut_further(tiles_in_source_order(plan, bytes), plan, shards, kNamedLimits);
  };
  // A tile that very many devices share gives each a crumb, so tiles grow while that helps.
  int64_t tile_bytes = kTileBytes;
  Cut cut = cut_tiles_of(tile_bytes);
  for (int64_t bytes = 2 * kTileBytes; bytes <= kLargestTileBytes; bytes *= 2) {
    if (cut.ratio() <= kGoodReadRatio) break;
    if (Cut larger = cut_tiles_of(bytes); larger.ratio() < cut.ratio()) {
      cut = std::move(larger);
      tile_bytes = bytes;
    }
  }
  choose_tiles(plan, Tiling::kSourceOrder, tile_bytes);
  if (cut.ratio() > kGoodReadRatio && cut.read_bytes - cut.kept_bytes > kExcessWorthAWarning) {
    notes.warn(fmt::format(
        "each device will read {:.2f} times its share: the mesh is finer than chunks can be.",
        cut.ratio()));
  }
  return std::move(cut.chunks);
}

}  // namespace tensorferry

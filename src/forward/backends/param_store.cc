#include "forward/backends/param_store.h"

#include <algorithm>
#include <bit>

#include "formats/chunk_batches.h"

namespace tensorferry {
namespace {

constexpr int64_t kTileElements = 2 * kMiB;
// Narrower tiles make a poor matrix product.
constexpr int64_t kMinOutputs = 128;
// The product takes far longer than even such short reads.
constexpr int64_t kShortestRun = 256;
constexpr int64_t kSlabBytes = 8 * kMiB;

bool is_packed(const View& view) {
  const Shape strides = c_strides(view.box.size);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (view.box.size[axis] > 1 && view.strides[axis] != strides[axis]) return false;
  }
  return true;
}

int64_t most_tile_elements(int64_t inputs) {
  return std::max(kTileElements, 2 * inputs * kMinOutputs);
}

// The nearest tile that takes no sliver of a chunk, if there is one.
Shape fit_to_chunks(Shape tile, const Param& param, const ChunkTable& table) {
  if (param.inputs.empty()) return tile;
  const int64_t cell = table.from_stored(table.grid.cell())[param.output_axis];
  const int64_t wanted = tile[param.output_axis];
  const int64_t most =
      most_tile_elements(element_count(param.inputs)) / (element_count(tile) / wanted);
  for (int64_t gap = 0; gap <= wanted / 2; ++gap) {
    for (const int64_t extent : {wanted + gap, wanted - gap}) {
      if (extent > most || (extent % cell != 0 && cell % extent != 0)) continue;
      tile[param.output_axis] = extent;
      return tile;
    }
  }
  return tile;
}

}  // namespace

ParamStore::ParamStore(int threads, int64_t staging, bool rereads)
    : pool_(threads), workspaces_(threads), staging_left_(staging), rereads_(rereads) {}

int64_t ParamStore::workspace_bytes(int64_t inputs, int64_t outputs) {
  const int64_t elements = std::min(inputs * outputs, most_tile_elements(inputs));
  return 3 * elements * int64_t{sizeof(float)};
}

Shape ParamStore::tile_shape(const Param& param) const {
  Shape tile = param.tensor->shape;
  for (const size_t axis : param.stacking_axes) tile[axis] = param.box.size[axis];
  if (param.inputs.empty()) return tile;
  int64_t& extent = tile[param.output_axis];
  if (param.has_matrix_per_head) {
    extent = 1;
    return tile;
  }
  const int64_t unit = element_count(tile) / extent;
  const int64_t outputs_per_unit = unit / element_count(param.inputs);
  const int64_t smallest = ceil_div(kMinOutputs, outputs_per_unit);
  const int64_t largest = std::max(smallest, kTileElements / unit);
  if (is_one_of("vocab", param.logical)) {
    const int64_t share = std::max(smallest, std::min(largest, kVocabularyRange / threads()));
    extent = std::min(extent, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(share))));
  } else {
    const int64_t tiles = ceil_div(ceil_div(extent, largest), threads()) * threads();
    extent = std::min(extent, std::max(smallest, ceil_div(extent, tiles)));
  }
  return tile;
}

ParamStore::Entry& ParamStore::open(const Param& param) {
  if (const auto found = entries_.find(param.tensor); found != entries_.end()) return found->second;
  std::erase_if(entries_, [&](const auto& item) {
    const Entry& old = item.second;
    const bool finished = !rereads_ && old.only_layer >= 0 && old.only_layer != param.layer;
    if (finished) staging_left_ += old.memory;
    return finished;
  });
  Entry& entry = entries_[param.tensor];
  entry.only_layer = param.stacked ? -1 : param.layer;
  entry.demand.table = param.tensor->storage->chunks();
  const Shape tile = tile_shape(param);
  // Two sides are compared best with the same tiles, so chunks move them only to spare staging.
  if (cut(entry, param, tile) ||
      cut(entry, param, fit_to_chunks(tile, param, entry.demand.table))) {
    entry.feed = direct_feed(entry.demand);
  } else {
    cut(entry, param, tile);
    if (entry.demand.table.overlay || !keep(entry, *param.tensor)) make_room(entry);
  }
  return entry;
}

bool ParamStore::cut(Entry& entry, const Param& param, const Shape& tile) {
  entry.tiles = Grid(param.tensor->shape, tile);
  entry.demand.requests.clear();
  for (int64_t number = 0; number < entry.tiles.size(); ++number)
    entry.demand.requests.push_back(entry.demand.table.to_stored(entry.tiles.box(number)));
  return entry.demand.suits_direct(kShortestRun);
}

void ParamStore::make_room(Entry& entry) {
  const Demand& demand = entry.demand;
  if (demand.decoded_bytes() <= std::max(staging_left_, 64 * kKiB)) {
    entry.memory = demand.decoded_bytes();
    staging_left_ -= entry.memory;
    entry.feed = memory_feed(demand);
  } else {
    entry.feed = scratch_feed(demand, scratch_folder(), kSlabBytes);
  }
  entry.awaits_staging.assign(demand.table.grid.size(), true);
}

std::vector<ParamStore::Part> ParamStore::stage_parts(std::span<const Param> params) {
  std::vector<Part> parts;
  std::vector<std::pair<Entry*, ChunkBatch>> batches;
  for (const Param& param : params) {
    Entry& entry = open(param);
    const size_t axis = param.output_axis;
    const int64_t outputs_per_unit = element_count(param.outputs) / param.box.size[axis];
    std::vector<int64_t> chunks;
    for (const int64_t tile : entry.tiles.cells_touching(param.box)) {
      const Box box = intersect(entry.tiles.box(tile), param.box);
      parts.push_back({&param, &entry, tile, box,
                       (box.start[axis] - param.box.start[axis]) * outputs_per_unit,
                       box.size[axis] * outputs_per_unit});
      if (entry.awaits_staging.empty()) continue;
      for (const int64_t chunk :
           entry.demand.table.grid.cells_touching(entry.demand.requests[tile])) {
        if (entry.awaits_staging[chunk]) chunks.push_back(chunk);
        entry.awaits_staging[chunk] = false;
      }
    }
    for (ChunkBatch& batch : batches_of(entry.demand.table, std::move(chunks)))
      batches.emplace_back(&entry, std::move(batch));
  }
  pool_.parallel_for(std::ssize(batches), [&](int64_t item, int thread) {
    Entry& entry = *batches[item].first;
    read_batch(entry.demand.table, batches[item].second, [&](int64_t chunk) {
      if (entry.feed) {
        entry.feed->stage(chunk, workspaces_[thread], [](int64_t) {});
      } else {
        entry.kept->fill(entry.demand.table, chunk, workspaces_[thread]);
      }
    });
  });
  return parts;
}

bool ParamStore::keep(Entry& entry, const Tensor& tensor) {
  if (entry.kept) return true;
  if (!rereads_ || tensor.bytes() > staging_left_) return false;
  staging_left_ -= tensor.bytes();
  entry.kept.emplace(entry.tiles, size_of(tensor.dtype));
  // Read by tiles, a checked chunk would be read twice. But only a feed applies an overlay.
  const ChunkTable& table = entry.demand.table;
  if (!entry.feed || (table.encoding.is_read_whole() && !table.overlay)) {
    entry.feed.reset();
    entry.awaits_staging.assign(table.grid.size(), true);
  }
  return true;
}

void ParamStore::keep(std::span<const Param> params) {
  for (const Param& param : params) keep(open(param), *param.tensor);
}

const std::byte* ParamStore::read_packed(const Part& part, DType dtype, Workspace& workspace,
                                         Buffer& memory) {
  const DType stored = part.param->tensor->dtype;
  Entry& entry = *part.entry;
  const View tile = entry.kept ? entry.kept->read(part.tile, entry.feed.get(), workspace)
                               : entry.feed->read(part.tile, workspace);
  const View view = tile.part(part.box, size_of(stored));
  if (dtype == stored && is_packed(view)) return view.data;
  std::byte* packed = memory.reserve(part.box.count() * size_of(dtype));
  if (dtype == stored) {
    copy_into(view, packed, part.box, size_of(dtype));
  } else {
    cast_into(view, stored, packed, dtype);
  }
  return packed;
}

void ParamStore::for_each_tile(std::span<const Param> params,
                               const std::function<void(const Tile&)>& use) {
  const std::vector<Part> parts = stage_parts(params);
  pool_.parallel_for(std::ssize(parts), [&](int64_t item, int thread) {
    const Part& part = parts[item];
    const auto read = [&](DType dtype) {
      Workspace& workspace = workspaces_[thread];
      return read_packed(part, dtype, workspace, workspace.output);
    };
    use({part.first, part.count, static_cast<size_t>(part.param - params.data()),
         [&] { return reinterpret_cast<const float*>(read(DType::kFloat32)); },
         [&] { return read(part.param->tensor->dtype); }});
  });
}

std::vector<float> ParamStore::read_vector(const Param& param) {
  keep({&param, 1});
  std::vector<float> values(element_count(param.outputs));
  for_each_tile(
      param, [&](const Tile& tile) { std::copy_n(tile.load(), tile.count, &values[tile.first]); });
  return values;
}

}  // namespace tensorferry

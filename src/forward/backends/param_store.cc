#include "forward/backends/param_store.h"

#include <algorithm>
#include <bit>

namespace tensorferry {
namespace {

constexpr int64_t kTileElements = 2 * kMiB;
// Narrower tiles make a poor matrix product.
constexpr int64_t kMinOutputs = 128;
// The product takes far longer than even such short reads.
constexpr int64_t kShortestRun = 256;
constexpr int64_t kSlabBytes = 8 * kMiB;

}  // namespace

ParamStore::ParamStore(int threads, int64_t staging, bool rereads)
    : workspaces_(threads), staging_left_(staging), rereads_(rereads) {}

int64_t ParamStore::workspace_bytes(int64_t inputs, int64_t outputs) {
  const int64_t elements =
      std::min(inputs * outputs, std::max(kTileElements, 2 * inputs * kMinOutputs));
  return 3 * elements * int64_t{sizeof(float)};
}

Shape ParamStore::tile_shape(const Param& param) const {
  Shape tile = param.tensor->shape;
  for (const size_t axis : param.stacking_axes) tile[axis] = param.box.size[axis];
  if (param.inputs.empty()) return tile;
  int64_t& extent = tile[param.output_axis];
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
  entry.tiles = Grid(param.tensor->shape, tile_shape(param));
  entry.demand.table = param.tensor->storage->chunks();
  for (int64_t tile = 0; tile < entry.tiles.size(); ++tile) {
    entry.demand.requests.push_back(entry.demand.table.to_stored(entry.tiles.box(tile)));
  }
  if (entry.demand.suits_direct(kShortestRun)) {
    entry.feed = direct_feed(entry.demand);
  } else {
    make_room(entry);
  }
  return entry;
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

void ParamStore::for_each_tile(std::span<const Param> params,
                               const std::function<void(const Tile&)>& use) {
  struct Item {
    size_t param = 0;
    Entry* entry = nullptr;
    int64_t number = 0;
  };
  std::vector<Item> tiles;
  std::vector<Item> chunks;
  for (size_t index = 0; index < params.size(); ++index) {
    Entry& entry = open(params[index]);
    for (const int64_t tile : entry.tiles.cells_touching(params[index].box)) {
      tiles.push_back({index, &entry, tile});
      if (entry.awaits_staging.empty()) continue;
      for (const int64_t chunk :
           entry.demand.table.grid.cells_touching(entry.demand.requests[tile])) {
        if (entry.awaits_staging[chunk]) chunks.push_back({index, &entry, chunk});
        entry.awaits_staging[chunk] = false;
      }
    }
  }
  parallel_for(threads(), std::ssize(chunks), [&](int64_t item, int thread) {
    chunks[item].entry->feed->stage(chunks[item].number, workspaces_[thread], [](int64_t) {});
  });
  parallel_for(threads(), std::ssize(tiles), [&](int64_t item, int thread) {
    const Item& tile = tiles[item];
    const Param& param = params[tile.param];
    const size_t axis = param.output_axis;
    const int64_t outputs_per_unit = element_count(param.outputs) / param.box.size[axis];
    const DType dtype = param.tensor->dtype;
    const Box box = intersect(tile.entry->tiles.box(tile.number), param.box);
    const auto load = [&] {
      Workspace& workspace = workspaces_[thread];
      const View view = tile.entry->feed->read(tile.number, workspace).part(box, size_of(dtype));
      std::byte* floats = workspace.output.reserve(box.count() * int64_t{sizeof(float)});
      cast_into(view, dtype, floats, DType::kFloat32);
      return reinterpret_cast<const float*>(floats);
    };
    use({(box.start[axis] - param.box.start[axis]) * outputs_per_unit,
         box.size[axis] * outputs_per_unit, load, tile.param});
  });
}

std::vector<float> ParamStore::read_vector(const Param& param) {
  std::vector<float> values(element_count(param.outputs));
  for_each_tile(
      param, [&](const Tile& tile) { std::copy_n(tile.load(), tile.count, &values[tile.first]); });
  return values;
}

}  // namespace tensorferry

#include "validate/values/survey.h"

#include <algorithm>
#include <mutex>

#include "base/buffer.h"
#include "base/error.h"
#include "formats/chunk_batches.h"
#include "formats/chunk_reader.h"
#include "formats/overlay.h"
#include "kernels/crc32c.h"
#include "kernels/strided_copy.h"

namespace tensorferry {
namespace {

constexpr int64_t kSlabBytes = 256 * kKiB;
constexpr int64_t kShortestRun = 256;
// Two slabs, and a decoder's window and its input or else a batch of small chunks.
constexpr int64_t kThreadBytes = 4 * kMiB;

// A tensor, and how its indices map to units: one for each combination of the slot axes.
struct Source {
  const Tensor* tensor = nullptr;
  ChunkTable table;
  size_t first_unit = 0;
  Shape unit_strides;  // 0 for the axes that lie within a unit.
  Shape unit_extents;  // 1, except on the axis of flat experts.
};

size_t unit_at(const Shape& strides, const Shape& extents, const Shape& index) {
  int64_t unit = 0;
  for (size_t axis = 0; axis < index.size(); ++axis)
    unit += index[axis] / extents[axis] * strides[axis];
  return unit;
}

// Layers and experts. The halves of a fused kernel stay together.
Shape unit_grid(const Weight& weight, Side side) {
  const WeightLocation& location = weight.location(side);
  Shape counts(location.shape.size(), 1);
  for (size_t axis = 0; axis < counts.size(); ++axis) {
    const bool fuses = side == Side::kMaxText && weight.dims[axis].logical == kActivationsAxis;
    if (location.placement.axes[axis].empty() && !fuses) counts[axis] = location.shape[axis];
    if (side == Side::kMaxText && weight.dims[axis].experts > 0)
      counts[axis] = weight.dims[axis].experts;
  }
  return counts;
}

std::map<const Tensor*, Source> lay_out_units(const Subject& subject, std::vector<Unit>& units) {
  const WeightTree& tree = subject.tree();
  std::map<const Tensor*, Source> sources;
  const auto add = [&](const Tensor& tensor, const Shape& counts) {
    const auto [entry, is_new] =
        sources.try_emplace(&tensor, Source{&tensor, {}, units.size(), c_strides(counts)});
    if (!is_new) return entry->second;
    for (size_t axis = 0; axis < counts.size(); ++axis) {
      if (counts[axis] == 1) entry->second.unit_strides[axis] = 0;
      entry->second.unit_extents.push_back(counts[axis] > 1 ? tensor.shape[axis] / counts[axis]
                                                            : 1);
    }
    const bool is_matrix = tensor.shape.size() > 1 && !contains(tensor.name, "norm") &&
                           !contains(tensor.name, "bias") && !tensor.name.ends_with("_scale");
    units.resize(units.size() + element_count(counts), {&tensor, {}, -1, -1, is_matrix});
    return entry->second;
  };
  const std::vector<Weight> weights =
      subject.basis == Basis::kNone ? std::vector<Weight>{} : weights_of(subject.known.model);
  for (const Weight& whole : weights) {
    if (whole.is_copy) continue;
    for (const Weight& weight : split_experts({whole})) {
      const WeightLocation& location = weight.location(tree.side);
      const Tensor* tensor = tree.find(location.name);
      if (tensor == nullptr || tensor->shape != location.shape) continue;
      const Source source = add(*tensor, unit_grid(weight, tree.side));
      Unit& unit = units[source.first_unit + unit_at(source.unit_strides, source.unit_extents,
                                                     location.placement.origin)];
      unit.is_matrix &= weight.block.size() > 1;
      unit.is_filler = weight.donor_layer.has_value();
      unit.role = weight.role;
      unit.layer = weight.layer;
      unit.expert = weight.expert;
    }
  }
  for (const auto* part : {&tree.tensors, &tree.vision}) {
    for (const auto& [name, tensor] : *part) add(tensor, Shape(tensor.shape.size(), 1));
  }
  for (const auto& [name, tensor] : tree.hf_only) {
    Unit& unit = units[add(tensor, Shape(tensor.shape.size(), 1)).first_unit];
    unit.is_copy = hf_only_kind(name) == HfOnly::kMtpCopy;
  }
  return sources;
}

// Strides for a box that put the elements of each unit together, in their order.
Shape strides_by_unit(const Shape& size, const Shape& unit_strides) {
  Shape strides(size.size());
  int64_t stride = 1;
  for (const bool tells_units_apart : {false, true}) {
    for (size_t axis = size.size(); axis-- > 0;) {
      if ((unit_strides[axis] != 0) != tells_units_apart) continue;
      strides[axis] = stride;
      stride *= size[axis];
    }
  }
  return strides;
}

// Adds a decoded slab, run by run. `inside` is the part of it that is not padding. `spare` has room
// for a slab.
void add_slab(const Source& source, const Shape& unit_strides, const Box& slab, const Box& inside,
              const std::byte* data, std::byte* spare, std::map<size_t, Statistics>& totals) {
  Shape strides = c_strides(slab.size);
  Box starts = inside;
  int64_t run = 1;
  for (size_t axis = slab.rank();
       axis-- > 0 && (unit_strides[axis] == 0 || slab.size[axis] == 1);) {
    run *= std::exchange(starts.size[axis], 1);
    if (inside.size[axis] != slab.size[axis]) break;
  }
  // A narrow shard has a few elements of each layer in turn, which are gathered first.
  if (run < kShortestRun && run < inside.count()) {
    const Shape gathered = strides_by_unit(inside.size, unit_strides);
    strided_copy(inside.size, data, strides, spare, gathered, size_of(source.tensor->dtype));
    for (size_t axis = 0; axis < slab.rank(); ++axis) {
      if (unit_strides[axis] == 0) run *= std::exchange(starts.size[axis], 1);
    }
    data = spare;
    strides = gathered;
  }
  const Shape extents = source.table.to_stored(source.unit_extents);
  Shape index = starts.start;
  do {
    totals[source.first_unit + unit_at(unit_strides, extents, index)].add(
        data + offset_in(slab, strides, index) * size_of(source.tensor->dtype),
        source.tensor->dtype, run);
  } while (advance(index, starts));
}

// The same for a tensor whose values are computed from what is stored.
void add_overlaid(const Source& source, const Shape& unit_strides, const View& stored,
                  std::map<size_t, Statistics>& totals) {
  const ChunkTable& table = source.table;
  // Mapping memory anew for each slab would cost more than the work.
  thread_local Buffer computed;
  thread_local Buffer packed;
  const View values = table.overlay->apply(
      {stored.data, table.from_stored(stored.box), table.from_stored(stored.strides)}, computed);
  const int64_t size = size_of(source.tensor->dtype);
  const int64_t bytes = stored.box.count() * size;
  std::byte* data = packed.reserve(2 * bytes);
  copy_into({values.data, stored.box, table.to_stored(values.strides)}, data, stored.box, size);
  add_slab(source, unit_strides, stored.box, stored.box, data, data + bytes, totals);
}

std::map<size_t, Statistics> survey_chunk(const Source& source, int64_t chunk, Buffer& buffer,
                                          uint32_t& digest) {
  const ChunkTable& table = source.table;
  const Box box = table.grid.box(chunk);
  const Shape unit_strides = table.to_stored(source.unit_strides);
  const Grid slabs(table.grid.cell(),
                   contiguous_slab(table.grid.cell(), kSlabBytes / table.element_size));
  std::byte* data = buffer.reserve(2 * kSlabBytes);
  std::map<size_t, Statistics> totals;
  ChunkReader reader(table, chunk);
  for (int64_t number = 0; number < slabs.size(); ++number) {
    const Box slab = slabs.box(number).shifted(box.start);
    reader.read(data, slab.count() * table.element_size);
    if (table.digest()) digest = crc32c(data, slab.count() * table.element_size, digest);
    if (!is_float(source.tensor->dtype) || !overlaps(slab, box)) continue;
    const Box inside = intersect(slab, box);
    if (table.overlay) {
      add_overlaid(source, unit_strides, View::packed(data, slab).part(inside, table.element_size),
                   totals);
    } else {
      add_slab(source, unit_strides, slab, inside, data, data + kSlabBytes, totals);
    }
  }
  return totals;
}

using Batch = std::pair<const Source*, ChunkBatch>;

// Each source's chunks come together.
std::vector<Batch> in_batches(const std::vector<std::pair<const Source*, int64_t>>& chunks) {
  std::vector<Batch> batches;
  for (size_t next = 0; next < chunks.size();) {
    const Source* source = chunks[next].first;
    std::vector<int64_t> numbers;
    for (; next < chunks.size() && chunks[next].first == source; ++next)
      numbers.push_back(chunks[next].second);
    for (ChunkBatch& batch : batches_of(source->table, std::move(numbers)))
      batches.emplace_back(source, std::move(batch));
  }
  return batches;
}

void note_damage(const Tensor* tensor, const DamageError& error, Survey& found) {
  const bool is_first = found.damaged.emplace(tensor, error.problem()).second;
  if (is_first && dynamic_cast<const AbsenceError*>(&error) != nullptr) found.absent.insert(tensor);
}

void read_tables(std::map<const Tensor*, Source>& sources, Survey& found) {
  std::vector<Source*> all;
  bool waits = false;
  for (auto& [tensor, source] : sources) {
    all.push_back(&source);
    waits |= tensor->storage->has_remote_index();
  }
  std::mutex mutex;
  parallel_for(waits ? kParallelRequests : 1, std::ssize(all), [&](int64_t i, int) {
    try {
      all[i]->table = all[i]->tensor->storage->chunks();
    } catch (const DamageError& error) {
      const std::lock_guard lock(mutex);
      note_damage(all[i]->tensor, error, found);
    }
  });
}

}  // namespace

void Unit::merge(const Unit& other) {
  stats.merge(other.stats);
  in_zero_chunks += other.in_zero_chunks;
  first_zero_chunk_row = std::min(first_zero_chunk_row, other.first_zero_chunk_row);
  last_filled_chunk_row = std::max(last_filled_chunk_row, other.last_filled_chunk_row);
}

Survey blank_survey(const Subject& subject) {
  Survey found;
  lay_out_units(subject, found.units);
  return found;
}

Survey survey(const Subject& subject, const Resources& resources, Portion portion) {
  Survey found;
  std::map<const Tensor*, Source> sources = lay_out_units(subject, found.units);
  std::vector<std::pair<const Source*, int64_t>> chunks;
  Resources given = resources;
  read_tables(sources, found);
  int64_t absent = 0;
  for (auto& [tensor, source] : sources) {
    if (found.damaged.contains(tensor)) continue;
    source.table.count_absent(absent);
    given.waits_for_network |= source.table.is_remote();
    const Encoding& encoding = source.table.encoding;
    found.unprotected +=
        encoding.crc || encoding.inner_crc || encoding.has_own_checksum || source.table.digest()
            ? 0
            : 1;
    found.bytes += source.table.grid.size() * source.table.chunk_bytes();
    for (int64_t chunk = 0; chunk < source.table.grid.size(); ++chunk)
      chunks.emplace_back(&source, chunk);
  }
  // The largest first, and in an order that is the same on every host.
  std::stable_sort(chunks.begin(), chunks.end(), [](const auto& a, const auto& b) {
    return std::pair(-a.first->table.chunk_bytes(), a.first->first_unit) <
           std::pair(-b.first->table.chunk_bytes(), b.first->first_unit);
  });
  chunks = portion.of(chunks, [](const auto& chunk) { return chunk.first->table.chunk_bytes(); });

  std::vector<Buffer> buffers(
      std::clamp<int64_t>(resources.memory / kThreadBytes, 1, given.workers()));
  std::mutex mutex;
  int64_t done = 0;
  const auto add_chunk = [&](const Source& source, int64_t chunk, int thread) {
    try {
      uint32_t digest = 0;
      const std::map<size_t, Statistics> totals =
          survey_chunk(source, chunk, buffers[thread], digest);
      const bool all_zero = std::all_of(totals.begin(), totals.end(), [](const auto& entry) {
        return entry.second.zeros == entry.second.count;
      });
      const Grid& grid = source.table.grid;
      const size_t longest =
          std::max_element(grid.shape().begin(), grid.shape().end()) - grid.shape().begin();
      const int64_t row = grid.shape().empty() ? 0 : grid.position(chunk)[longest];
      const std::lock_guard lock(mutex);
      for (const auto& [unit, stats] : totals) {
        Unit& whole = found.units[unit];
        whole.stats.merge(stats);
        whole.in_zero_chunks += all_zero ? stats.count : 0;
        if (all_zero) whole.first_zero_chunk_row = std::min(whole.first_zero_chunk_row, row);
        if (!all_zero) whole.last_filled_chunk_row = std::max(whole.last_filled_chunk_row, row);
      }
      if (source.table.digest().value_or(digest) != digest)
        found.failed_digests[source.tensor] = source.table.digest_problem();
      done += source.table.chunk_bytes();
      if (resources.progress) resources.progress(done, found.bytes);
    } catch (const DamageError& error) {
      const std::lock_guard lock(mutex);
      note_damage(source.tensor, error, found);
    }
  };
  const std::vector<Batch> batches = in_batches(chunks);
  parallel_for(static_cast<int>(buffers.size()), std::ssize(batches), [&](int64_t i, int thread) {
    const Source& source = *batches[i].first;
    read_batch(source.table, batches[i].second,
               [&](int64_t chunk) { add_chunk(source, chunk, thread); });
  });
  return found;
}

}  // namespace tensorferry

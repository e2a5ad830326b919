// The two-pass route. A stacked tensor's chunk holds a part of every layer, so the first pass
// decodes each chunk once, in slabs, and deals each slab out to the requests it touches. In the
// scratch file each request has a region of its own, where its parts lie chunk after chunk. The
// second pass then reads every request in order.

#include "plan/feed.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

// The elements of `request` that lie in earlier chunks than `part`, its share of one chunk.
int64_t elements_before(const Box& part, const Box& request) {
  const Shape strides = c_strides(request.size);
  int64_t count = 0;
  int64_t outer = 1;
  for (size_t axis = 0; axis < part.rank(); ++axis) {
    count += outer * (part.start[axis] - request.start[axis]) * strides[axis];
    outer *= part.size[axis];
  }
  return count;
}

class ScratchFeed : public Feed {
 public:
  ScratchFeed(const Demand& demand, const Path& folder, int64_t slab_bytes)
      : Feed(demand),
        file_(File::scratch(folder)),
        slabs_(table().grid.cell(),
               contiguous_slab(table().grid.cell(), slab_bytes / table().element_size)) {
    int64_t end = 0;
    for (const Box& request : demand.requests) {
      regions_.push_back(end);
      end += request.count();
    }
  }

  void stage(int64_t chunk, Workspace& workspace, const Advance& advance) override {
    const Box cell = table().full_cell(chunk);
    std::vector<size_t> touched;
    for (size_t i = 0; i < regions_.size(); ++i) {
      if (overlaps(demand().requests[i], cell)) touched.push_back(i);
    }
    Buffer memory;
    std::byte* data = memory.reserve(element_count(slabs_.cell()) * table().element_size);
    ChunkReader reader(table(), chunk);
    for (int64_t number = 0; number < slabs_.size(); ++number) {
      const Box slab = slabs_.box(number).shifted(cell.start);
      const int64_t bytes = slab.count() * table().element_size;
      reader.read(data, bytes);
      const View decoded = View::packed(data, slab);
      for (const size_t request : touched) deal(decoded, cell, request, workspace.spare);
      advance(bytes);
    }
  }

  View read_stored(size_t request, Workspace& workspace) override {
    const auto fetch = [&](int64_t /*chunk*/, const Box& part, std::byte* data) {
      file_.read(place_of(part, request) * table().element_size, data,
                 part.count() * table().element_size);
    };
    return assemble(demand().requests[request], workspace, fetch);
  }

 private:
  int64_t place_of(const Box& part, size_t request) const {
    return regions_[request] + elements_before(part, demand().requests[request]);
  }

  void deal(const View& slab, const Box& cell, size_t request, Buffer& spare) const {
    const Box& wanted = demand().requests[request];
    if (!overlaps(slab.box, wanted)) return;
    const Box part = intersect(cell, wanted);
    // A slab is one run of its chunk, so its share is one run of the part.
    const Box share = intersect(slab.box, wanted);
    const int64_t element_size = table().element_size;
    std::byte* packed = spare.reserve(share.count() * element_size);
    copy_into(slab.part(share, element_size), packed, share, element_size);
    const int64_t place =
        place_of(part, request) + offset_in(part, c_strides(part.size), share.start);
    file_.write(place * element_size, packed, share.count() * element_size);
  }

  File file_;
  Grid slabs_;
  Shape regions_;
};

}  // namespace

std::unique_ptr<Feed> scratch_feed(const Demand& demand, const Path& folder, int64_t slab_bytes) {
  if (folder == scratch_folder()) require_scratch_room(demand.requested_bytes());
  return std::make_unique<ScratchFeed>(demand, folder, slab_bytes);
}

}  // namespace tensorferry

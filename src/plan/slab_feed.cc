#include "plan/slab_feed.h"

namespace tensorferry {

Phase decoding_of(Slabs& slabs) {
  return {slabs.steps(), [&slabs](int64_t step, Workspace& workspace) {
            return slabs.decode(step, workspace.spare);
          }};
}

Phase SlabFeed::move_to(ChunkParts held, bool is_last) {
  slabs_.move_to(std::move(held), is_last);
  return decoding_of(slabs_);
}

View SlabFeed::read_stored(size_t request, Workspace& workspace) {
  const Box& box = demand().requests[request];
  if (std::optional<View> view = slabs_.view_of(box)) return *std::move(view);
  const Shape& cell = table().grid.cell();
  std::byte* data = workspace.input.reserve(demand().bytes_of(request));
  for (const ChunkParts& parts : parts_within(slabs_.held(), cell, box))
    scatter(parts, cell, slabs_.data_of(parts), slabs_.strides(), data, box, table().element_size);
  return View::packed(data, box);
}

}  // namespace tensorferry

// Compares two sides' matrices, as each would hand them to a product.

#include <algorithm>
#include <atomic>
#include <cstring>

#include "forward/backends/param_store.h"

namespace tensorferry {

bool ParamStore::overlap_has_same_bits(const Part& ours, const Part& theirs, Workspace& workspace) {
  const DType stored = ours.param->tensor->dtype;
  const DType dtype = stored == theirs.param->tensor->dtype ? stored : DType::kFloat32;
  const int64_t size = size_of(dtype);
  const int64_t depth = element_count(ours.param->inputs);
  // Both get the axes of our matrix, so that ours is read in runs and theirs is laid out to match.
  const auto axes = [&](int64_t of_outputs, int64_t of_inputs) {
    return ours.param->outputs_first ? Shape{of_outputs, of_inputs} : Shape{of_inputs, of_outputs};
  };
  const auto box_of = [&](const Part& part) {
    return Box{axes(part.first, 0), axes(part.count, depth)};
  };
  const Box overlap = intersect(box_of(ours), box_of(theirs));
  const auto read_overlap = [&](const Part& part) {
    const View matrix{read_packed(part, dtype, workspace, workspace.spare), box_of(part),
                      part.param->outputs_first ? axes(depth, 1) : axes(1, part.count)};
    return matrix.part(overlap, size);
  };
  std::byte* expected = workspace.output.reserve(overlap.count() * size);
  copy_into(read_overlap(theirs), expected, overlap, size);
  bool is_same = true;
  for_each_run(read_overlap(ours), size, [&](const std::byte* run, int64_t count) {
    is_same = is_same && std::memcmp(run, expected, count * size) == 0;
    expected += count * size;
  });
  return is_same;
}

bool ParamStore::have_same_bits(std::span<const Param> ours, std::span<const Param> theirs) {
  // Opening a tensor of another layer would close the first.
  const auto are_alike = [](const Param& a, const Param& b) {
    return a.layer == b.layer && element_count(a.inputs) == element_count(b.inputs) &&
           element_count(a.outputs) == element_count(b.outputs);
  };
  if (!std::ranges::equal(ours, theirs, are_alike)) return false;
  const std::vector<Part> our_parts = stage_parts(ours);
  const std::vector<Part> their_parts = stage_parts(theirs);
  // The two sides may be cut at other outputs, but each matrix ends at the same one.
  std::vector<std::pair<const Part*, const Part*>> overlaps;
  for (size_t i = 0, j = 0; i < our_parts.size();) {
    const Part& a = our_parts[i];
    const Part& b = their_parts[j];
    overlaps.emplace_back(&a, &b);
    if (a.first + a.count <= b.first + b.count) ++i;
    if (b.first + b.count <= a.first + a.count) ++j;
  }
  std::atomic<bool> is_same = true;
  pool_.parallel_for(std::ssize(overlaps), [&](int64_t item, int thread) {
    const auto [a, b] = overlaps[item];
    if (is_same && !overlap_has_same_bits(*a, *b, workspaces_[thread])) is_same = false;
  });
  return is_same;
}

}  // namespace tensorferry

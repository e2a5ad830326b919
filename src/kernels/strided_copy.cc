#include "kernels/strided_copy.h"

#include <algorithm>
#include <cstring>

#include "kernels/transpose.h"

namespace tensorferry {
namespace {

// Strides here are in bytes.
struct Axis {
  int64_t extent;
  int64_t source;
  int64_t target;
};
using Axes = std::vector<Axis>;
using Side = int64_t Axis::*;

// Keeps the row tables small and a panel's lines in cache.
constexpr int64_t kPanelRows = 512;
// Short runs each lie in a cache line of their own, which is asked for this early.
constexpr int64_t kRunsAhead = 24;

int64_t extent_of(const Axes& axes) {
  int64_t extent = 1;
  for (const Axis& axis : axes) extent *= axis.extent;
  return extent;
}

// Walks axes, the first one fastest, and keeps the offset on both sides.
class Odometer {
 public:
  explicit Odometer(const Axes& axes) : axes_(axes), index_(axes.size(), 0) {}
  const Axis& offset() const { return offset_; }

  bool next() {
    for (size_t i = 0; i < axes_.size(); ++i) {
      const Axis& axis = axes_[i];
      const bool wraps = ++index_[i] == axis.extent;
      const int64_t steps = wraps ? 1 - axis.extent : 1;
      offset_.source += steps * axis.source;
      offset_.target += steps * axis.target;
      if (!wraps) return true;
      index_[i] = 0;
    }
    return false;
  }

  void take(int64_t count, Side side, std::vector<int64_t>& offsets) {
    offsets.resize(count);
    for (int64_t& entry : offsets) {
      entry = offset_.*side;
      next();
    }
  }

 private:
  const Axes& axes_;
  Shape index_;
  Axis offset_{0, 0, 0};
};

// Moves the axis that continues `run` without a gap on `side` from `rest` into it.
bool extend_run(Axes& run, Axes& rest, Side side, int64_t element_size) {
  const int64_t stride = extent_of(run) * element_size;
  const auto next =
      std::find_if(rest.begin(), rest.end(), [&](const Axis& a) { return a.*side == stride; });
  if (next == rest.end()) return false;
  run.push_back(*next);
  rest.erase(next);
  return true;
}

void transpose_panels(const std::byte* source, const Axes& source_run, std::byte* target,
                      const Axes& target_run, int64_t element_size) {
  const int64_t height = extent_of(target_run);
  const int64_t width = extent_of(source_run);
  std::vector<int64_t> source_rows;
  std::vector<int64_t> target_rows;
  Odometer columns(source_run);
  for (int64_t j = 0; j < width; j += kPanelRows) {
    columns.take(std::min(kPanelRows, width - j), &Axis::target, target_rows);
    Odometer rows(target_run);
    for (int64_t i = 0; i < height; i += kPanelRows) {
      rows.take(std::min(kPanelRows, height - i), &Axis::source, source_rows);
      transpose(source + j * element_size, source_rows, target + i * element_size, target_rows,
                element_size);
    }
  }
}

// Two moves of a fixed width, which may overlap, copy any run of up to twice that without a call.
template <int64_t kWidth>
void copy_short_runs(const std::byte* source, std::byte* target, const Axis& axis, int64_t bytes) {
  for (int64_t i = 0; i < axis.extent; ++i, source += axis.source, target += axis.target) {
    __builtin_prefetch(source + kRunsAhead * axis.source);
    std::memcpy(target, source, kWidth);
    std::memcpy(target + bytes - kWidth, source + bytes - kWidth, kWidth);
  }
}

void copy_runs_along(const std::byte* source, std::byte* target, const Axis& axis, int64_t bytes) {
  if (bytes > 64 || bytes < 2) {
    for (int64_t i = 0; i < axis.extent; ++i)
      std::memcpy(target + i * axis.target, source + i * axis.source, bytes);
    return;
  }
  if (bytes >= 32) return copy_short_runs<32>(source, target, axis, bytes);
  if (bytes >= 16) return copy_short_runs<16>(source, target, axis, bytes);
  if (bytes >= 8) return copy_short_runs<8>(source, target, axis, bytes);
  if (bytes >= 4) return copy_short_runs<4>(source, target, axis, bytes);
  copy_short_runs<2>(source, target, axis, bytes);
}

void copy_runs(const std::byte* source, std::byte* target, Axes axes, int64_t bytes) {
  const Axis first = axes.empty() ? Axis{1, 0, 0} : axes.front();
  if (!axes.empty()) axes.erase(axes.begin());
  Odometer each(axes);
  do {
    copy_runs_along(source + each.offset().source, target + each.offset().target, first, bytes);
  } while (each.next());
}

}  // namespace

void strided_copy(const Shape& size, const std::byte* source, const Shape& source_strides,
                  std::byte* target, const Shape& target_strides, int64_t element_size) {
  Axes axes;
  for (size_t i = 0; i < size.size(); ++i) {
    if (size[i] == 0) return;
    if (size[i] > 1) {
      axes.push_back({size[i], source_strides[i] * element_size, target_strides[i] * element_size});
    }
  }
  std::sort(axes.begin(), axes.end(),
            [](const Axis& a, const Axis& b) { return a.target < b.target; });

  // What is unbroken on both sides moves as one large element.
  while (!axes.empty() && axes[0].source == element_size && axes[0].target == element_size) {
    element_size *= axes[0].extent;
    axes.erase(axes.begin());
  }

  Axes rest = axes;
  Axes source_run;
  Axes target_run;
  const bool transposes = element_size <= 8 && 8 % element_size == 0 &&
                          extend_run(source_run, rest, &Axis::source, element_size) &&
                          extend_run(target_run, rest, &Axis::target, element_size);
  if (!transposes) return copy_runs(source, target, std::move(axes), element_size);

  // The shorter run has the first pick of the axes that either could use.
  for (bool grew = true; grew;) {
    const auto grow_source = [&] {
      return extend_run(source_run, rest, &Axis::source, element_size);
    };
    const auto grow_target = [&] {
      return extend_run(target_run, rest, &Axis::target, element_size);
    };
    grew = extent_of(source_run) < extent_of(target_run) ? grow_source() || grow_target()
                                                         : grow_target() || grow_source();
  }
  Odometer each(rest);
  do {
    transpose_panels(source + each.offset().source, source_run, target + each.offset().target,
                     target_run, element_size);
  } while (each.next());
}

void copy_into(const View& part, std::byte* target, const Box& box, int64_t element_size) {
  const Shape strides = c_strides(box.size);
  strided_copy(part.box.size, part.data, part.strides,
               target + offset_in(box, strides, part.box.start) * element_size, strides,
               element_size);
}

void for_each_run(const View& view, int64_t element_size,
                  const std::function<void(const std::byte* data, int64_t count)>& visit) {
  int64_t run = 1;
  Axes rest;
  for (size_t i = view.box.rank(); i-- > 0;) {
    if (view.box.size[i] == 1) continue;
    if (rest.empty() && view.strides[i] == run) {
      run *= view.box.size[i];
    } else {
      rest.push_back({view.box.size[i], view.strides[i] * element_size, 0});
    }
  }
  Odometer each(rest);
  do {
    visit(view.data + each.offset().source, run);
  } while (each.next());
}

int64_t cast_into(const View& view, DType source_type, std::byte* target, DType target_type,
                  Arithmetic arithmetic) {
  int64_t overflows = 0;
  for_each_run(view, size_of(source_type), [&](const std::byte* data, int64_t count) {
    overflows += cast(data, source_type, target, target_type, count, arithmetic);
    target += count * size_of(target_type);
  });
  return overflows;
}

}  // namespace tensorferry

#pragma once

#include <optional>

#include "bindings/array.h"
#include "rollout/checkpoint_stream.h"

namespace tensorferry::python {

// A plan that is running on a checkpoint.
class Reading {
 public:
  Reading(Plan plan, bool is_ordered, const Resources& resources,
          const std::shared_ptr<BufferPool>& pool)
      : outputs_(plan.outputs) {
    run_with_notes([&](Notes& notes) {
      stream_.emplace(std::move(plan), is_ordered, resources, pool, notes);
    });
  }

  // The next (name, array) pairs, and none at the end.
  nb::list next(int64_t bytes) {
    std::vector<CheckpointStream::Finished> batch;
    run_with_notes([&](Notes& notes) { batch = stream_->next(bytes, notes); });
    nb::list pairs;
    for (const auto& [index, data] : batch) {
      const OutputTensor& output = outputs_[index];
      pairs.append(nb::make_tuple(to_python(output.name),
                                  wrap_array(data.get(), output.dtype, output.shape, data)));
    }
    return pairs;
  }

 private:
  std::vector<OutputTensor> outputs_;
  std::optional<CheckpointStream> stream_;
};

// Tensors cross as (name, shape, dtype).
template <typename Tensors>
nb::list to_list(const Tensors& tensors) {
  nb::list list;
  for (const TensorInfo& tensor : tensors) {
    list.append(
        nb::make_tuple(to_python(tensor.name), to_tuple(tensor.shape), numpy_dtype(tensor.dtype)));
  }
  return list;
}

inline std::vector<size_t> numbers_from(const nb::list& list) {
  std::vector<size_t> numbers;
  for (const nb::handle number : list) numbers.push_back(nb::cast<size_t>(number));
  return numbers;
}

}  // namespace tensorferry::python

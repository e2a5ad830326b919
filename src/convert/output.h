#pragma once

#include <functional>
#include <memory>

#include "convert/options.h"
#include "plan/plan.h"

namespace tensorferry {

// What one direction of conversion wants written.
struct Output {
  Plan plan;
  std::string source_text;  // For people.
  std::string target_text;
  std::string maxtext_arguments;  // Empty unless MaxText is to load it.
  std::vector<Path> source_paths;
  Path path;  // What is replaced as a whole.

  // Both are given the staged twin of `path`.
  std::function<std::unique_ptr<TensorWriter>(const Path&, const std::vector<OutputTensor>&)> open;
  std::function<void(const Path&)> write_companions;
};

Output flat_output(const ConvertOptions& options, Notes& notes);
Output hf_output(WeightTree tree, const ConvertOptions& options, Notes& notes);
Output maxtext_output(WeightTree tree, const ConvertOptions& options, Notes& notes);

}  // namespace tensorferry

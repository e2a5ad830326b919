#pragma once

#include <map>

#include "forward/backends/hollow_backend.h"
#include "model/model.h"

namespace tensorferry {

// For each remat tag, the bytes on one device of all the values that carry it.
using TagBytes = std::map<std::string, double>;

// The hollow back end on a MaxText tree, naming values as MaxText's checkpoint_name calls do.
class TaggingBackend : public HollowBackend {
 public:
  TaggingBackend(const Mesh& mesh, const Run& run, const Settings& settings,
                 const Architecture& architecture)
      : HollowBackend(mesh, run), settings_(settings), architecture_(architecture) {}

  const TagBytes& tags() const { return tags_; }
  // Of the layers' inputs, which are kept under every policy, tagged or not.
  double input_bytes() const { return input_bytes_; }
  void enter_layer(const Value& stream);

  Value rms_norm(const Value& x, const std::optional<Param>& scale, double epsilon,
                 double offset) override;
  Value project(const Value& x, const Param& kernel, const std::optional<Param>& bias) override;
  Value attend(const Value& query, const Value& key, const Value& value,
               const Attention& how) override;
  Value run_experts(const Value& x, const Value& router_input,
                    const RoutedExperts& experts) override;

 private:
  void tag(const std::string& name, const Value& x, double times = 1);

  const Settings& settings_;
  const Architecture& architecture_;
  TagBytes tags_;
  double input_bytes_ = 0;
};

// The tags that follow from the settings alone, for a model or a part of one that has no trace.
Strings declared_tags(const Settings& settings, const std::optional<Model>& model);

}  // namespace tensorferry

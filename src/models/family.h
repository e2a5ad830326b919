#pragma once

#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "config/hf_config.h"
#include "models/model.h"
#include "models/weights.h"

namespace tensorferry {

// All that sets one family apart. Both directions, both layouts and the shapes follow from it.
// What families share is in model.cc and hf_model.cc, which call these to add the rest.
class Family {
 public:
  struct Names {
    std::string title;
    std::string decoder_block;  // MaxText's.
    std::string model_type;     // transformers'.
    std::string hf_class;
    std::string hf_defaults;  // JSON: what transformers takes for keys that a config leaves out.
  };

  explicit Family(Names names) : names_(std::move(names)) {}
  virtual ~Family() = default;
  const Names& names() const { return names_; }

  virtual void describe_layer(WeightList& weights, int64_t layer) const = 0;
  virtual void describe_ends(WeightList& weights) const;
  virtual LayerSlot slot(const Architecture& architecture, int64_t layer) const;
  // Adds a vision tower, if the family has one.
  virtual void describe_vision(WeightList& weights) const;
  // False for a family that can be checked, but not yet converted or run.
  virtual bool converts() const { return true; }
  // Hugging Face layers in one of MaxText's.
  virtual int64_t layers_per_block() const { return 1; }
  // Whether the embedding is multiplied by the root of the hidden size.
  virtual bool scales_embedding() const { return false; }

  virtual void read_hf(const HfConfig& /*config*/, Architecture& /*architecture*/) const {}
  virtual void write_hf(const Architecture& /*architecture*/, Json& /*config*/) const {}
  virtual void read_maxtext(const Settings& /*settings*/, Architecture& /*architecture*/) const {}
  virtual void write_maxtext(const Architecture& /*architecture*/, Overrides& /*out*/) const {}

 private:
  Names names_;
};

const std::vector<const Family*>& families();
const Family& family_of_block(const std::string& decoder_block);

}  // namespace tensorferry

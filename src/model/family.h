#pragma once

#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "config/hf_config.h"
#include "model/model.h"
#include "model/weights.h"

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
    std::string other_model_type;  // The same model, under another name or around a text_config.
  };

  explicit Family(Names names) : names_(std::move(names)) {}
  virtual ~Family() = default;
  const Names& names() const { return names_; }

  // Among the families of one decoder_block, whether these settings are this one's.
  virtual bool claims(const Settings& /*settings*/) const { return true; }

  virtual void describe_layer(WeightList& weights, int64_t layer) const = 0;
  virtual void describe_ends(WeightList& weights) const;
  virtual LayerSlot slot(const Architecture& architecture, int64_t layer) const;
  // Whether describe_vision is there to add a vision tower.
  virtual bool has_vision() const { return false; }
  virtual void describe_vision(WeightList& weights) const;
  // False for a family that has only a blueprint: it is not converted, traced or run.
  virtual bool converts() const { return true; }
  // Whether MaxText can scan this model at all.
  virtual bool scans(const Settings& /*settings*/) const { return true; }
  // Whether MaxText builds the layers after the last whole cycle, when it scans.
  virtual bool keeps_remainder() const { return false; }
  // Hugging Face layers in one of MaxText's.
  virtual int64_t layers_per_block() const { return 1; }
  // Whether the embedding is multiplied by the root of the hidden size.
  virtual bool scales_embedding() const { return false; }
  // Whether that side stores its norms less one.
  virtual bool centres_norms(Side /*side*/) const { return false; }
  // Whether Hugging Face files keep prediction layers as further layers, as DeepSeek's do.
  virtual bool publishes_mtp() const { return false; }
  // How an export stores what Hugging Face files can store in several ways.
  virtual Variant published_variant() const { return {}; }
  // Where MaxText and transformers are known to disagree on a property, what a user should know.
  virtual std::string disagreement(const std::string& property) const;

  virtual void read_hf(const HfConfig& /*config*/, Architecture& /*architecture*/) const {}
  virtual void write_hf(const Architecture& /*architecture*/, Json& /*config*/) const {}
  virtual void read_maxtext(const Settings& /*settings*/, Architecture& /*architecture*/) const {}
  virtual void write_maxtext(const Architecture& /*architecture*/, Overrides& /*out*/) const {}

 private:
  Names names_;
};

const std::vector<const Family*>& families();
const Family& family_of(const Settings& settings);

// Windows in all layers but the last of every `pattern`, in a cycle of the length that is set.
void read_window_cycle(const Settings& settings, int64_t pattern, Architecture& architecture);

// Refuses a scanned model that MaxText would refuse, or drop layers from.
void require_scannable(const Model& model);

// Under `module`, one stack for the last layer of each cycle, and a stack of stacks for the others.
LayerSlot slot_in_nested_cycle(const Architecture& architecture, int64_t layer,
                               const std::string& module);

// One stack for each place in the cycle, whose names start with `module`. Layers after the last
// whole cycle are not stacked.
LayerSlot slot_in_cycle(const Architecture& architecture, int64_t layer,
                        const char* module = "layers");

}  // namespace tensorferry

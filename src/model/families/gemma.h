#pragma once

#include "model/family.h"

namespace tensorferry {

// What Gemma 2 and 3 share: four norms a layer, stored less one in Hugging Face, a scaled
// embedding, and a cycle of sliding layers that ends in a full one.
class Gemma : public Family {
 public:
  // The names' defaults are the members that differ between the two, without braces.
  Gemma(Names names, int64_t cycle);

  bool scales_embedding() const override { return true; }
  bool centres_norms(Side side) const override { return side == Side::kHf; }
  std::string disagreement(const std::string& /*property*/) const override { return ""; }
  void read_hf(const HfConfig& config, Architecture& a) const override;
  void write_hf(const Architecture& a, Json& config) const override;
  void read_maxtext(const Settings& settings, Architecture& a) const override;
  void write_maxtext(const Architecture& a, Overrides& out) const override;

 protected:
  int64_t cycle() const { return cycle_; }
  // `suffix` ends each MaxText module's name.
  static void add_layer(WeightList& weights, const std::string& suffix, Fold query);

 private:
  int64_t cycle_;
};

}  // namespace tensorferry

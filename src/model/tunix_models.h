#pragma once

#include "model/architecture.h"

// Tunix has model code of its own, tunix.models, for a few of our families.
namespace tensorferry {

struct TunixModel {
  std::string module;  // Within tunix.models.
  std::string class_name;
  bool is_gemma = false;  // Its modules have the names of Google's Gemma code.
};

// Null for a family that Tunix does not have.
const TunixModel* find_tunix_model(const Family& family);
// Refuses such a family.
const TunixModel& tunix_model(const Family& family);

// What Tunix 0.1.8 computes with these weights, given the ModelConfig that comes nearest. Its code
// fixes some things that config.json can choose.
Architecture as_tunix_computes(Architecture architecture);

}  // namespace tensorferry

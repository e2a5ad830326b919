#pragma once

#include "identify/discrepancy.h"
#include "identify/model_source.h"

namespace tensorferry {

// What the model is wanted for. That decides how much must be known, and what becomes of a doubt.
enum class Purpose : uint8_t {
  kExport,  // Its behaviour must be known, and what MaxText cannot say comes from config.json.
  kRun,     // Its behaviour must be known, and is MaxText's.
  kRescan,  // Its family and sizes are enough.
  kCheck,  // Nothing is refused: discrepancies are returned, and the model is what the tensors are.
};

// How much of the model is known.
enum class Basis : uint8_t {
  kStated,    // It has a config.json or saved settings, the user named it, or one preset fits.
  kBorrowed,  // It is taken for the reference's model, as an import would read that.
  kShapes,    // Only its shapes are, which do not give its behaviour.
  kNone,      // It is no model that we know.
};

struct ExpectedSettings {
  TracedSettings traced;
  Basis basis = Basis::kStated;
  bool is_saved = false;  // Whether they rest on the lineage, and not on a preset's name alone.
  std::vector<Discrepancy> discrepancies;
};

// What a MaxText source is said to be, before its layout and sizes are looked at. An argument comes
// first, then the run's settings, the record, the base, and last a preset.
ExpectedSettings expected_settings(const ModelSource& source, Purpose purpose, Notes& notes,
                                   const KnownModel* reference = nullptr);

}  // namespace tensorferry

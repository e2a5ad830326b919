#pragma once

#include "identify/origins.h"
#include "identify/record.h"
#include "runs/run_settings.h"
#include "weight_tree/known_model.h"

namespace tensorferry {

// The model as it came into MaxText.
struct Original {
  Origin origin = Origin::kRecord;  // kBase unless the record is the checkpoint's own.
  Record record;                    // For a Hugging Face base, what an import would record.
  std::optional<HfConfig> config;
};

// What is saved about a checkpoint, beside it and beside the models that it was trained from.
struct Lineage {
  std::optional<RunSettings> run;
  std::string objection;  // Why the run's settings cannot be used, where they are its own.
  std::string doubt;      // Why the base's settings may not be the run's, where those are lost.
  Path base;              // What it was trained from, if that could be read.
  std::optional<RunSettings> base_run;
  std::optional<Original> original;

  // The run that last trained these weights.
  const RunSettings* last_run() const;
  bool has_settings() const { return last_run() != nullptr || original.has_value(); }
};

// Begins a lineage with the run that saved `tree`, or with --run-config. Settings that contradict
// the tree's shapes are set aside.
Lineage lineage_of_run(const WeightTree& tree, const ModelRequest& request, Notes& notes);

// --base, or else the run's load_parameters_path if that is within reach. Otherwise it is empty.
Path base_of(const Lineage& lineage, const WeightTree& tree, const ModelRequest& request,
             Notes& notes);

// Completes a lineage with the tree's own record, or else with what is saved about `base`.
void add_ancestors(Lineage& lineage, const WeightTree& tree, const Path& base,
                   const ModelRequest& request, Notes& notes);

// Whether a path that was found in the settings of the run at `tree` may be read: it must exist,
// and a local job must stay local.
bool is_within_reach(const std::string& found, const Path& tree);

// Of a run's settings, those that say what its model is.
Overrides model_settings_of(const RunSettings& run);

}  // namespace tensorferry

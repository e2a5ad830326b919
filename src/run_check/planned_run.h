#pragma once

// This folder is `config check`. It finds what would go wrong in a training run before any device
// is taken. The mesh and the model are built once from the settings, and then each file checks one
// thing: the mesh, remat, memory or the checkpoint to be loaded.

#include "config/loader/constraints.h"
#include "forward/backends/tagging_backend.h"
#include "identify/version_evidence.h"
#include "model/model.h"
#include "report/finding.h"

namespace tensorferry {

// Tensors of the blueprint that are alike in shape and axes.
struct Parameters {
  std::string name;  // Of the first.
  Shape shape;
  Strings logical;
  std::vector<Strings> axes;  // The mesh axes under each dimension.
  int64_t count = 0;
  bool is_lora = false;

  double elements() const;
};

// What the checks share. A part that cannot be had is empty, and the text beside it says why.
struct PlannedRun {
  Config config;
  Settings settings;
  std::vector<Violation> violations;

  std::optional<AxisRules> rules;
  std::optional<Mesh> mesh;
  std::string no_mesh;

  std::optional<Model> model;
  std::string no_model;
  std::vector<Parameters> parameters;

  // Every tag that the model emits, with its bytes on one device where the trace gives them.
  std::map<std::string, std::optional<double>> tags;
  std::optional<double> layer_input_bytes;
  std::string no_trace;

  // A result that holds the loader's objections of this check.
  CheckResult start(const std::string& check) const;
};

// Adds the tags that MaxText emits from 0.2.7 on.
void add_release_tags(PlannedRun& run);

CheckResult check_mesh(const PlannedRun& run);
CheckResult check_remat(const PlannedRun& run);
CheckResult check_memory(const PlannedRun& run);
// Nothing if the run loads no checkpoint.
std::optional<CheckResult> check_checkpoint(const PlannedRun& run, bool opens_remote);

// Every check. What `resolve` warned of becomes findings.
Report check_run(const ConfigRequest& request, std::optional<int64_t> devices, bool opens_remote,
                 Notes& notes);

// A count of bytes that fits a report.
int64_t whole_bytes(double bytes);
// The bytes of an element of the dtype that a setting names.
double size_of_setting(const Config& config, const char* key);

}  // namespace tensorferry

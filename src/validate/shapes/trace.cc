#include <cmath>

#include "base/error.h"
#include "forward/backends/hollow_backend.h"
#include "forward/model/transformer.h"
#include "identify/version_evidence.h"
#include "model/blocks/fp8_scales.h"
#include "model/family.h"
#include "validate/checks.h"

namespace tensorferry {
namespace {

Mesh mesh_of(const Subject& subject, std::optional<int64_t> devices) {
  const Settings preset = find_preset(subject.run.text("model_name")).settings();
  // One device holds everything under any version's rules, so nothing need look for MaxText.
  if (Mesh mesh(subject.run, preset, devices); mesh.devices() == 1) return mesh;
  std::optional<VersionEvidence> used = stated_version(std::nullopt);
  if (needs_release(subject.known.model)) used = VersionEvidence{MaxTextVersion::k0_2_7};
  if (!used) used = version_in_use({});
  const MaxTextVersion version = used ? used->version : MaxTextVersion::kE591f30;
  return {subject.run, AxisRules(subject.run, preset, version), devices};
}

HollowBackend::Run read_run(const Settings& settings, int64_t devices) {
  const double per_device = settings.number("per_device_batch_size");
  const double batch = std::floor(per_device * static_cast<double>(devices));
  if (batch > 0x1p40) fail("per_device_batch_size={} is too large.", per_device);
  if (batch < 1) {
    ShapeError shape_error(
        "batch-zero",
        fmt::format("per_device_batch_size={} on {} rounds to a batch of 0", per_device,
                    count_of(devices, "device")),
        "Raise per_device_batch_size, or pass --devices with the run's real count.");
    shape_error.operation = "input batch";
    throw std::move(shape_error);
  }
  const auto size = [&](const char* key) {
    const std::string name = settings.text(key);
    return size_of(is_fp8_name(name) ? DType::kFloat8E4M3 : parse_weight_dtype(name, key));
  };
  return {static_cast<int64_t>(batch), settings.positive("max_target_length"), size("weight_dtype"),
          size("dtype"), settings.text("attention") == "dot_product"};
}

// MTP layers, LoRA factors and their like are not traced, but they do lie on the mesh.
void hold_the_rest(const Subject& subject, HollowBackend& backend) {
  if (subject.tree().side == Side::kHf) return;
  for (const Weight& weight : weights_of(subject.known.model)) {
    const Tensor* tensor = subject.tree().find(weight.maxtext.name);
    if (tensor == nullptr || tensor->shape.size() != weight.dims.size()) continue;
    Strings logical;
    for (const Dim& dim : weight.dims) logical.push_back(dim.logical);
    backend.hold(tensor->name, tensor->shape, logical);
  }
}

void trace(const Subject& subject, const Mesh& mesh, CheckResult& result) {
  HollowBackend backend(mesh, read_run(subject.run, mesh.devices()));
  const std::unique_ptr<Conventions> conventions =
      conventions_of(subject.tree(), subject.known.model);
  Transformer transformer(subject.architecture(), *conventions, backend);
  const Value hidden = transformer.hidden_states();
  const Shape logits = transformer.logits(hidden, 0, transformer.vocabulary()).shape;
  hold_the_rest(subject, backend);

  const HollowBackend::Totals& totals = backend.totals();
  const auto activations = static_cast<int64_t>(std::min(totals.peak_activation_bytes, 0x1p62));
  result.facts = {{"logits_shape", logits},
                  {"flops", totals.flops},
                  {"flops_per_device", totals.flops / static_cast<double>(mesh.devices())},
                  {"operations", totals.operations},
                  {"devices", mesh.devices()},
                  {"mesh", mesh.active_axes()},
                  {"parameter_bytes_per_device", totals.parameter_bytes},
                  {"activation_bytes_per_device", activations}};
  result.summary =
      fmt::format("logits {}, {:.3g} FLOPs; per device (of {}): parameters {}, activations {}",
                  format_shape(logits), totals.flops, mesh.devices(),
                  format_bytes(totals.parameter_bytes), format_bytes(activations));
  if (!subject.causes.empty()) result.summary += "; at the checkpoint's own sizes";
  const int64_t tiles = subject.run.positive("num_vocab_tiling");
  if (const int64_t tokens = logits[0] * logits[1] / mesh.devices(); tokens % tiles != 0) {
    result.error("vocab-tiling",
                 fmt::format("logits: num_vocab_tiling={} does not divide a device's {} tokens",
                             tiles, tokens),
                 "Use a divisor of per_device_batch_size times max_target_length.");
  }
}

}  // namespace

CheckResult check_trace(const Subject& subject, std::optional<int64_t> devices) {
  if (const Family& family = *subject.architecture().family; !family.converts())
    return CheckResult::skip(fmt::format("the trace is unsupported for {}", family.title));
  if (subject.known.model.pipeline)
    return CheckResult::skip("the trace does not implement pipeline stages");
  if (lacks_state(subject.tree(), weights_of(subject.known.model)))
    return CheckResult::skip(kLacksState);
  CheckResult result;
  try {
    trace(subject, mesh_of(subject, devices), result);
  } catch (const MeshError& error) {
    result.summary = "the mesh cannot be built";
    result.error("mesh-size", error.what(), "Change the *_parallelism settings, or --devices.");
  } catch (const ShapeError& shape_error) {
    const std::string where =
        place_text(shape_error.layer) +
        (shape_error.operation.empty() ? "parameters" : shape_error.operation);
    result.summary = "stops at " + where;
    Finding& finding = result.error(
        shape_error.code, fmt::format("{}: {}", where, shape_error.what()), shape_error.fix);
    finding.tensor = shape_error.tensor;
    finding.layer = shape_error.layer;
    finding.facts = {{"operation", shape_error.operation}};
  }
  return result;
}

}  // namespace tensorferry

#include "plan/fingerprint.h"

#include <algorithm>

#include "base/crypto.h"
#include "plan/source_state.h"

namespace tensorferry {
namespace {

constexpr size_t kFingerprintDigits = 32;
constexpr const char* kFirstRelease = "0.1.0";

void put(std::string& text, const TensorInfo& tensor) {
  text += tensor.name + '\0' + std::string(name_of(tensor.dtype)) + format_shape(tensor.shape);
}

void put(std::string& text, const Placement& placement) {
  for (const std::vector<size_t>& axes : placement.axes)
    text += format_shape({axes.begin(), axes.end()});
  text += format_shape(placement.origin) + format_shape(placement.pitches);
}

// A later release may compute other values from the same plan, where it does more than move them.
bool computes_weights(const Transfer& transfer) {
  const auto is_computed = [](const Demand& demand) {
    return demand.table.decoder != nullptr || demand.table.overlay != nullptr;
  };
  const auto has_computation = [](const OutputTensor& output) {
    return output.computation != nullptr;
  };
  return std::ranges::any_of(transfer.workload().demands, is_computed) ||
         std::ranges::any_of(transfer.plan().outputs, has_computation);
}

}  // namespace

std::string versions_of(const std::vector<Path>& sources) { return SourceState(sources).exact(); }

std::string fingerprint_of(const Transfer& transfer, const std::string& rest) {
  const Plan& plan = transfer.plan();
  std::string digest =
      sha256((computes_weights(transfer) ? TENSORFERRY_VERSION : kFirstRelease) + rest);
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    std::string text = digest + format_shape(plan.outputs[i].tile);
    put(text, plan.outputs[i]);
    for (const Move& move : plan.moves[i]) {
      put(text, plan.sources[move.source]);
      put(text, move.from);
      put(text, move.to);
      text += format_shape(move.block) + static_cast<char>(move.arithmetic.op);
      text.append(reinterpret_cast<const char*>(&move.arithmetic.constant), sizeof(float));
    }
    digest = sha256(text);
  }
  return digest.substr(0, kFingerprintDigits);
}

}  // namespace tensorferry

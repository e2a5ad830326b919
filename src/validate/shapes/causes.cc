#include "validate/shapes/causes.h"

#include <algorithm>

#include "identify/fit_settings.h"

namespace tensorferry {

Finding finding_of(const Discrepancy& discrepancy) {
  using Kind = Discrepancy::Kind;
  static const std::map<Kind, std::pair<Severity, std::string>> kinds = {
      {Kind::kWrongModel, {Severity::kError, "wrong-model"}},
      {Kind::kWrongSetting, {Severity::kError, "wrong-setting"}},
      {Kind::kUnstatedSetting, {Severity::kWarning, "unstated-setting"}},
      {Kind::kOverriddenSetting, {Severity::kWarning, "overridden-setting"}},
      {Kind::kTunixDiffers, {Severity::kWarning, "tunix-differs"}}};
  const auto& [severity, code] = kinds.at(discrepancy.kind);
  Finding finding{severity, code, discrepancy.message, discrepancy.fix, discrepancy.tensor};
  if (discrepancy.kind == Kind::kWrongSetting) {
    finding.facts = {{"setting", discrepancy.key},
                     {"stated", discrepancy.stated},
                     {"fits", discrepancy.fitting}};
  }
  return finding;
}

Finding wrong_setting(const std::string& key, const std::string& stated, const std::string& fitting,
                      const std::string& fix) {
  return finding_of(setting_discrepancy(key, stated, fitting, fix));
}

Mismatches mismatches_of(const WeightTree& tree, const Model& model) {
  Mismatches found = find_mismatches(expected_in(tree, weights_of(model)), tree);
  // transformers' optional biases, which no blueprint has.
  if (tree.side == Side::kHf && model.architecture.has_unsupported_biases &&
      std::erase_if(found.extra, [](const std::string& name) { return name.ends_with(".bias"); }) ==
          0) {
    found.missing.emplace_back("the biases that config.json asks for");
  }
  return found;
}

}  // namespace tensorferry

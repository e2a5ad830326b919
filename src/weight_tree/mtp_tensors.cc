#include "weight_tree/mtp_tensors.h"

#include <algorithm>

#include "model/blocks/mtp.h"

namespace tensorferry {
namespace {

// What the names of each MTP layer start with.
Strings mtp_prefixes(const WeightTree& tree) {
  const std::string mark = tree.side == Side::kHf ? "eh_proj.weight" : "projection.kernel";
  Strings prefixes;
  for (const auto& [name, tensor] : tree.tensors) {
    if (name.ends_with(mark) && (tree.side == Side::kHf || name.starts_with(kMtpBlock)))
      prefixes.push_back(name.substr(0, name.size() - mark.size()));
    if (tree.side == Side::kHf || !name.starts_with("mtp")) continue;
    // The models without an mtp_block have one module, or a list of them.
    const std::string module = name.substr(0, name.find('.'));
    const bool is_layer =
        module == "mtp" || (module.starts_with("mtp_") && is_digits(module.substr(4)));
    if (is_layer && !is_one_of(module + ".", prefixes)) prefixes.push_back(module + ".");
  }
  return prefixes;
}

}  // namespace

int64_t count_mtp_layers(const WeightTree& tree) { return std::ssize(mtp_prefixes(tree)); }

bool has_mtp_final_norms(const WeightTree& tree) {
  const Strings prefixes = mtp_prefixes(tree);
  const char* norm = tree.side == Side::kHf ? "shared_head.norm.weight" : "final_norm.scale";
  return std::any_of(prefixes.begin(), prefixes.end(), [&](const std::string& prefix) {
    return tree.find(prefix + norm) != nullptr;
  });
}

size_t remove_mtp_layers(WeightTree& tree) {
  size_t removed = std::erase_if(
      tree.hf_only, [](const auto& entry) { return hf_only_kind(entry.first) != HfOnly::kAudio; });
  for (const std::string& prefix : mtp_prefixes(tree)) {
    removed += std::erase_if(tree.tensors,
                             [&](const auto& entry) { return entry.first.starts_with(prefix); });
  }
  return removed;
}

}  // namespace tensorferry

#include "weight_tree/wrappers.h"

#include <algorithm>
#include <optional>

namespace tensorferry {
namespace {

constexpr std::string_view kWrapperModules[] = {"_orig_mod.", "module.", "_fsdp_wrapped_module.",
                                                "_checkpoint_wrapped_module.", "_forward_module."};

// Every model has one of these, so what stands before it is a wrapper's. Longer spellings are
// first.
constexpr std::string_view kOutermostWeights[] = {"model.language_model.embed_tokens.weight",
                                                  "language_model.model.embed_tokens.weight",
                                                  "model.embed_tokens.weight",
                                                  "embed_tokens.weight",
                                                  "language_model.lm_head.weight",
                                                  "lm_head.weight"};

bool starts_part(const std::string& name, size_t at) { return at == 0 || name[at - 1] == '.'; }

size_t find_module(const std::string& name, const std::string& module) {
  size_t at = name.find(module);
  while (at != std::string::npos && !starts_part(name, at)) at = name.find(module, at + 1);
  return at;
}

std::optional<std::string> before_outermost_weight(const std::string& name) {
  for (const std::string_view weight : kOutermostWeights) {
    if (name.ends_with(weight) && starts_part(name, name.size() - weight.size()))
      return name.substr(0, name.size() - weight.size());
  }
  return std::nullopt;
}

}  // namespace

Wrappers::Wrappers(const std::vector<Tensor>& tensors) {
  // A large mixture has a quarter of a million names, so each is passed over only once.
  for (const Tensor& tensor : tensors) {
    const std::string_view name = tensor.name;
    for (size_t at = 0; at < name.size(); ++at) {
      if (!starts_part(tensor.name, at)) continue;
      for (const std::string_view module : kWrapperModules) {
        if (name[at] == module[0] && name.substr(at).starts_with(module)) modules_.emplace(module);
      }
    }
  }
  // An MTP layer has an embedding too, further in.
  std::optional<std::string> shortest;
  for (const Tensor& tensor : tensors) {
    const std::optional<std::string> prefix = modules_.empty()
                                                  ? before_outermost_weight(tensor.name)
                                                  : before_outermost_weight(unwrapped(tensor.name));
    if (prefix && (!shortest || prefix->size() < shortest->size())) shortest = prefix;
  }
  if (!shortest || shortest->empty()) return;
  const auto has_prefix = [&](const Tensor& tensor) {
    return unwrapped(tensor.name).starts_with(*shortest);
  };
  if (std::all_of(tensors.begin(), tensors.end(), has_prefix)) prefix_ = *shortest;
}

std::string Wrappers::unwrapped(const std::string& name) const {
  std::string plain = name;
  for (const std::string& module : modules_) {
    for (size_t at = 0; (at = find_module(plain, module)) != std::string::npos;)
      plain.erase(at, module.size());
  }
  return plain.erase(0, prefix_.size());
}

Strings Wrappers::found() const {
  Strings all(modules_.begin(), modules_.end());
  if (!prefix_.empty()) all.push_back(prefix_);
  return all;
}

}  // namespace tensorferry

#include "model/hf_names.h"

namespace tensorferry {

std::string module_tensor_name(const Family& family, const std::string& stored) {
  std::string name = "^" + stored;
  for (const auto* renamings : {&family.hf.saved_names, &family.hf.published_names}) {
    for (const Renaming& one : *renamings) {
      if (contains(name, one.stored)) name = replace_all(name, one.stored, one.in_modules);
    }
  }
  return name.substr(1);
}

std::string published_name(const Family& family, const std::string& name) {
  std::string stored = "^" + name;
  const std::vector<Renaming>& renamings = family.hf.published_names;
  for (auto one = renamings.rbegin(); one != renamings.rend(); ++one) {
    if (contains(stored, one->in_modules))
      stored = replace_all(stored, one->in_modules, one->stored);
  }
  return stored.substr(1);
}

}  // namespace tensorferry

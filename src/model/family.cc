#include "model/family.h"

#include "base/error.h"

namespace tensorferry {

std::string OuterNames::spelled(std::string name) const {
  const std::string module = name.substr(0, name.find('.'));
  const size_t last = module.rfind('_');
  if (last != std::string::npos && is_one_of(module.substr(0, last), lists) &&
      is_digits(module.substr(last + 1)))
    name[last] = '.';
  return name;
}

std::string Family::disagreement(Property property) const {
  if (property == Property::kVisionEpsilon)
    return "MaxText gives a tower the epsilon of the text model, so images will differ slightly.";
  return disagreements.contains(property) ? disagreements.at(property) : "";
}

std::string Family::key_of(Property property, Side side) const {
  const std::map<Property, const char*>& own = side == Side::kHf ? hf.keys : maxtext.keys;
  if (own.contains(property)) return own.at(property);
  return side == Side::kHf ? names_of(property).hf_key : names_of(property).maxtext_key;
}

const Family* find_family(const Settings& all) {
  const ModelSettings settings(all);
  const std::string block = settings.text("decoder_block"_key);
  const Family* usual = nullptr;
  for (const Family& family : families()) {
    if (family.maxtext.decoder_block != block) continue;
    if (family.maxtext.claims == nullptr) {
      usual = &family;
    } else if (family.maxtext.claims(settings)) {
      return &family;
    }
  }
  return usual;
}

const Family& family_of(const Settings& settings) {
  if (const Family* family = find_family(settings)) return *family;
  Strings known;
  for (const Family& family : families()) {
    const std::string& block = family.maxtext.decoder_block;
    if (!is_one_of(block, known)) known.push_back(block);
  }
  fail("decoder_block={} is not supported. These are: {}.", settings.text("decoder_block"),
       join(known, ", "));
}

std::string version_disagreement(const Model& model) {
  const auto explain = model.architecture.family->version_disagreement;
  return explain == nullptr ? "" : explain(model);
}

}  // namespace tensorferry

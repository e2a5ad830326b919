#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "config/settings/settings.h"

// MaxText's settings and files, as scripts/update_maxtext_data.py wrote them into data/.
namespace tensorferry {

// One declared setting. Members of a section are named like lora.lora_rank.
struct Declaration {
  std::string_view key;
  std::string_view schema;    // "train", "rl" or "all".
  std::string_view type;      // Such as int>=0|null, list[str] or {cosine,wsd}.
  std::string_view fallback;  // Its value where no file sets one, as YAML.
};

// Sorted by key. Without a version, those of all versions, with the oldest default of each.
const std::vector<Declaration>& declarations();
const std::vector<Declaration>& declarations(MaxTextVersion version);
// Of the training schema, if both have the key. Null if neither does.
const Declaration* find_declaration(std::string_view key);
const Declaration* find_declaration(std::string_view key, MaxTextVersion version);
// The words of an enumeration's type. None for any other type.
Strings choices_of(std::string_view type);
// Every model_name but "default".
const Strings& model_names();
// MaxText's own spelling of a name in any letter case. A name that it lacks comes back as it is.
std::string spelled_model_name(const std::string& name);

// A file of MaxText's configs/ folder, such as "base.yml" or "models/qwen3-8b.yml".
std::optional<Overrides> builtin_file(const std::string& name, MaxTextVersion version);
// As the oldest version that has it.
std::optional<Overrides> builtin_file(const std::string& name);
// The file that holds a model's settings.
std::string model_file_name(const std::string& model);

// The words of a file under data/, without its comment lines.
Strings embedded_words(std::string_view name);

}  // namespace tensorferry

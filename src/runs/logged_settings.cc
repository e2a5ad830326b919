#include "runs/logged_settings.h"

#include <algorithm>

#include "config/loader/release.h"
#include "config/settings/builtin.h"
#include "config/settings/yaml.h"

namespace tensorferry {
namespace {

constexpr const char* kLoraSection = "lora";

// Python names the member for "llama3.1" LLAMA3_1.
std::string member_name(std::string value) {
  std::replace_if(
      value.begin(), value.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return lowercase(value);
}

// `text` is a value, a member's name, or that name after its class's.
std::string enum_value(const Strings& choices, const std::string& text) {
  if (is_one_of(text, choices)) return text;
  const std::string member = text.substr(text.find('.') + 1);
  for (const std::string& choice : choices) {
    if (member_name(choice) == member_name(member)) return choice;
  }
  return lowercase(member);
}

std::string spelled_as_argument(const std::string& key, const std::string& text) {
  if (text == "True" || text == "False") return lowercase(text);
  if (text == "None") return "null";
  const Declaration* declared = find_declaration(key);
  if (declared == nullptr || key == "model_name") return text;
  if (const Strings choices = choices_of(declared->type); !choices.empty())
    return enum_value(choices, text);
  if (!contains(declared->type, "list")) return text;
  return replace_all(replace_all(replace_all(text, "(", "["), ")", "]"), ",]", "]");
}

// An enumeration is dumped as a call whose last argument is its value or its name.
std::string dumped_text(const YAML::Node& node) {
  const bool is_call = contains(node.Tag(), "python/object/apply") && node.IsSequence();
  return is_call && node.size() > 0 ? yaml_text(node[node.size() - 1]) : yaml_text(node);
}

void add_lora_members(const YAML::Node& section, Overrides& settings) {
  if (!section.IsMap()) return;
  for (const auto& member : section) {
    const std::string name = yaml_text(member.first);
    const std::string key = fmt::format("{}.{}", kLoraSection, name);
    // A pydantic model is dumped with its members one or two levels down.
    if (is_one_of(name, {"state", "__dict__"})) add_lora_members(member.second, settings);
    if (is_kept_setting(key)) settings[key] = spelled_as_argument(key, dumped_text(member.second));
  }
}

}  // namespace

bool is_kept_setting(const std::string& key) {
  return Settings::is_read(key) ||
         is_one_of(key, {kLoraSection, "lora.lora_alpha", "lora.lora_weight_qtype",
                         "load_parameters_path", "load_full_state_path", "chat_template",
                         "chat_template_path", kKeySince027}) ||
         // These decide how a train state is carried.
         is_one_of(key, {"opt_type", "gradient_clipping_threshold", "dropout_rate",
                         "use_random_routing", "quantization"});
}

Overrides settings_from_texts(const std::map<std::string, std::string>& texts) {
  Overrides settings;
  for (const auto& [key, text] : texts) {
    if (key != kLoraSection) {
      settings[key] = spelled_as_argument(key, text);
    } else if (text.starts_with('{')) {
      // A dict is YAML too, but for the backslashes that Python doubles.
      add_lora_members(parse_yaml(replace_all(text, "\\\\", "\\"), key), settings);
    }
  }
  return settings;
}

Overrides settings_from_dump(const Path& file) {
  const YAML::Node root = parse_yaml(read_file(file, kMaxSettingsBytes), file.string());
  if (!root.IsMap()) fail("{} holds no settings.", file.string());
  const YAML::Node base = root["base_config"];
  if (base && !base.IsNull() && !root["emb_dim"]) {
    fail(
        "{} is a config file for MaxText to read, not one that a run saved. Give it as an "
        "argument of its own, before any key=value.",
        file.string());
  }
  Overrides settings;
  for (const auto& entry : root) {
    const std::string key = yaml_text(entry.first);
    if (key == kLoraSection) {
      add_lora_members(entry.second, settings);
    } else if (is_kept_setting(key)) {
      settings[key] = spelled_as_argument(key, dumped_text(entry.second));
    }
  }
  return settings;
}

}  // namespace tensorferry

#include "lora/peft_config.h"

#include <algorithm>
#include <cmath>

#include "base/json_members.h"
#include "base/limits.h"

namespace tensorferry {
namespace {

// The standard library compiles and matches regular expressions by recursion.
constexpr int64_t kMaxPatternBytes = 2048;
constexpr int64_t kMaxRank = 1 << 20;

constexpr const char* kMergeInPeft =
    "Merge it in PEFT, with merge_and_unload and save_pretrained, and convert that model.";
constexpr const char* kRunInPeft = "No weights compute the same, so only PEFT can run it.";

// What is read, and what bears only on training or on how the factors began.
const Strings& understood_options() {
  static const Strings keys = split(
      "peft_type r lora_alpha use_rslora rank_pattern alpha_pattern target_modules exclude_modules "
      "target_parameters layers_to_transform layers_pattern modules_to_save bias "
      "ensure_weight_tying init_lora_weights base_model_name_or_path revision peft_version "
      "task_type auto_mapping inference_mode lora_dropout fan_in_fan_out runtime_config "
      "megatron_core qalora_group_size loftq_config eva_config corda_config astra_config "
      "lora_ga_config",
      ' ');
  return keys;
}

struct RefusedOption {
  const char* key;
  const char* method;
  const char* remedy = kMergeInPeft;
};

constexpr RefusedOption kRefusedOptions[] = {
    {"use_dora", "DoRA"},
    {"use_qalora", "QA-LoRA", "Only PEFT can run it, on its GPTQ base."},
    {"use_bdlora", "BD-LoRA"},
    {"kasa_config", "KaSA"},
    {"velora_config", "VeLoRA"},
    {"monteclora_config", "MonteCLoRA"},
    {"lora_bias", "a bias on lora_B"},
    {"trainable_token_indices", "trainable tokens"},
    {"layer_replication", "replicated layers"},
    {"megatron_config", "Megatron's parallel layers"},
    {"alora_invocation_tokens", "Activated LoRA (aLoRA)", kRunInPeft},
    {"arrow_config", "Arrow routing", kRunInPeft}};

// These take their first factors out of the base, or quantise it.
constexpr std::pair<const char*, const char*> kBaseChangingInitialisations[] = {
    {"pissa", "PiSSA"}, {"olora", "OLoRA"}, {"corda", "CorDA"},
    {"astra", "Astra"}, {"loftq", "LoftQ"}, {"lora_ga", "LoRA-GA"}};

bool is_off(const Json& value) { return value.empty() || value == false; }

void require_plain_initialisation(const HfConfig& config) {
  const Json& value = member(config.json(), "init_lora_weights");
  if (value.is_null() || value.is_boolean()) return;
  const std::string name = lowercase(config.text("init_lora_weights"));
  if (is_one_of(name, {"gaussian", "eva", "orthogonal", "mica", "nora"})) return;
  for (const auto& [start, method] : kBaseChangingInitialisations) {
    if (!name.starts_with(start)) continue;
    fail(
        "{} has init_lora_weights={}. {} changes the base's weights, so these factors do not fit "
        "the base as it was published. If --base is that changed model, set init_lora_weights to "
        "true. Otherwise: {}",
        config.origin(), value.dump(), method, kMergeInPeft);
  }
  fail("{} has init_lora_weights={}, which is not known and may have changed the base. {}",
       config.origin(), value.dump(), kMergeInPeft);
}

void require_plain_lora(const HfConfig& config) {
  const std::string method = config.text("peft_type", "LORA");
  if (method != "LORA") {
    fail("{} has peft_type={}, and only LORA is supported. If PEFT can merge that method: {}",
         config.origin(), method, kMergeInPeft);
  }
  for (const auto& [key, name, remedy] : kRefusedOptions) {
    if (!is_off(member(config.json(), key)))
      fail("{} sets {}, and an adapter with {} is not supported. {}", config.origin(), key, name,
           remedy);
  }
  require_plain_initialisation(config);
  for (const auto& [key, value] : config.json().items()) {
    if (is_off(value) || is_one_of(key, understood_options())) continue;
    fail(
        "{} sets {}, which is not known and may change what the adapter computes. If it does not, "
        "remove it from that file. Otherwise: {}",
        config.origin(), key, kMergeInPeft);
  }
}

double alpha_of(const HfConfig& config, double stated) {
  if (!config.has("lora_alpha")) {
    if (stated != 0) return stated;
    fail("{} has no lora_alpha. Pass lora.lora_alpha= as it was in training.", config.origin());
  }
  const double alpha = config.number("lora_alpha");
  if (stated != 0 && stated != alpha) {
    fail("{} has lora_alpha={}, not lora.lora_alpha={}. Leave that setting out.", config.origin(),
         alpha, stated);
  }
  return alpha;
}

std::optional<std::regex> compiled(const std::string& pattern) {
  if (std::ssize(pattern) > kMaxPatternBytes) return std::nullopt;
  try {
    // Without this flag, matching backtracks and may never end.
    return std::regex(pattern, std::regex::ECMAScript | std::regex_constants::__polynomial);
  } catch (const std::regex_error&) {
    return std::nullopt;
  }
}

// Some adapters list every module, and the expressions would be slow to try on each.
std::string plain_ending(const std::string& pattern) {
  if (pattern.find_first_of("|\\") != std::string::npos) return "";
  const auto is_plain = [](unsigned char letter) { return std::isalnum(letter) || letter == '_'; };
  return {std::find_if_not(pattern.rbegin(), pattern.rend(), is_plain).base(), pattern.end()};
}

}  // namespace

PeftConfig::PeftConfig(const Path& file, double stated_alpha) : file_(HfConfig::read(file)) {
  require_plain_lora(file_);
  rank_ = file_.positive("r");
  require_at_most(rank_, kMaxRank, "ranks", file_.origin());
  alpha_ = alpha_of(file_, stated_alpha);
  const std::string text = read_file(file, kMaxMetadataBytes);
  rank_pattern_ = read_patterns(text, "rank_pattern");
  alpha_pattern_ = read_patterns(text, "alpha_pattern");
  for (const auto& [expression, ending, rank] : rank_pattern_) {
    if (rank < 1 || rank > kMaxRank || rank != std::floor(rank))
      fail("{} has {} in rank_pattern, which is no rank. Correct it.", file_.origin(), rank);
  }
  targets_ = read_modules("target_modules");
  // PEFT then has defaults for each model.
  if (!file_.has("target_modules")) targets_.is_known = false;
  excluded_ = read_modules("exclude_modules");
  parameters_ = read_modules("target_parameters");
  saved_ = read_modules("modules_to_save").endings;
}

double PeftConfig::first_match(const Patterns& patterns, const std::string& module,
                               double otherwise) {
  for (const auto& [expression, ending, value] : patterns) {
    if (module.ends_with(ending) && std::regex_match(module, expression)) return value;
  }
  return otherwise;
}

// The first that matches counts, so they are kept in the order of the file.
PeftConfig::Patterns PeftConfig::read_patterns(const std::string& text, const char* key) const {
  Patterns patterns;
  if (!file_.has(key)) return patterns;
  if (!member(file_.json(), key).is_object())
    fail("{} in {} must map names to numbers. Correct it.", key, file_.origin());
  parse_json_members(text, file_.origin(), key, [&](const std::string& name, const Json& value) {
    std::optional<std::regex> pattern = compiled(R"((.*\.)?()" + name + ")");
    if (!pattern || !value.is_number()) {
      fail(
          "{} in {} has \"{}\", which must be a number under a regular expression without "
          "look-behind, flags or back-references. List the modules by name instead.",
          key, file_.origin(), name.substr(0, kMaxNameBytes));
    }
    patterns.push_back({*std::move(pattern), plain_ending(name), value.get<double>()});
  });
  return patterns;
}

PeftConfig::Modules PeftConfig::read_modules(const char* key) const {
  Modules modules;
  if (member(file_.json(), key).is_string()) {
    const std::string text = file_.text(key);
    if (lowercase(text) != "all-linear") modules.pattern = compiled(text);
    modules.is_known = modules.pattern.has_value();
  } else if (file_.has(key)) {
    modules.endings = file_.list(key);
  }
  return modules;
}

bool PeftConfig::Modules::match(const std::string& module) const {
  if (pattern) return std::regex_match(module, *pattern);
  return std::any_of(endings.begin(), endings.end(), [&](const std::string& ending) {
    return module.ends_with(ending) &&
           (module.size() == ending.size() || module[module.size() - ending.size() - 1] == '.');
  });
}

int64_t PeftConfig::rank_of(const std::string& module) const {
  return std::llround(first_match(rank_pattern_, module, static_cast<double>(rank_)));
}

double PeftConfig::scale_of(const std::string& module) const {
  const auto rank = static_cast<double>(rank_of(module));
  return first_match(alpha_pattern_, module, alpha_) /
         (file_.flag("use_rslora") ? std::sqrt(rank) : rank);
}

std::optional<bool> PeftConfig::targets(const std::string& module, int64_t layer) const {
  if (!targets_.is_known || !excluded_.is_known) return std::nullopt;
  const auto is_around = [&](const std::string& saved) {
    return contains("." + module + ".", "." + saved + ".");
  };
  if (excluded_.match(module) || std::any_of(saved_.begin(), saved_.end(), is_around) ||
      !targets_.match(module))
    return false;
  const Json& layers = member(file_.json(), "layers_to_transform");
  if (layers.empty() || targets_.pattern || is_one_of(module, targets_.endings)) return true;
  return std::find(layers.begin(), layers.end(), Json(layer)) != layers.end();
}

bool PeftConfig::targets_parameter(const std::string& parameter) const {
  return parameters_.match(parameter);
}

bool PeftConfig::saves(const std::string& module) const {
  return std::any_of(saved_.begin(), saved_.end(),
                     [&](const std::string& ending) { return module.ends_with(ending); });
}

}  // namespace tensorferry

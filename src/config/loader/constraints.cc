#include "config/loader/constraints.h"

#include <algorithm>
#include <cmath>

#include "base/embedded.h"
#include "config/settings/builtin.h"
#include "config/settings/scaling.h"
#include "config/settings/value.h"

namespace tensorferry {
namespace {

// One word of data/constraints.txt. A lone key has no operator, and its negation has "!".
struct Term {
  std::string left;
  std::string op;
  std::string right;
};
using Alternatives = std::vector<Term>;

Term parse_term(const std::string& word) {
  if (word.starts_with('!')) return {word.substr(1), "!"};
  const size_t start = word.find_first_of("!=<>%~");
  if (start == std::string::npos) return {word};
  const size_t end = word.find_first_not_of("!=<>%~", start);
  return {word.substr(0, start), word.substr(start, end - start), word.substr(end)};
}

std::vector<Alternatives> parse_terms(std::string_view text) {
  std::vector<Alternatives> all;
  bool follows_or = false;
  for (const std::string& word : split(text, ' ')) {
    if (word.empty()) continue;
    if (word != "or") (follows_or ? all.back() : all.emplace_back()).push_back(parse_term(word));
    follows_or = word == "or";
  }
  return all;
}

// The devices along these axes at one level of the mesh, with a -1 filled in.
double level_size(const Config& config, const std::string& level, double total,
                  const Strings& axes) {
  const Json& names = config["mesh_axes"];
  const Json& sizes = config[level + "_parallelism"];
  if (!names.is_array() || !sizes.is_array() || sizes.size() != names.size()) return 1;
  double stated = 1;
  for (const Json& size : sizes) stated *= std::max(1.0, size.get<double>());
  const double rest = std::fmod(total, stated) == 0 ? total / stated : 1;
  double product = 1;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (is_one_of(value_text(names[i]), axes))
      product *= std::max(1.0, sizes[i] == -1 ? rest : sizes[i].get<double>());
  }
  return product;
}

double filled_size(const Config& config, const Strings& axes) {
  const double slices = std::max(1.0, config.number("num_slices"));
  return level_size(config, "ici", config.number("num_target_devices") / slices, axes) *
         level_size(config, "dcn", slices, axes);
}

// The values that constraints need and that are no settings.
Json worked_out(const Config& config) {
  const auto size_of = [&](const std::string& axis) {
    const auto at = [&](const char* level) {
      const std::string key = parallelism_key(level, axis);
      return config.values.contains(key) ? config.number(key) : 1;
    };
    return at("ici") == -1 || at("dcn") == -1 ? -1 : at("ici") * at("dcn");
  };
  double experts = 1;
  for (const std::string& axis : first_rule(config, "exp")) experts *= size_of(axis);
  double dcn_size = 1;
  Strings other_axes;
  for (const std::string& key : config.values.own_keys()) {
    if (!key.ends_with("_parallelism") || !config[key].is_number() || config[key] == 1) continue;
    if (key.starts_with("dcn_") && !contains(key, "diloco"))
      dcn_size *= std::abs(config.number(key));
    if (key.starts_with("ici_") && key != "ici_expert_parallelism" && key != "ici_fsdp_parallelism")
      other_axes.push_back(key);
  }
  double smallest_ratio = HUGE_VAL;
  for (const Json& ratio : config["compress_ratios"]) {
    if (ratio.is_number() && ratio != 0)
      smallest_ratio = std::min(smallest_ratio, ratio.get<double>());
  }
  return {{"@context_size", size_of(value_text(config["context_sharding"]))},
          {"@compress_ratio_count", config["compress_ratios"].size()},
          {"@compressed_blocks", std::floor(config.number("max_target_length") / 4)},
          {"@dcn_size", dcn_size},
          {"@fsdp_size", filled_size(config, {"fsdp", "fsdp_transpose"})},
          {"@linear_context_size", size_of("context") * size_of("context_usp_ulysses")},
          {"@rampup_span",
           config.number("per_device_batch_size") - config.number("per_device_batch_size_start")},
          {"@routed_length_shards",
           filled_size(config, first_rule(config, "activation_norm_length_routed"))},
          {"@engram_ngram_size", config["engram_vocab_bases"].size() + 1},
          {"@expert_parallelism", experts == 1 ? Json(1) : Json(experts)},
          {"@rule_for_mlp_moe_out", first_rule(config, "mlp_moe_out")},
          {"@smallest_compress_ratio", smallest_ratio},
          {"@layer_fragments", std::max<int64_t>(1, config.integer("num_diloco_fragments") - 1)},
          {"@length_axes", first_rule(config, "activation_length")},
          {"@maxtext_on_disk", !config.release.folder().empty()},
          {"@other_ici_axes", other_axes},
          {"@rotary_dim",
           std::trunc(config.number("head_dim") * config.number("partial_rotary_factor"))},
          {"@warmup_and_decay_fraction",
           config.number("warmup_steps_fraction") + config.number("wsd_decay_steps_fraction")}};
}

class Evaluator {
 public:
  explicit Evaluator(const Config& config) : config_(config), extra_(worked_out(config)) {}

  // Null if this version of MaxText lacks a setting, so that the demand cannot be its own.
  std::optional<bool> holds(const Alternatives& terms) const {
    if (!std::all_of(terms.begin(), terms.end(), [&](const Term& t) { return is_known(t); }))
      return std::nullopt;
    return std::any_of(terms.begin(), terms.end(), [&](const Term& t) { return holds(t); });
  }

  // `key=value` for each key that the terms name.
  Strings values_in(const Alternatives& terms, bool only_holding) const {
    Strings shown;
    for (const Term& term : terms) {
      for (const std::string& key : only_holding && !holds(term) ? Strings{} : keys_in(term)) {
        const std::string text =
            key[0] == '@' ? fmt::format("{} {}", name(key), text_of(key)) : config_.show(key);
        if (!is_one_of(text, shown)) shown.push_back(text);
      }
    }
    return shown;
  }

  std::string demand(const Term& term) const {
    const std::string left = name(term.left);
    const std::string choices = replace_all(term.right, "|", " or ");
    const bool is_flag = value(term.left).is_boolean();
    if (term.op.empty()) return is_flag ? left + "=true" : "a value for " + left;
    if (term.op == "!") return is_flag ? left + "=false" : "no " + left;
    if (term.op == "=" || term.op == "==") return left + "=" + name(choices);
    if (term.op == "!=")
      return term.right == "null" ? "a value for " + left : left + " other than " + choices;
    if (term.op == "%") return left + " divisible by " + name(term.right);
    if (term.op.ends_with('~')) return left + (term.op == "~" ? " with " : " without ") + choices;
    return left + " " + term.op + " " + name(term.right);
  }

  // For a demand of divisibility, the settings that meet it with the least change.
  Strings nearest(const Term& term) const {
    const double whole = number(term.left);
    const double part = number(term.right);
    if (term.op != "%" || whole < 1 || whole > 0x1p40 || whole != std::floor(whole)) return {};
    Strings options;
    if (config_.values.contains(term.right)) {
      options.push_back(fmt::format(
          "{}={}", term.right, nearest_divisor(std::llround(whole), config_.integer(term.right))));
    }
    if (term.left == "max_target_length" && part >= 1)
      options.push_back(fmt::format("{}={}", term.left, std::ceil(whole / part) * part));
    return options;
  }

 private:
  static std::string name(const std::string& expression) {
    const std::string spaced = replace_all(expression, "*", " * ");
    return contains(spaced, "@") ? replace_all(replace_all(spaced, "@", "the "), "_", " ") : spaced;
  }
  static bool is_numeric(const Term& term) {
    return term.op == "==" || term.op.find_first_of("<>%") != std::string::npos;
  }
  static Strings keys_in(const Term& term) {
    Strings keys = split(is_numeric(term) ? term.left + "*" + term.right : term.left, '*');
    std::erase_if(keys, [](const std::string& key) { return python_number(key).has_value(); });
    return keys;
  }
  const Json& value(const std::string& key) const {
    return key[0] == '@' ? extra_.at(key) : config_[key];
  }
  std::string text_of(const std::string& key) const {
    return value(key).is_number() ? fmt::format("{}", number(key)) : spell(value(key));
  }
  bool is_known(const Term& term) const {
    const Strings keys = keys_in(term);
    return std::all_of(keys.begin(), keys.end(), [&](const std::string& key) {
      return key[0] == '@' || config_.values.contains(key);
    });
  }
  double number(const std::string& expression) const {
    double product = 1;
    for (const std::string& factor : split(expression, '*')) {
      const Json& known = value(factor);
      product *= known.is_number() ? known.get<double>() : python_number(factor).value_or(0);
    }
    return product;
  }
  bool holds(const Term& term) const {
    const std::string& op = term.op;
    if (op.empty() || op == "!") return is_truthy(value(term.left)) == op.empty();
    if (!is_numeric(term)) {
      const std::string text = value_text(value(term.left));
      const bool matches =
          op.ends_with('~') ? contains(text, term.right) : is_one_of(text, split(term.right, '|'));
      return matches != op.starts_with('!');
    }
    const double left = number(term.left);
    const double right = number(term.right);
    if (op == "%") return right != 0 && std::fmod(left, right) == 0;
    return left == right ? op.ends_with('=') : op[0] == (left < right ? '<' : '>');
  }

  const Config& config_;
  Json extra_;
};

void check_line(const Evaluator& evaluator, const Strings& heading, std::string_view line,
                std::vector<Violation>& violations) {
  const size_t arrow = line.find("=> ");
  Strings reasons;
  for (const Alternatives& condition : parse_terms(line.substr(0, arrow))) {
    if (evaluator.holds(condition) != true) return;
    for (std::string& text : evaluator.values_in(condition, true))
      reasons.push_back(std::move(text));
  }
  for (const Alternatives& demand : parse_terms(line.substr(arrow + 3))) {
    if (evaluator.holds(demand) != false) continue;
    Strings wanted;
    for (const Term& term : demand) wanted.push_back(evaluator.demand(term));
    const Strings nearest = evaluator.nearest(demand[0]);
    const std::string given = reasons.empty() ? "" : "with " + join(reasons, " ") + ", ";
    violations.push_back(
        {heading[1], heading[2],
         fmt::format("{}{} needs {}, but has {}", given,
                     heading[0] == "rl" ? "the RL trainer" : "MaxText", join(wanted, ", or "),
                     join(evaluator.values_in(demand, false), " ")),
         fmt::format("Use {}.", join(nearest.empty() ? wanted : nearest, ", or "))});
  }
}

// The lines of every version up to the run's, less those that one of them has dropped.
Strings lines_for(const Release& release) {
  Strings lines;
  for (const std::string& name : maxtext_version_names()) {
    const MaxTextVersion version = parse_maxtext_version(name, "");
    if (!release.is_at_least(version)) break;
    const std::string file =
        version == MaxTextVersion::kE591f30 ? "constraints.txt" : "constraints_" + name + ".txt";
    for (std::string& line : split(embedded_file(file), '\n')) {
      if (line.starts_with('-')) {
        const size_t end = line.find(' ');
        if (release.is_at_least(parse_maxtext_version(line.substr(1, end - 1), file))) continue;
        line.erase(0, end + 1);
      }
      lines.push_back(std::move(line));
    }
  }
  return lines;
}

}  // namespace

int64_t nearest_divisor(int64_t whole, int64_t wanted) {
  const auto distance = [&](int64_t divisor) {
    return std::abs(
        std::log(static_cast<double>(divisor) / std::max(1.0, static_cast<double>(wanted))));
  };
  int64_t best = 1;
  for (int64_t low = 1; low * low <= whole; ++low) {
    for (const int64_t divisor : {low, whole / low}) {
      if (whole % low == 0 && distance(divisor) < distance(best) - 1e-9) best = divisor;
    }
  }
  return best;
}

std::vector<Violation> broken_constraints(const Config& config) {
  std::vector<Violation> violations = pipeline_violations(config);
  const Evaluator evaluator(config);
  const std::string other_schema = config.trainer == Trainer::kRl ? "train" : "rl";
  const std::string model = value_text(config["model_name"]);
  const bool is_later_model =
      !is_one_of(model, choices_of(find_declaration("model_name", config.release.version())->type));
  Strings heading;
  for (const std::string& line : lines_for(config.release)) {
    if (line.starts_with('[')) {
      heading = split(line.substr(1, line.size() - 2), ' ');
    } else if (!line.empty() && line[0] != '#' && heading[0] != other_schema) {
      if (line[0] == '?' && is_later_model) continue;
      check_line(evaluator, heading, line.substr(line[0] == '?' ? 1 : 0), violations);
    }
  }
  return violations;
}

}  // namespace tensorferry

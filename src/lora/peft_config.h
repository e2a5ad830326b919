#pragma once

#include <optional>
#include <regex>

#include "config/hf_config.h"

namespace tensorferry {

// A PEFT adapter's adapter_config.json. Modules are named by their paths in the base.
class PeftConfig {
 public:
  // Refuses every method but LoRA, and each option under which the trained model is not its base
  // plus scale * B * A. `stated_alpha` is 0 unless the user gave one.
  PeftConfig(const Path& file, double stated_alpha);

  const HfConfig& file() const { return file_; }
  int64_t rank() const { return rank_; }
  double alpha() const { return alpha_; }

  int64_t rank_of(const std::string& module) const;
  double scale_of(const std::string& module) const;

  // Whether PEFT would adapt a module of the decoder's `layer`. Unknown under a regular expression
  // that only Python can read.
  std::optional<bool> targets(const std::string& module, int64_t layer) const;
  bool targets_parameter(const std::string& parameter) const;
  // Whether modules_to_save makes it a copy of its own.
  bool saves(const std::string& module) const;

 private:
  // A member of rank_pattern or alpha_pattern.
  struct Pattern {
    std::regex expression;
    std::string ending;  // What every match ends in, as far as that is plain to see.
    double value = 0;
  };
  using Patterns = std::vector<Pattern>;

  // A list of names that end a path, or one regular expression for all of it.
  struct Modules {
    Strings endings;
    std::optional<std::regex> pattern;
    bool is_known = true;

    bool match(const std::string& module) const;
  };

  static double first_match(const Patterns& patterns, const std::string& module, double otherwise);
  Patterns read_patterns(const std::string& text, const char* key) const;
  Modules read_modules(const char* key) const;

  HfConfig file_;
  int64_t rank_ = 0;
  double alpha_ = 0;
  Patterns rank_pattern_;
  Patterns alpha_pattern_;
  Modules targets_;
  Modules excluded_;
  Modules parameters_;
  Strings saved_;
};

}  // namespace tensorferry

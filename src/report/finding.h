#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/shape.h"
#include "base/text.h"

namespace tensorferry {

// Named figures for programs, beside a message for people.
using Fact = std::variant<int64_t, double, std::string, Shape, Strings>;
using Facts = std::map<std::string, Fact>;

enum class Severity : uint8_t { kError, kWarning };

struct Finding {
  Severity severity = Severity::kError;
  std::string code;
  std::string message;
  std::string fix;
  std::string tensor;  // As the checkpoint spells it.
  int64_t layer = -1;
  std::string role;  // The heat map's column.
  Facts facts;

  // Of a difference that was measured: its relative error, or infinity if values are not finite.
  std::optional<double> size() const;
};

// One weight of one layer, in the heat map.
struct Cell {
  std::string role;
  int64_t layer = -1;
  double value = 0;
};

// A tower's hundreds of roles share one.
inline std::string column_of(const std::string& role) {
  return role.starts_with("vision") || role.starts_with("audio") ? role.substr(0, role.find('_'))
                                                                 : role;
}

struct CheckResult {
  std::string name;
  std::string summary;  // What was checked; for a skipped check, why it was not.
  bool skipped = false;
  std::vector<Finding> findings;
  Facts facts;
  std::vector<Cell> cells;
  std::map<std::string, std::vector<Facts>> tables;
  double seconds = 0;

  static CheckResult skip(std::string reason) { return {"", std::move(reason), true}; }
  Finding& error(std::string code, std::string message, std::string fix);
  Finding& warning(std::string code, std::string message, std::string fix);
  bool failed() const;
  std::string status() const;
};

struct Report {
  std::string title;
  std::string path;
  std::string reference;
  std::string model;
  std::vector<CheckResult> checks;
  std::string run_name;       // Only of a trigger's run.
  std::string error_message;  // If the run could not be completed.

  bool failed() const;
  std::string status() const { return failed() ? "FAILURE" : "SUCCESS"; }
};

// "layer 3, expert 5: ", or nothing outside the layers.
std::string place_text(int64_t layer, int64_t expert = -1);

}  // namespace tensorferry

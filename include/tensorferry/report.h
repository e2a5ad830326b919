#pragma once

#include <tensorferry/path.h>
#include <tensorferry/types.h>

#include <map>
#include <variant>

// What the checks found, and the forms in which it can be shown or saved.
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
  // Of the checkpoint and of the reference, where they are steps of a run.
  std::optional<int64_t> step;
  std::optional<int64_t> reference_step;

  bool failed() const;
  std::string status() const { return failed() ? "FAILURE" : "SUCCESS"; }
};

// One screen: a line for each check, then the findings, with those of one kind folded together.
std::string render_text(const Report& report);
std::string render_json(const Report& report);
std::string render_junit(const Report& report);
// One page that needs no other file.
std::string render_html(const Report& report);

using Renderer = std::string (*)(const Report&);
// By extension: .json, .xml or .html.
Renderer renderer_for(const Path& file);
// Replaces the file as a whole.
void save_report(const Report& report, const Path& file);

// A report's last line: its status, its counts, and any check that was skipped.
std::string verdict_of(const Report& report);

// Findings of one check with one code and severity, and of about one size. Errors come first.
struct FindingGroup {
  std::string check;
  std::vector<const Finding*> findings;

  // "and 11 more like it, in layers 1-3, 7"; empty for a single finding.
  std::string others() const;
};
std::vector<FindingGroup> group_findings(const Report& report);

// Safe as text and as an attribute, in XML and in HTML.
std::string escape_markup(std::string_view text);

}  // namespace tensorferry

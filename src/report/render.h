#pragma once

#include "report/finding.h"
#include "storage/file.h"

namespace tensorferry {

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

#include "report/render.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "storage/location.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

// Only a group's first finding is shown, so it must stand for the rest.
class GroupRange {
 public:
  GroupRange(size_t group, double size) : group_(group), least_(size), largest_(size) {}

  size_t group() const { return group_; }
  bool admit(double size) {
    constexpr double kWidestRatio = 10;
    const double least = std::min(least_, size);
    const double largest = std::max(largest_, size);
    if (largest > kWidestRatio * least) return false;
    least_ = least;
    largest_ = largest;
    return true;
  }

 private:
  size_t group_;
  double least_;
  double largest_;
};

}  // namespace

Renderer renderer_for(const Path& file) {
  const std::string extension = lowercase(file.extension().string());
  if (extension == ".json") return render_json;
  if (extension == ".xml") return render_junit;
  if (extension == ".html" || extension == ".htm") return render_html;
  fail("--report {} must end in .json, .xml or .html.", file.string());
}

void save_report(const Report& report, const Path& file) {
  require_writable_kind(file);
  if (is_folder(file)) fail("{} is a folder. Name a file for the report.", file.string());
  // Through a link, or the report that it points to would pass for this one.
  publish_file(real_path(file),
               [&](const Path& staged) { write_file(staged, renderer_for(file)(report)); });
}

std::string verdict_of(const Report& report) {
  size_t errors = 0;
  size_t warnings = 0;
  Strings skipped;
  for (const CheckResult& check : report.checks) {
    if (check.skipped && !check.failed()) skipped.push_back(check.name);
    for (const Finding& finding : check.findings)
      ++(finding.severity == Severity::kError ? errors : warnings);
  }
  if (!report.error_message.empty()) return "FAILURE: " + report.error_message;
  std::string counts = fmt::format("{}: {}, {}", report.status(), count_of(errors, "error"),
                                   count_of(warnings, "warning"));
  if (skipped.empty()) return counts;
  return fmt::format("{}; {} of {} skipped ({})", counts, skipped.size(),
                     count_of(report.checks.size(), "check"), join(skipped, ", "));
}

std::string FindingGroup::others() const {
  if (findings.size() == 1) return "";
  std::set<int64_t> layers;
  for (const Finding* finding : findings) {
    if (finding->layer >= 0) layers.insert(finding->layer);
  }
  const std::string where =
      layers.size() < 2 ? "" : "; in all, layers " + list_some(format_ranges(layers, "-"), 8);
  return fmt::format("and {} more like it{}", findings.size() - 1, where);
}

std::vector<FindingGroup> group_findings(const Report& report) {
  std::vector<FindingGroup> groups;
  for (const Severity severity : {Severity::kError, Severity::kWarning}) {
    for (const CheckResult& check : report.checks) {
      std::map<std::string, std::vector<GroupRange>> kinds;
      for (const Finding& finding : check.findings) {
        if (finding.severity != severity) continue;
        // Each wrong setting is a cause of its own, and so is each kind of weight that stands out.
        const bool is_cause = is_one_of(finding.code, {"wrong-setting", "config-mismatch"});
        std::string kind = is_cause ? finding.message : finding.code;
        if (finding.code == "stands-out") kind += finding.role;
        std::vector<GroupRange>& ranges = kinds[kind];
        const double size = finding.size().value_or(0);
        size_t at = 0;
        while (at < ranges.size() && !ranges[at].admit(size)) ++at;
        if (at == ranges.size()) {
          ranges.emplace_back(groups.size(), size);
          groups.push_back({check.name, {}});
        }
        groups[ranges[at].group()].findings.push_back(&finding);
      }
    }
  }
  return groups;
}

std::string escape_markup(std::string_view text) {
  // The JSON writer knows how to replace what is not UTF-8.
  const std::string valid = Json::parse(format_json(printable(text)));
  // XML forbids U+FFFE and U+FFFF outright.
  std::string escaped = replace_all(
      replace_all(replace_all(valid, "\xEF\xBF\xBE", "?"), "\xEF\xBF\xBF", "?"), "&", "&amp;");
  for (const auto& [plain, entity] : {std::pair("<", "&lt;"), std::pair(">", "&gt;"),
                                      std::pair("\"", "&quot;"), std::pair("'", "&#39;")}) {
    escaped = replace_all(escaped, plain, entity);
  }
  return escaped;
}

}  // namespace tensorferry

#include "base/embedded.h"
#include "base/error.h"
#include "base/units.h"
#include "model_files/tokens.h"
#include "report/changes.h"
#include "report/charts.h"
#include "report/render.h"

namespace tensorferry {
namespace {

// Our messages put commands in backticks.
std::string prose_html(const std::string& text) {
  const Strings parts = split(escape_markup(text), '`');
  if (parts.size() % 2 == 0) return escape_markup(text);
  std::string html;
  for (size_t i = 0; i < parts.size(); ++i)
    html += i % 2 == 0 ? parts[i] : "<code>" + parts[i] + "</code>";
  return html;
}

std::string with_step(const std::string& path, std::optional<int64_t> step) {
  return step ? fmt::format("{} (step {})", path, *step) : path;
}

std::string header(const Report& report) {
  std::string html =
      fmt::format("<h1><span class=\"badge {0}\">{0}</span> tensorferry {1}</h1>\n<dl>",
                  report.status(), report.title);
  for (const auto& [label, text] :
       {std::pair("Run", report.run_name),
        std::pair("Checkpoint", with_step(report.path, report.step)),
        std::pair("Reference", with_step(report.reference, report.reference_step)),
        std::pair("Model", report.model), std::pair("Error", report.error_message)}) {
    if (!text.empty()) html += fmt::format("<dt>{}</dt><dd>{}</dd>", label, escape_markup(text));
  }
  html += "</dl>\n<table class=\"checks\">";
  for (const CheckResult& check : report.checks) {
    html += fmt::format(
        "<tr><th>{0}</th><td><span class=\"badge {1}\">{1}</span></td><td>{2}</td><td "
        "class=\"time\">{3}</td></tr>\n",
        check.name, check.status(), prose_html(check.summary), format_seconds(check.seconds));
  }
  return html + "</table>\n";
}

std::string finding_html(const Finding& finding) {
  const bool names_tensor = finding.tensor.empty() || contains(finding.message, finding.tensor);
  return escape_markup(finding.message) +
         (names_tensor ? "" : fmt::format("<br><code>{}</code>", escape_markup(finding.tensor)));
}

std::string findings(const Report& report) {
  std::string html;
  for (const FindingGroup& group : group_findings(report)) {
    const Finding& first = *group.findings[0];
    html += fmt::format(
        "<div class=\"finding {}\"><p class=\"kind\">{} &middot; {}</p><p>{}</p><p><b>Fix:</b> "
        "{}</p>",
        first.severity == Severity::kError ? "error" : "warning", group.check, first.code,
        finding_html(first), prose_html(first.fix));
    if (group.findings.size() > 1) {
      html += fmt::format("<details><summary>{}</summary><ul>", group.others());
      for (size_t i = 1; i < group.findings.size(); ++i)
        html += fmt::format("<li>{}</li>", finding_html(*group.findings[i]));
      html += "</ul></details>";
    }
    html += "</div>\n";
  }
  return html.empty() ? "" : "<h2>Findings</h2>\n" + html;
}

std::string decodes(const Report& report) {
  std::string html;
  for (const CheckResult& check : report.checks) {
    if (!check.tables.contains("decodes")) continue;
    for (const Facts& row : check.tables.at("decodes")) {
      html += "<dl>";
      for (const char* key : {"prompt", "continuation", "reference_continuation", "prompt_text",
                              "continuation_text", "reference_continuation_text", "verdict"}) {
        if (!row.contains(key)) continue;
        const Shape* ids = std::get_if<Shape>(&row.at(key));
        html += fmt::format("<dt>{}</dt><dd>{}</dd>", replace_all(key, "_", " "),
                            ids == nullptr ? escape_markup(std::get<std::string>(row.at(key)))
                                           : format_tokens(*ids));
      }
      html += "</dl>\n";
    }
  }
  return html.empty() ? "" : "<h2>Continuations</h2>\n" + html;
}

}  // namespace

std::string render_html(const Report& report) {
  const CheckResult* changes = changes_in(report);
  const std::string charts =
      changes != nullptr ? changes_html(*changes) : error_plot(report) + heat_map(report);
  return fmt::format(
      "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
      "<title>{}: {}</title>\n<style>\n{}</style></head>\n<body>\n{}{}{}{}"
      "<footer>{}</footer></body></html>\n",
      report.status(), escape_markup(report.path), embedded_file("report.css"), header(report),
      findings(report), charts, decodes(report), escape_markup(verdict_of(report)));
}

}  // namespace tensorferry

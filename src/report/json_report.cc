#include <chrono>
#include <set>

#include "base/json.h"
#include "report/changes.h"
#include "report/render.h"

namespace tensorferry {
namespace {

Json json_of(const Facts& facts) {
  Json object = Json::object();
  for (const auto& [name, fact] : facts)
    object[name] = std::visit([](const auto& value) { return Json(value); }, fact);
  if (member(object, "layer") == -1) object["layer"] = nullptr;
  return object;
}

Json json_of(const CheckResult& check, const Finding& finding) {
  Json object = json_of(finding.facts);
  object.update({{"check", check.name},
                 {"severity", finding.severity == Severity::kError ? "error" : "warning"},
                 {"code", finding.code},
                 {"tensor", finding.tensor.empty() ? Json() : Json(finding.tensor)},
                 {"layer", finding.layer < 0 ? Json() : Json(finding.layer)},
                 {"message", finding.message},
                 {"fix", finding.fix}});
  return object;
}

Json json_of(const std::optional<int64_t>& step) { return step ? Json(*step) : Json(); }

// Its changes go to the top of the report instead.
Json json_of(const CheckResult& check) {
  Json object = json_of(check.facts);
  object.update({{"name", check.name},
                 {"status", check.status()},
                 {"summary", check.summary},
                 {"seconds", check.seconds}});
  if (check.status() == "SKIPPED") object["reason"] = check.summary;
  for (const auto& [name, rows] : check.tables) {
    if (name == kChanges) continue;
    for (const Facts& row : rows) object[name].push_back(json_of(row));
  }
  return object;
}

// What the poller of MaxText's pipeline reads, from each of its phases.
Json upstream_fields(const Report& report) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::map<std::string, std::string> tasks = {{"shapes", "checkpoint_shape_validation"},
                                                    {"trace", "mock_tensor_validation"},
                                                    {"forward", "forward_pass_validation"}};
  const std::string first = report.checks.empty() ? "shapes" : report.checks[0].name;
  const std::string task = tasks.contains(first) ? tasks.at(first) : "checkpoint_validation";
  Json fields = {{"run_name", report.run_name},
                 {"task", task},
                 {"stage", task},
                 {"timestamp", now.count()},
                 {"success", !report.failed()},
                 {"checkpoint_used", report.path},
                 {"stdout", render_text(report)}};
  std::set<std::string> mismatched;
  bool shapes_failed = false;
  std::string first_error = report.error_message;
  for (const CheckResult& check : report.checks) {
    if (check.facts.contains("logits_shape")) {
      const std::string shape = format_shape(std::get<Shape>(check.facts.at("logits_shape")));
      fields["output_shape"] = "(" + shape.substr(1, shape.size() - 2) + ")";
    }
    shapes_failed |= check.name == "shapes" && check.failed();
    for (const Finding& finding : check.findings) {
      if (finding.severity != Severity::kError) continue;
      if (first_error.empty()) first_error = finding.message;
      if (check.name == "shapes" && !finding.tensor.empty()) mismatched.insert(finding.tensor);
    }
  }
  fields.update({{"mismatches_found", shapes_failed},
                 {"mismatched_layers", mismatched},
                 {"stderr", report.failed() ? first_error : "Success"}});
  if (report.failed()) fields["error_message"] = first_error;
  return fields;
}

}  // namespace

std::string render_json(const Report& report) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  Json root = {{"schema", 1},
               {"status", report.status()},
               {"path", or_null(report.path)},
               {"reference", or_null(report.reference)},
               {"step", json_of(report.step)},
               {"reference_step", json_of(report.reference_step)},
               {"model", or_null(report.model)},
               {"checks", Json::array()},
               {"findings", Json::array()}};
  for (const CheckResult& check : report.checks) {
    root["checks"].push_back(json_of(check));
    for (const Finding& finding : check.findings)
      root["findings"].push_back(json_of(check, finding));
  }
  if (const CheckResult* changes = changes_in(report)) {
    for (const Facts& row : changes->tables.at(kChanges)) root[kChanges].push_back(json_of(row));
  }
  if (!report.error_message.empty()) root["error_message"] = report.error_message;
  if (!report.run_name.empty()) root.update(upstream_fields(report));
  return format_json(root);
}

}  // namespace tensorferry

#include "commands/report_files.h"

#include <ctime>

#include "base/interrupt.h"
#include "config/hf_config.h"
#include "model_files/companion_files.h"
#include "report/render.h"
#include "storage/location.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

// Whether `file`, or what it links to, is the input or one of the model's own files in it.
bool is_part_of(const Path& file, const Path& input) {
  const Path real = real_path(file);
  for (const std::string& name : Strings{file.filename(), real.filename()}) {
    const bool is_models = is_one_of(name, {kHfConfigFile, kGenerationFile}) ||
                           contains(name, "token") || contains(name, ".index.");
    if (is_models && is_folder(input) && real_path(input / name) == real) return true;
  }
  return real == input;
}

// Saves the report, or else gives the reason why not.
std::string failure_of(const std::function<void()>& save) {
  try {
    save();
    return "";
  } catch (const Interrupted&) {
    throw;
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace

Path report_path(const Given& report, const std::vector<Given>& inputs) {
  if (!report) return {};
  Path file = user_path(*report);
  require_writable_kind(file);
  renderer_for(file);
  for (const Given& input : inputs) {
    if (!input || input->empty() || (contains(*input, "://") && !is_remote(file))) continue;
    if (is_part_of(file, real_path(user_path(*input))))
      fail("--report {} would overwrite an input. Choose another name.", file.string());
  }
  return file;
}

void report_error(const std::exception& error, Report& report, const Path& file, Notes& notes) {
  report.error_message = hide_tokens(error.what());
  if (file.empty()) return;
  // The disk that ended the run may refuse the report too, which must not hide the first error.
  if (const std::string failure = failure_of([&] { save_report(report, file); }); !failure.empty())
    notes.warn(failure);
}

std::string leave_trigger_report(const Trigger& trigger, Report report, Notes& notes) {
  if (report.run_name.empty()) report.run_name = "unknown_run";
  std::string name = report.run_name.substr(0, 100);
  for (char& c : name) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '-' && c != '.') c = '_';
  }
  const auto save_in = [&](const std::string& folder) {
    const Path place = user_path(folder);
    const std::string text = render_json(report);
    Path file;
    // Runs that end in one second take the next free ones, since readers parse this name.
    for (std::time_t time = std::time(nullptr); file.empty() || !publish_if_absent(file, text);
         ++time)
      file = place / fmt::format("report_{}_{}.json", name, time);
    notes.say("the report is in " + file.string());
  };
  const std::string& folder = trigger.report_folder;
  const std::string failure = folder.empty() ? "" : failure_of([&] { save_in(folder); });
  if (folder.empty() || !failure.empty()) save_in("reports");
  if (failure.empty()) return "";
  std::string message = "report_gcs_dir cannot be used, so the report stays here: " + failure;
  if (contains(folder, "://")) return message;
  notes.warn(message);
  return "";
}

}  // namespace tensorferry

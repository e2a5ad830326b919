#include "runs/run_settings.h"

#include <algorithm>

#include "config/loader/config_file.h"
#include "formats/orbax/steps.h"
#include "runs/event_file.h"
#include "runs/logged_settings.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

constexpr std::string_view kEventPrefix = "events.out.tfevents.";

bool is_event_file(const Path& file) { return file.filename().native().starts_with(kEventPrefix); }

// The second in which the file was created, as its name has it. 0 if it does not.
double time_in_name(const Path& file) {
  const std::string rest = file.filename().native().substr(kEventPrefix.size());
  const std::string digits = rest.substr(0, rest.find('.'));
  return is_digits(digits) && digits.size() < 16 ? std::stod(digits) : 0;
}

// Oldest first. MaxText writes to a folder with the run's name, and Tunix beside that folder.
std::vector<Path> event_files(const Path& run) {
  const Path top = run / "tensorboard";
  std::vector<Path> files;
  for (const std::string& name : is_folder(top) ? list_folder(top) : Strings{}) {
    if (is_event_file(name)) {
      files.push_back(top / name);
    } else if (is_folder(top / name)) {
      for (const std::string& inner : list_folder(top / name)) {
        if (is_event_file(inner)) files.push_back(top / name / inner);
      }
    }
  }
  std::stable_sort(files.begin(), files.end(),
                   [](const Path& a, const Path& b) { return time_in_name(a) < time_in_name(b); });
  return files;
}

// One start of a run, as an event file shows it.
struct Start {
  RunSettings settings;
  EventHead head;

  bool is_usable() const { return !head.is_damaged && settings.values.contains("model_name"); }
  // Without the time of the save, only the steps can tell.
  bool precedes(const SavedStep& step) const {
    if (step.time) return head.start_time <= *step.time;
    return !step.number || head.first_step.value_or(INT64_MAX) <= *step.number;
  }
};

Start read_start(const Path& file) {
  Start start{{file}};
  try {
    start.head = read_event_head(file, is_kept_setting);
    start.settings.values = settings_from_texts(start.head.texts);
  } catch (const InputError&) {
    start.head.is_damaged = true;
  }
  return start;
}

// Each restart adds a file. The step was saved under the last start before it.
std::optional<RunSettings> from_event_files(const Path& run, const Path& tree, Notes& notes) {
  const SavedStep step = saved_step_of(tree);
  // Under Tunix, every start leaves files without settings too.
  const bool is_of_tunix = tree.filename() == "model_params";
  std::vector<Path> files = event_files(run);
  // Files from after the save are a last resort, so those of a long run are not all read.
  const auto later = std::find_if(files.begin(), files.end(), [&](const Path& file) {
    return step.time && time_in_name(file) > *step.time;
  });
  std::reverse(files.begin(), later);

  std::optional<RunSettings> found;
  Strings passed_over;
  std::string doubt;
  for (const Path& file : files) {
    const bool is_later = step.time && time_in_name(file) > *step.time;
    if (found && is_later) break;
    Start start = read_start(file);
    if (!start.is_usable()) {
      const bool is_cut = start.head.is_damaged || !start.head.texts.empty();
      const bool is_lost_start =
          is_cut || (!is_of_tunix && file.parent_path().parent_path() == run / "tensorboard");
      if (!is_lost_start) continue;  // Tunix's metrics, which never hold settings.
      passed_over.push_back(fmt::format("{} ({})", file.filename().string(),
                                        is_cut ? "cut short or damaged" : "no settings"));
      if (!is_later)
        doubt = fmt::format("the settings in {} cannot be read", file.filename().string());
      continue;
    }
    found = start.settings;
    const bool precedes = start.precedes(step);
    found->doubt = precedes ? doubt : "that file was begun after this step was saved";
    if (precedes) break;
  }
  if (!passed_over.empty()) {
    notes.say(fmt::format("passing over {} in {}.", list_some(passed_over),
                          (run / "tensorboard").string()));
  }
  return found || doubt.empty() ? found : RunSettings{.doubt = doubt};
}

std::optional<RunSettings> from_dump(const Path& file, const Path& tree, Notes& notes) {
  if (!is_file(file)) return std::nullopt;
  try {
    RunSettings settings{file, settings_from_dump(file)};
    if (!settings.values.contains("model_name")) fail("it has no model_name.");
    const Steps steps = finished_steps(tree);
    if (!steps.empty() && steps.rbegin()->first != saved_step_of(tree).number)
      settings.doubt = "each restart writes that file anew, and the run has later steps";
    return settings;
  } catch (const InputError& error) {
    notes.say(fmt::format("passing over {}: {}", file.string(), error.what()));
    return std::nullopt;
  }
}

std::optional<RunSettings> from_run_folder(const Path& run, const Path& tree, Notes& notes) {
  std::optional<RunSettings> found = from_event_files(run, tree, notes);
  if (found && !found->values.empty()) return found;
  std::optional<RunSettings> dumped = from_dump(run / "config.yml", tree, notes);
  return dumped ? dumped : found;
}

// MaxText saves to RUN/checkpoints/STEP/ITEM, and its RL trainer to
// RUN/checkpoints/actor/STEP/ITEM.
std::optional<Path> run_folder_of(const Path& tree) {
  for (Path folder : {tree, real_path(tree)}) {
    for (int level = 0; level < 3; ++level) {
      folder = folder.parent_path();
      if (folder.filename() == kCheckpointsFolder) return folder.parent_path();
    }
  }
  return std::nullopt;
}

}  // namespace

std::string RunSettings::text(const std::string& key) const { return stated_text({}, values, key); }

std::optional<RunSettings> find_run_settings(const Path& tree, Notes& notes) {
  const std::optional<Path> run = run_folder_of(tree);
  if (!run) return std::nullopt;
  try {
    return from_run_folder(*run, tree, notes);
  } catch (const EnvironmentError& error) {
    // Access may be granted to the checkpoints alone.
    notes.warn(fmt::format("the run's settings cannot be read: {}", error.what()));
    return std::nullopt;
  }
}

RunSettings read_run_settings(const Path& path, const Path& tree, Notes& notes) {
  if (!is_present(path)) fail("--run-config {} does not exist. Check the path.", path.string());
  std::optional<RunSettings> found;
  if (is_folder(path)) {
    found = from_run_folder(path, tree, notes);
  } else if (names_config_file(path)) {
    found = RunSettings{path, settings_from_dump(path)};
  } else if (const Start start = read_start(path); start.is_usable()) {
    found = start.settings;
  }
  if (!found || found->values.empty()) {
    fail(
        "--run-config {} holds no settings of a MaxText run, or is cut short. Give the run's "
        "config.yml, or an event file from the folder with the run's name under tensorboard/.",
        path.string());
  }
  return *found;
}

}  // namespace tensorferry

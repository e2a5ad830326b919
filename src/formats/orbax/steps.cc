#include "formats/orbax/steps.h"

#include <algorithm>

#include "base/json.h"
#include "base/threads.h"
#include "formats/orbax/directory.h"

namespace tensorferry {
namespace {

// The step's folder, given that or a tree in it.
Path step_folder_of(const Path& path) {
  return step_number(path) || !is_orbax_tree(path) ? path : path.parent_path();
}

// The numbered folders of the run that `path` is, or lies in.
std::vector<Path> numbered_folders(const Path& path) {
  if (!is_folder(path)) return {};
  const bool is_inside = is_orbax_tree(path) || is_file(path / kStepMetadataFile);
  if (is_inside && !step_number(step_folder_of(path))) return {};
  const Path root = is_inside ? step_folder_of(path).parent_path() : path;
  std::vector<Path> folders;
  for (const std::string& name : list_folder(root)) {
    if (step_number(name)) folders.push_back(root / name);
  }
  const std::optional<Path> inner = folders.empty() ? folder_toward_steps(root) : std::nullopt;
  return inner ? numbered_folders(*inner) : folders;
}

}  // namespace

std::optional<int64_t> step_number(const Path& folder) {
  std::string name = folder.filename();
  name = name.substr(0, std::min(name.find(".orbax-checkpoint-tmp"), name.find(".partial_save")));
  const std::string digits = name.substr(name.rfind('_') + 1);
  if (!is_digits(digits) || digits.size() > 18 || name.starts_with("ocdbt.")) return std::nullopt;
  return std::stoll(digits);
}

bool is_unfinished(const Path& folder) {
  const std::string name = folder.filename();
  if (contains(name, ".orbax-checkpoint-tmp") || name.ends_with(".partial_save")) return true;
  // A copy of an unfinished save from a bucket has no suffix.
  const Path file = folder / kStepMetadataFile;
  if (is_file(folder / kCommitFile) || !is_file(file)) return false;
  const Json metadata = parse_json_object(read_file(file), file.string());
  return metadata.contains("commit_timestamp_nsecs") &&
         metadata["commit_timestamp_nsecs"].is_null();
}

std::optional<Path> folder_toward_steps(const Path& folder) {
  for (const char* name : {kCheckpointsFolder, "actor"}) {
    if (is_folder(folder / name)) return folder / name;
  }
  return std::nullopt;
}

Steps finished_steps(const Path& path) {
  std::vector<Path> folders = numbered_folders(path);
  parallel_for(is_remote(path) ? kParallelRequests : 1, std::ssize(folders), [&](int64_t i, int) {
    if (!is_folder(folders[i]) || is_unfinished(folders[i])) folders[i].clear();
  });
  Steps steps;
  for (const Path& folder : folders) {
    if (!folder.empty()) steps[*step_number(folder)] = folder;
  }
  return steps;
}

std::string format_steps(const Steps& steps) {
  constexpr size_t kShownAtEachEnd = 5;
  Strings numbers;
  for (const auto& [number, folder] : steps) numbers.push_back(std::to_string(number));
  if (numbers.size() <= 2 * kShownAtEachEnd + 1) return join(numbers, ", ");
  numbers.erase(numbers.begin() + kShownAtEachEnd + 1, numbers.end() - kShownAtEachEnd);
  numbers[kShownAtEachEnd] = "...";
  return fmt::format("{} ({} in all)", join(numbers, ", "), steps.size());
}

bool is_run_root(const Path& path) {
  return !is_orbax_tree(path) && !is_file(path / kStepMetadataFile) &&
         !numbered_folders(path).empty();
}

void fail_no_step(const Path& run, int64_t step) {
  const Steps steps = finished_steps(run);
  if (steps.empty()) fail("{} has no finished step. Wait for a save to complete.", run.string());
  fail("{} has no finished step {}. Choose one of these: {}.", run.string(), step,
       format_steps(steps));
}

Path path_of_step(const Path& path, std::optional<int64_t> step) {
  if (!step || !is_present(path)) return path;
  if (!is_run_root(path)) {
    if (is_folder(path) && step_number(step_folder_of(path)) == step) return path;
    fail("--step {} needs the folder of a run, and {} is one checkpoint. Give the run's folder.",
         *step, path.string());
  }
  for (const Path& folder : numbered_folders(path)) {
    if (step_number(folder) == step && !is_unfinished(folder)) return folder;
  }
  fail_no_step(path, *step);
}

SavedStep saved_step_of(const Path& tree) {
  const Path folder = step_folder_of(tree);
  SavedStep step{step_number(folder)};
  const Path file = folder / kStepMetadataFile;
  if (!is_file(file)) return step;
  const Json metadata = parse_json_object(read_file(file), file.string());
  for (const char* key : {"commit_timestamp_nsecs", "init_timestamp_nsecs"}) {
    if (const Json& time = member(metadata, key); time.is_number())
      step.time = time.get<double>() / 1e9;
  }
  return step;
}

}  // namespace tensorferry

#include "formats/orbax/directory.h"

#include <algorithm>

#include "formats/orbax/ocdbt_encoding.h"
#include "formats/orbax/steps.h"
#include "storage/gcs/bucket.h"

namespace tensorferry {
namespace {

void require_finished(const Path& folder) {
  if (is_unfinished(folder)) {
    fail("{} is a save that did not finish. Use an earlier step.", folder.string());
  }
}

Strings trees_in(const Path& folder) {
  Strings names = list_folder(folder);
  std::erase_if(names, [&](const std::string& name) {
    return name.starts_with("ocdbt.") || name.starts_with('.') || !is_orbax_tree(folder / name);
  });
  return names;
}

Path choose_item(const Path& step, Notes& notes) {
  Strings items = trees_in(step);
  if (items.empty()) fail_damaged("the step {} holds no tree", step.string());
  if (items.size() == 1 && !contains(items[0], "opt")) return step / items[0];
  for (const char* usual :
       {"items", "model_params", "model", "params", "state", "default", "pytree"}) {
    if (std::erase(items, usual) == 0) continue;
    notes.say(fmt::format("reading the item {}, and not {}.", usual, list_some(items)));
    return step / usual;
  }
  fail("{} holds {}. Give the path of the one with the weights.", step.string(), list_some(items));
}

bool is_step(const Path& folder) {
  return is_folder(folder) && (is_orbax_tree(folder) || is_file(folder / kStepMetadataFile) ||
                               !trees_in(folder).empty());
}

// In a bucket Orbax saves under the final name, and the marker alone tells that it has finished.
// But copies of older saves from a disk have none, so its absence counts only beside steps that
// have it.
bool lacks_marker_of_others(const std::vector<Path>& steps) {
  constexpr size_t kStepsCompared = 4;
  const auto has_marker = [](const Path& step) { return is_file(step / kCommitFile); };
  if (!is_remote(steps.back()) || has_marker(steps.back())) return false;
  return std::any_of(steps.end() - std::min(steps.size(), kStepsCompared), steps.end(), has_marker);
}

// Nothing if there are no steps. Older ones are not looked into, since a run may have thousands.
std::optional<Path> latest_finished(const Path& root, Notes& notes) {
  std::vector<Path> steps;
  for (const std::string& name : list_folder(root)) {
    if (step_number(name)) steps.push_back(root / name);
  }
  std::stable_sort(steps.begin(), steps.end(),
                   [](const Path& a, const Path& b) { return step_number(a) < step_number(b); });
  bool has_steps = false;
  for (; !steps.empty(); steps.pop_back()) {
    const Path& step = steps.back();
    if (!is_step(step)) continue;
    has_steps = true;
    if (!is_unfinished(step) && !lacks_marker_of_others(steps)) {
      notes.say(fmt::format("using step {}, the latest finished one in {}.", *step_number(step),
                            root.string()));
      return step;
    }
    notes.say(fmt::format("passing over {}, which did not finish.", step.filename().string()));
  }
  if (has_steps) fail("{} has no finished step. Wait for a save to complete.", root.string());
  return std::nullopt;
}

}  // namespace

bool is_orbax_tree(const Path& folder) {
  return is_file(folder / kTreeMetadataFile) || is_file(folder / ocdbt::kManifestFile) ||
         is_file(folder / kAggregateFile);
}

std::optional<TreeLocation> locate_orbax_tree(const Path& folder, Notes& notes) {
  if (is_orbax_tree(folder)) {
    require_finished(folder);
    require_finished(folder.parent_path());
    // Orbax's v1 API marks the step, and not the tree in it.
    if (folder.native().starts_with(kBucketScheme) && !is_file(folder / kCommitFile) &&
        !is_file(folder.parent_path() / kCommitFile)) {
      notes.warn(
          fmt::format("{} has no {}, so Orbax takes it for unfinished. If it is a whole copy, add "
                      "an empty file of that name.",
                      folder.string(), kCommitFile));
    }
    const std::optional<int64_t> own = step_number(folder);
    return TreeLocation{folder, own ? own : step_number(folder.parent_path())};
  }
  if (!is_file(folder / kStepMetadataFile)) {
    if (const std::optional<Path> step = latest_finished(folder, notes))
      return locate_orbax_tree(*step, notes);
    if (const std::optional<Path> inner = folder_toward_steps(folder))
      return locate_orbax_tree(*inner, notes);
    if (trees_in(folder).empty()) return std::nullopt;
  }
  require_finished(folder);
  return locate_orbax_tree(choose_item(folder, notes), notes);
}

}  // namespace tensorferry

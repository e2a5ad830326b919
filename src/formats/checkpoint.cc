#include "formats/checkpoint.h"

#include <algorithm>

#include "base/error.h"
#include "formats/orbax/directory.h"
#include "formats/orbax/reader.h"
#include "formats/orbax/steps.h"
#include "formats/safetensors/reader.h"

namespace tensorferry {
namespace {

// A hub cache entry holds its model folder under snapshots/.
Path follow_hub_cache(const Path& path) {
  if (is_remote(path) || !is_file(path / "refs/main") || !is_folder(path / "snapshots"))
    return path;
  const std::string commit = read_file(path / "refs/main");
  return path_inside(path / "snapshots", commit.substr(0, commit.find_first_of("\r\n")));
}

[[noreturn]] void fail_no_checkpoint(const Path& folder) {
  for (const std::string& name : list_folder(folder)) {
    if (name == "adapter_model.bin") {
      fail(
          "{} has {}, a pickle, which is never read. Load the adapter with PEFT's "
          "PeftModel.from_pretrained, and save it again with save_pretrained.",
          folder.string(), name);
    }
    if (is_one_of(Path(name).extension().string(), {".bin", ".pth", ".pt", ".gguf"})) {
      fail(
          "{} has {} but no safetensors. Load the model in transformers and save it with "
          "save_pretrained.",
          folder.string(), name);
    }
  }
  fail(
      "{} holds no checkpoint. Expected an Orbax run, step or tree (such as .../0/items), or a "
      "folder with model.safetensors.",
      folder.string());
}

[[noreturn]] void fail_missing(const Path& path) {
  for (const Path& step : {path, path.parent_path()}) {
    if (step_number(step) && !is_present(step) && is_run_root(step.parent_path()))
      fail_no_step(step.parent_path(), *step_number(step));
  }
  fail("{} does not exist. Check the path.", path.string());
}

Checkpoint open_any(const Path& path, Notes& notes, const TensorFilter& wanted) {
  if (!is_folder(path)) {
    if (!is_present(path)) fail_missing(path);
    return open_safetensors(path, notes, wanted);
  }
  // A run's folder may hold such a file too, but then no config.json.
  const bool is_model_folder = !is_orbax_tree(path) && has_safetensors(path) &&
                               (is_present(path / "config.json") ||
                                !is_folder(path / kCheckpointsFolder) || !is_run_root(path));
  if (is_model_folder) return open_safetensors(path, notes, wanted);
  const std::optional<TreeLocation> tree = locate_orbax_tree(path, notes);
  if (!tree) fail_no_checkpoint(path);
  Checkpoint checkpoint = open_orbax_tree(tree->path, wanted);
  checkpoint.step = tree->step;
  return checkpoint;
}

}  // namespace

Checkpoint open_checkpoint(const Path& path, Notes& notes, const TensorFilter& wanted) {
  const TensorFilter all = [](const std::string&) { return true; };
  Checkpoint checkpoint = open_any(follow_hub_cache(path), notes, wanted ? wanted : all);
  std::vector<Tensor>& tensors = checkpoint.tensors;
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    require_at_most(std::ssize(tensor.name), kMaxNameBytes, "bytes in a name", path.native());
    require_at_most(bytes += tensor.bytes(), kMaxDecodedBytes, "bytes of tensors", path.native());
  }
  // They come in long sorted runs, which suit a merge.
  std::stable_sort(tensors.begin(), tensors.end(),
                   [](const Tensor& a, const Tensor& b) { return natural_less(a.name, b.name); });
  const auto twin =
      std::adjacent_find(tensors.begin(), tensors.end(),
                         [](const Tensor& a, const Tensor& b) { return a.name == b.name; });
  if (twin != tensors.end()) {
    fail("{} has two tensors named {}. Rename or remove one.", path.string(), twin->name);
  }
  return checkpoint;
}

}  // namespace tensorferry

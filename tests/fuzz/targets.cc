// The fuzz targets, of which FUZZ_TARGET names one. An InputError is a right answer to bad input.
// Any other exception is a finding, as are a crash, a hang and a large allocation.

#include <bit>
#include <cstdlib>

#include "base/environment.h"
#include "config/loader/config_file.h"
#include "files.h"
#include "formats/checkpoint.h"
#include "formats/orbax/ocdbt_reader.h"
#include "formats/orbax/zarr_array.h"
#include "formats/read_box.h"
#include "identify/lineage.h"
#include "kernels/crc32c.h"
#include "kernels/delta.h"
#include "lora/peft_config.h"
#include "model/hf_model.h"
#include "plans.h"
#include "run_check/planned_run.h"
#include "validate/trigger.h"
#include "weight_tree/known_model.h"
#include "weight_tree/quantization.h"

namespace tensorferry::fuzz {
namespace {

// Larger tensors are valid, and only slow.
constexpr int64_t kReadBytes = 64 * kKiB;

template <typename Step>
void refusing_bad_input(const Step& step) {
  try {
    step();
  } catch (const InputError&) {
    return;
  }
}

void read_values(const Tensor& tensor) {
  if (tensor.bytes() > kReadBytes) return;
  refusing_bad_input([&] {
    if (tensor.storage->chunks().chunk_bytes() > kReadBytes) return;
    Notes notes;
    std::vector<std::byte> values(tensor.bytes());
    read_box(tensor, Box::whole(tensor.shape), values.data(), 1, notes);
  });
}

void ocdbt_database(const Files& files) {
  Strings keys;
  const auto store = open_ocdbt_store(lay_out(files), [&](const std::string& key) {
    keys.push_back(key);
    return true;
  });
  for (const std::string& key : keys) {
    if (!store->find(key)) std::abort();
    refusing_bad_input([&] { read_extent(store->find(key)); });
  }
}

class MemoryStore : public KeyValueStore {
 public:
  explicit MemoryStore(Files files) : files_(std::move(files)) {}
  Extent find(const std::string& key) const override {
    return files_.contains(key) ? Extent::in_memory(key, files_.at(key)) : Extent{};
  }

 private:
  Files files_;
};

void zarr_array(const Files& files) {
  const ZarrStore store{"store", std::make_shared<MemoryStore>(files), files.contains("zarr.json"),
                        files.contains("every-chunk")};
  read_values(open_zarr_array(store, ""));
}

void checkpoint(const Files& files) {
  Notes notes;
  const Path folder = lay_out(files);
  const Checkpoint opened = open_checkpoint(folder, notes);
  for (const Tensor& tensor : opened.tensors) read_values(tensor);
  plan_flat_copy(folder, opened);
}

void trigger(const Files& files) {
  Notes notes;
  Trigger read;
  read_trigger(lay_out(files) / "trigger.json", read, notes);
}

void settings(const Files& files) {
  Notes notes;
  if (files.contains(kHfConfigFile)) {
    architecture_from_hf(HfConfig::read(lay_out(files) / kHfConfigFile));
  } else {
    const Strings words = files.contains("words") ? split(files.at("words"), '\n') : Strings{};
    const Path file = files.contains("run.yml") ? lay_out(files) / "run.yml" : Path();
    if (files.contains("check")) {
      check_run({.file = file, .words = words}, std::nullopt, false, notes);
    } else {
      StatedSettings stated = read_stated_settings(file, parse_overrides(words), notes);
      stated.overrides.emplace("model_name", "qwen3-0.6b");
      model_from_settings(settings_of(stated.overrides, stated.file));
    }
  }
}

// The seed holds bare events, since a fuzzer would not get past their checksums.
std::string as_records(const std::string& events) {
  std::string records;
  const auto append = [&](std::string_view bytes) {
    const uint32_t masked = std::rotr(crc32c(bytes.data(), std::ssize(bytes)), 15) + 0xa282ead8U;
    records.append(bytes).append(reinterpret_cast<const char*>(&masked), sizeof masked);
  };
  for (const std::string& event : split(events, '~')) {
    const uint64_t length = event.size();
    append({reinterpret_cast<const char*>(&length), sizeof length});
    append(event);
  }
  return records;
}

void run_settings(const Files& given) {
  Files files = given;
  if (files.contains("events"))
    files["tensorboard/run/events.out.tfevents.2"] = as_records(files["events"]);
  WeightTree tree;
  tree.checkpoint = {.format = Format::kOrbax,
                     .path = lay_out(files) / "checkpoints/1/items",
                     .encoding = "OCDBT"};
  Notes notes;
  lineage_of_run(tree, {}, notes);
}

void adapter_config(const Files& files) {
  [[maybe_unused]] const PeftConfig config(lay_out(files) / "adapter_config.json", 0);
}

void quantization_config(const Files& files) {
  require_known_quantization(HfConfig::read(lay_out(files) / kHfConfigFile));
}

// The first file is the base and the last is the delta, or else a tensor that one is taken of.
void delta(const Files& files) {
  if (files.empty()) return;
  const auto given = std::as_bytes(std::span(files.rbegin()->second));
  const auto old = std::as_bytes(std::span(files.begin()->second));
  for (const size_t size : {1, 2, 4, 8}) {
    const auto data = given.first(std::min(given.size(), old.size()) / size * size);
    std::vector<std::byte> base(old.begin(), old.begin() + std::ssize(data));
    std::vector<std::byte> patched = base;
    const auto taken = take_delta(data, base.data(), static_cast<int64_t>(size), 1);
    if (!std::ranges::equal(base, data)) std::abort();
    if (taken && (!apply_delta(*taken, patched, static_cast<int64_t>(size)) || patched != base))
      std::abort();
    apply_delta(given, patched, static_cast<int64_t>(size));
  }
}

// Thrown where the product would load libcurl, so that no input can reach a server.
struct WouldUseNetwork {};

}  // namespace
}  // namespace tensorferry::fuzz

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names.
extern "C" void* __wrap_dlopen(const char* /*name*/, int /*flags*/) {
  throw tensorferry::fuzz::WouldUseNetwork();
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tensorferry::fuzz;
  static const std::map<std::string, void (*)(const Files&)> kTargets = {
      {"ocdbt", ocdbt_database},
      {"zarr", zarr_array},
      {"orbax", checkpoint},
      {"safetensors", checkpoint},
      {"trigger", trigger},
      {"settings", settings},
      {"runs", run_settings},
      {"plans", plan_hollow_model},
      {"adapters", adapter_config},
      {"quantization", quantization_config},
      {"deltas", delta}};
  static const auto kTarget = kTargets.at(tensorferry::first_variable({"FUZZ_TARGET"}));
  try {
    refusing_bad_input([&] { kTarget(files_of({reinterpret_cast<const char*>(data), size})); });
  } catch (const WouldUseNetwork&) {
    return 0;
  }
  return 0;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

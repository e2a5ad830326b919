#include "convert/conversion.h"

#include <algorithm>

#include "base/error.h"
#include "config/settings/value.h"
#include "convert/adapter_output.h"
#include "convert/average.h"
#include "convert/fp8_import.h"
#include "convert/orbax_step.h"
#include "convert/output.h"
#include "convert/tunix_output.h"
#include "formats/orbax/directory.h"
#include "identify/peft_source.h"
#include "plan/estimate.h"
#include "plan/quantized_outputs.h"
#include "storage/staged_output.h"

namespace tensorferry {
namespace {

// Metadata up to this size is covered by the allowance above the budget.
constexpr int64_t kFreeMetadataBytes = 16 * kMiB;
// Its place in the schedule, and its receipt.
constexpr int64_t kBytesToTrackATile = 256;

bool holds_orbax_tree(const Path& folder, int depth) {
  if (depth == 0 || !is_folder(folder)) return false;
  const Strings names = list_folder(folder);
  return is_orbax_tree(folder) ||
         std::any_of(names.begin(), names.end(), [&](const std::string& name) {
           return holds_orbax_tree(folder / name, depth - 1);
         });
}

ConvertOptions with_weight_dtype(ConvertOptions options) {
  options.dtype = options.request.dtype_with(options.dtype);
  return options;
}

// Paths are left out: hosts may mount them elsewhere, and what they hold is among the sources.
std::string describe_form(const ConvertOptions& options) {
  std::string text = fmt::format("{} {} {}\n", options.compress, options.shard_bytes,
                                 options.into_existing_folder);
  for (const Overrides* said : {&options.request.file, &options.request.overrides}) {
    for (const auto& [key, value] : *said) {
      if (!key.ends_with("_path") && !key.ends_with("_directory") && !is_secret(key))
        text += fmt::format("{}={}\n", key, value);
    }
  }
  return text;
}

// The base is only read, also where no weights are taken from it.
void protect_base(const ModelSource& source, const ConvertOptions& options) {
  if (options.force && !source.lineage.base.empty())
    check_destination(options.destination, {source.lineage.base}, true);
}

Output train_state_output(const ConvertOptions& options, Notes& notes) {
  if (options.target.value_or(Target::kMaxText) != Target::kMaxText)
    fail("--train-state is for Orbax output. Leave it out, or pass --to maxtext.");
  ModelSource source = open_source(options.source, options.request, JoinBase::kNever, notes);
  if (source.adapter || has_lora_factors(source.tree)) {
    fail("the train state of a LoRA run, such as {}, cannot be carried. Leave --train-state out.",
         options.source.string());
  }
  protect_base(source, options);
  // They are not left out after all.
  source.tree.checkpoint.filtered_out.clear();
  const bool is_tunix =
      options.keeps_tree ? source.tree.is_tunix : options.tree == TreeKind::kTunix;
  return (is_tunix ? tunix_output : maxtext_output)(std::move(source), options, notes);
}

void refuse_fp8(const ConvertOptions& options, const char* output) {
  if (!options.quantization.scheme && !options.request.keeps_fp8()) return;
  fail(
      "{} cannot be written in FP8. Leave out --quantize and any FP8 dtype, or write a whole "
      "model with --to hf.",
      output);
}

Output output_of_one_step(const ConvertOptions& options, Notes& notes) {
  refuse_other_adapters(options.request);
  if (options.tree == TreeKind::kTunix) refuse_fp8(options, "one of Tunix's own models");
  if (options.train_state) refuse_fp8(options, "a train state");
  if (options.train_state) return train_state_output(options, notes);
  const auto require_orbax_options_unused = [&] {
    if (options.compress || options.tree != TreeKind::kLinen) {
      fail(
          "--compress and --tree are for MaxText output. Leave them out, or use convert --to "
          "maxtext.");
    }
    if (options.devices)
      fail("--devices cuts MaxText output. Leave it out, or use convert --to maxtext.");
  };
  if (options.target == Target::kSafetensors) {
    require_orbax_options_unused();
    if (!adapter_path(options.request).empty() || options.request.has_base()) {
      fail("--to safetensors merges no LoRA factors. Leave --base and lora.lora_restore_path out.");
    }
    refuse_fp8(options, "the file of --to safetensors");
    return flat_output(options, notes);
  }
  const JoinBase join = options.target == Target::kPeft ? JoinBase::kNever : JoinBase::kIfGiven;
  ModelSource source = open_source(options.source, options.request, join, notes);
  const bool is_import = source.tree.side == Side::kHf && !source.tree.is_tunix &&
                         (!source.adapter || !adapter_path(options.request).empty());
  if (is_import && !has_peft_adapter(source) &&
      (options.request.has_base() || options.request.run_config))
    notes.warn(
        "a Hugging Face model is what its config.json says, so --base and --run-config have no "
        "effect.");
  protect_base(source, options);
  if (stays_peft_adapter(source, options)) {
    refuse_fp8(options, "an adapter");
    return adapter_output(std::move(source), options, notes);
  }
  if (options.tree == TreeKind::kTunix &&
      options.target.value_or(Target::kMaxText) == Target::kMaxText)
    return tunix_output(std::move(source), options, notes);
  const bool stays_hf = options.quantization.scheme && !asks_for_maxtext_fp8(options.request);
  if (options.target ? options.target == Target::kMaxText : is_import && !stays_hf) {
    return maxtext_output(std::move(source), options, notes);
  }
  require_orbax_options_unused();
  if (options.target == Target::kPeft || has_only_lora_factors(source.tree)) {
    refuse_fp8(options, "an adapter");
    if (options.average > 1) {
      fail(
          "the mean of LoRA factors is not the mean of their updates. To average the merged "
          "models, "
          "pass --base and --to hf.");
    }
    return peft_output(std::move(source), options, notes);
  }
  return hf_output(std::move(source), options, notes);
}

Output plan_output(const ConvertOptions& options, Notes& notes) {
  Output output = options.average
                      ? averaged_output(options, *options.average, output_of_one_step, notes)
                      : output_of_one_step(options, notes);
  require_finite_dequantizing(output.plan);
  return output;
}

// --force replaces an earlier output. It must not take a training run with it.
void refuse_unrelated_folder(const Output& output, const ConvertOptions& options) {
  const Path& folder = output.destination.path;
  check_destination(folder, {options.source}, true);
  for (const std::string& name : list_folder(folder)) {
    if (options.target == Target::kSafetensors) {
      fail("{} is a folder, and --to safetensors writes one file. Name a file.", folder.string());
    }
    if (!is_one_of(name, {"0", std::to_string(output.step), kLinenItem, kWeightsItem}) &&
        holds_orbax_tree(folder / name, 4)) {
      fail("{} holds other checkpoints ({}), so it is not replaced. Name a new folder.",
           folder.string(), name);
    }
  }
}

}  // namespace

Output plan_hf_view(ConvertOptions options, Notes& notes) {
  options.target = Target::kHf;
  Output output = plan_output(with_weight_dtype(options), notes);
  if (output.hf_config.empty()) {
    fail("{} is an adapter, and no whole model. Give the model that it adapts as base=.",
         options.source.string());
  }
  return output;
}

struct Conversion::State {
  State(ConvertOptions given, Notes& notes)
      : options(with_weight_dtype(std::move(given))),
        output(plan_output(options, notes)),
        transfer(std::move(output.plan), notes) {}

  bool replaces() const {
    const Path& path = output.destination.path;
    return options.force ||
           (options.into_existing_folder && is_folder(path) && list_folder(path).empty());
  }

  Destination destination() const {
    Destination whole = output.destination;
    whole.replace = replaces();
    whole.share = options.share;
    whole.options += describe_form(options) + output.target_text;
    whole.is_compressed = options.compress;
    return whole;
  }

  ConvertOptions options;
  Output output;
  Transfer transfer;
  Budget budget;
  std::optional<Schedule> schedule;  // What is expected, once it is asked for.
  bool has_run = false;
  std::optional<DeliveryRun> delivery;
};

Conversion::Conversion(ConvertOptions options, Notes& notes) {
  const int64_t resident_at_start = resident_bytes();
  state_ = std::make_unique<State>(std::move(options), notes);
  const Path& path = output().destination.path;
  check_destination(path, output().destination.sources, true);
  if (is_folder(path)) refuse_unrelated_folder(output(), state_->options);
  check_destination(path, {}, state_->replaces());
  const int64_t plan_bytes = resident_bytes() - resident_at_start +
                             std::ssize(state_->transfer.workload().tasks) * kBytesToTrackATile;
  state_->budget = {state_->options.resources,
                    std::max<int64_t>(0, plan_bytes - kFreeMetadataBytes)};
}

Conversion::Conversion(Conversion&& other) noexcept = default;
Conversion::~Conversion() = default;

const Output& Conversion::output() const { return state_->output; }
const Plan& Conversion::plan() const { return state_->transfer.plan(); }
std::optional<DType> Conversion::dtype() const { return state_->options.dtype; }
const Delivery& Conversion::delivery() const { return state_->delivery.value(); }

const Schedule& Conversion::schedule() const {
  if (state_->has_run) return delivery().schedule();
  if (!state_->schedule) {
    Destination whole = state_->destination();
    whole.share = {};
    state_->schedule = tensorferry::estimate(state_->transfer, whole, state_->budget).schedule;
  }
  return state_->schedule.value();
}

Estimate Conversion::estimate() const {
  return tensorferry::estimate(state_->transfer, state_->destination(), state_->budget);
}

void Conversion::begin(Notes& notes) {
  state_->delivery.emplace(state_->transfer, state_->destination(), notes);
}

void Conversion::run(Notes& notes) {
  const ConvertOptions& options = state_->options;
  if (!state_->delivery) begin(notes);
  state_->delivery->run(state_->budget, notes);
  state_->has_run = true;
  const bool has_seen_all =
      delivery().resumed_bytes() == 0 && options.share.role != WorkShare::Role::kCommit;
  if (options.dtype == DType::kFloat16 && !has_seen_all) {
    notes.warn(
        "what earlier runs wrote may have values too large for float16. Run `tensorferry validate` "
        "on the result.");
  }
  warn_of_overflow(state_->transfer.overflowed(), notes);
}

}  // namespace tensorferry

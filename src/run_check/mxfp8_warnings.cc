#include "run_check/mxfp8_warnings.h"

#include <fmt/core.h>

#include <algorithm>

#include "moe/group_rules.h"

namespace tensorferry {
namespace {

constexpr const char* kSlowerKernel =
    "TransformerEngine then falls back in silence to V1, which copies the group sizes to the host "
    "on each call and cannot run in a CUDA graph.";

// Newer versions give the experts a recipe of their own.
std::string recipe_key(const Config& config) {
  return config["te_moe_block"] == true ? "te_gmm_quantization" : "quantization";
}

std::string input_key(const Config& config) {
  return config.integer("moe_expert_input_dim") > 0 ? "moe_expert_input_dim" : "emb_dim";
}

std::string hidden_key(const Config& config) {
  if (config.integer("padded_base_moe_mlp_dim") > 0) return "padded_base_moe_mlp_dim";
  const Json& block = config["decoder_block"];
  const bool uses_mlp_dim = block == "mixtral" || block == "gpt_oss";
  return uses_mlp_dim || config.integer("moe_mlp_dim") <= 0 ? "mlp_dim" : "moe_mlp_dim";
}

// Each width is K in one of an expert's GEMMs and N in another.
void check_width(const PlannedRun& run, const std::string& key, const Split& split,
                 CheckResult& result) {
  const int64_t whole = run.config.integer(key);
  const int64_t least = moe::dimension_multiple(moe::Recipe::kMxfp8V1);
  const int64_t best = moe::dimension_multiple(moe::Recipe::kMxfp8V2);
  if (whole % (best * split.shards) == 0) return;

  std::string width = run.config.show(key);
  std::string fix = fmt::format("Make {} a multiple of {}, such as {}", key, best * split.shards,
                                ceil_div(whole, best * split.shards) * best * split.shards);
  if (!run.config["base_" + key].is_null()) fix += ", through base_" + key;
  if (split.shards > 1) {
    const std::string causes = join(split.causes, " and ");
    width += fmt::format(", which {} cuts to {:g} on a device,", causes,
                         static_cast<double>(whole) / static_cast<double>(split.shards));
    if (whole % best == 0) fix += ", or lower " + causes;
  }
  const std::string recipe = run.config.show(recipe_key(run.config));
  if (whole % (least * split.shards) != 0) {
    result.warning("mxfp8-invalid-size",
                   fmt::format("{} is not a multiple of {}, so with {} the experts' grouped GEMM "
                               "is invalid: MXFP8 scales whole blocks of {}.",
                               width, least, recipe, least),
                   fix + ", or choose another recipe.");
  } else {
    result.warning("mxfp8-no-v2",
                   fmt::format("{} is not a multiple of {}, which with {} rules out the MXFP8 V2 "
                               "grouped GEMM. {}",
                               width, best, recipe, kSlowerKernel),
                   fix + ".");
  }
}

// With experts on several devices, each keeps room for more than its share of the rows.
double buffer_factor(const PlannedRun& run) {
  const Config& config = run.config;
  const auto shards = static_cast<double>(run.mesh->split_on("expert").shards);
  if (shards == 1) return 1;
  if (config.number("ragged_buffer_factor") > 0) return config.number("ragged_buffer_factor");
  return std::min(shards, config.number("num_experts") / config.number("num_experts_per_tok"));
}

// A device routes its share of the tokens, and each of them to several experts.
void check_rows(const PlannedRun& run, CheckResult& result) {
  const Config& config = run.config;
  // TransformerEngine's own layer pads the rows.
  if (!run.mesh || config.trainer == Trainer::kRl || config["te_moe_block"] == true) return;
  double tokens = config.number("per_device_batch_size") * config.number("max_target_length") *
                  static_cast<double>(run.mesh->devices());
  for (const Split& split : run.mesh->splits({"activation_batch", "activation_norm_length"})) {
    tokens /= static_cast<double>(split.shards);
  }
  const int64_t rows =
      whole_bytes(tokens * config.number("num_experts_per_tok") * buffer_factor(run) + 1e-6);
  const int64_t least = moe::dimension_multiple(moe::Recipe::kMxfp8V1);
  const int64_t best = moe::dimension_multiple(moe::Recipe::kMxfp8V2);
  if (rows % best == 0) return;
  const std::string what = fmt::format(
      "{}, {} and {} give the experts {} rows on a device", config.show("per_device_batch_size"),
      config.show("max_target_length"), config.show("num_experts_per_tok"), rows);
  const bool invalid = rows % least != 0;
  result.warning(invalid ? "mxfp8-invalid-size" : "mxfp8-no-v2",
                 fmt::format("{}, not a multiple of {}. Unless they are padded, {}.", what,
                             invalid ? least : best,
                             invalid ? "they are invalid in an MXFP8 grouped GEMM"
                                     : "that rules out the MXFP8 V2 grouped GEMM"),
                 fmt::format("Make max_target_length a multiple of {}, or pad the groups.", best));
}

}  // namespace

void warn_of_mxfp8_sizes(const PlannedRun& run, CheckResult& result) {
  const Config& config = run.config;
  if (config.integer("num_experts") <= 1 || config[recipe_key(config)] != "te_mxfp8") return;
  // The experts are then einsums, and there is no grouped GEMM.
  if (config["sparse_matmul"] == false) return;
  // The weights are gathered along every other axis before the GEMM.
  const Split hidden_split = run.mesh ? run.mesh->splits({"mlp_no_fsdp"}).front() : Split{};
  check_width(run, input_key(config), Split{}, result);
  check_width(run, hidden_key(config), hidden_split, result);
  check_rows(run, result);
  if (config["mlp_bias"] == true) {
    result.warning("mxfp8-no-v2",
                   fmt::format("mlp_bias=true rules out the MXFP8 V2 grouped GEMM wherever the "
                               "GEMM itself adds the bias. {}",
                               kSlowerKernel),
                   "Add the bias after the GEMM, or accept V1.");
  }
}

}  // namespace tensorferry

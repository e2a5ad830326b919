#include "model/family.h"

#include "base/error.h"
#include "model/blocks/blocks.h"
#include "model/families/blueprints.h"
#include "model/families/families.h"

namespace tensorferry {

void Family::describe_ends(WeightList& weights) const { add_ends(weights, {}, {}); }

void Family::describe_vision(WeightList& /*weights*/) const {
  fail("use_multimodal=true is unsupported for {}: no vision tower of it is known. Leave it out.",
       names_.title);
}

LayerSlot Family::slot(const Architecture& architecture, int64_t layer) const {
  if (architecture.cycle > 1) return slot_in_cycle(architecture, layer);
  const int64_t block = layer / layers_per_block();
  return {fmt::format("layers_{}", block), "layers", block,
          architecture.layers / layers_per_block()};
}

std::string Family::disagreement(const std::string& property) const {
  return property == kWindowProperty ? "MaxText has no window for this family. Results differ on "
                                       "inputs longer than the window."
                                     : "";
}

void read_window_cycle(const Settings& settings, int64_t pattern, Architecture& a) {
  a.cycle = settings.positive("inhomogeneous_layer_cycle_interval");
  a.windows = cycled_windows(a.layers, pattern, settings.integer("sliding_window_size"));
  // Scanned, each cycle would start the pattern anew.
  if (a.cycle % pattern != 0)
    a.unsupported.push_back(fmt::format("inhomogeneous_layer_cycle_interval={}", a.cycle));
}

void require_scannable(const Model& model) {
  const Architecture& a = model.architecture;
  if (!model.form.scanned) return;
  if (!a.family->scans(model.settings))
    fail("MaxText cannot scan {}. Pass scan_layers=false.", model.name());
  const int64_t left_over = (a.layers - a.unstacked_layers) % a.cycle;
  if (left_over == 0 || a.family->keeps_remainder() || (a.linear && model.variant.nests_cycles))
    return;
  fail(
      "MaxText scans {} in cycles of {} layers, and would drop the last {} of {}. Pass "
      "scan_layers=false.",
      a.family->names().title, a.cycle, left_over, a.layers);
}

LayerSlot slot_in_nested_cycle(const Architecture& a, int64_t layer, const std::string& module) {
  const int64_t cycles = a.layers / a.cycle;
  const int64_t place = layer % a.cycle;
  const std::string unscanned = fmt::format("layers_{}", layer);
  if (layer / a.cycle == cycles)
    return {unscanned, "layers_remainder.local_layers", place, a.layers % a.cycle, "local_layers"};
  if (place == a.cycle - 1) return {unscanned, module + ".global_layer", layer / a.cycle, cycles};
  return {unscanned,       module + ".local_layers",
          layer / a.cycle, cycles,
          "layers",        Dim::slot("local_layers", place, a.cycle - 1)};
}

LayerSlot slot_in_cycle(const Architecture& a, int64_t layer, const char* module) {
  const int64_t cycles = a.layers / a.cycle;
  const bool left_over = layer / a.cycle == cycles;
  return {
      fmt::format("layers_{}", layer),
      fmt::format("{}.{}_{}", left_over ? "layers_remainder" : "layers", module, layer % a.cycle),
      layer / a.cycle, left_over ? 0 : cycles};
}

const std::vector<const Family*>& families() {
  // The first that claims some settings has them, so the special cases of a block come first.
  static const std::vector<const Family*> all = {
      &deepseek3_2(), &qwen3_vl(), &qwen3_vl_moe(), &qwen3_omni(), &qwen3_custom(), &deepseek4(),
      &gemma1(),      &gemma4(),   &gemma4_small(), &gpt3(),       &llama4(),       &envy(),
      &llama(),       &mistral(),  &mixtral(),      &qwen2(),      &qwen3(),        &qwen3_moe(),
      &qwen3_next(),  &qwen3_5(),  &gemma2(),       &gemma3(),     &deepseek2(),    &deepseek3(),
      &gpt_oss(),     &olmo3()};
  return all;
}

const Family& family_of(const Settings& settings) {
  const std::string block = settings.text("decoder_block");
  Strings known;
  for (const Family* family : families()) {
    const std::string& own = family->names().decoder_block;
    if (own == block && family->claims(settings)) return *family;
    if (!is_one_of(own, known)) known.push_back(own);
  }
  fail("decoder_block={} is not supported. These are: {}.", block, join(known, ", "));
}

}  // namespace tensorferry

#include "model/scan_layout.h"

#include "base/error.h"
#include "model/family.h"

namespace tensorferry {
namespace {

std::string numbered(std::string_view module, int64_t number) {
  return fmt::format("{}_{}", module, number);
}

// The number that ends "layers_3", or -1.
int64_t number_in(const std::string& module) {
  const std::string digits = module.substr(module.rfind('_') + 1);
  return is_digits(digits) && digits.size() <= 4 ? std::stoll(digits) : -1;
}

// Layers after the last whole cycle are not stacked.
LayerSlot slot_at_place(const Architecture& a, int64_t layer, const char* module) {
  const int64_t cycles = a.depth() / a.cycle;
  const bool is_left_over = layer / a.cycle == cycles;
  return {numbered("layers", layer),
          fmt::format("{}.{}", is_left_over ? ScanLayout::kRemainder : "layers",
                      numbered(module, layer % a.cycle)),
          layer / a.cycle, is_left_over ? 0 : cycles};
}

LayerSlot slot_in_nested_cycle(const Architecture& a, int64_t layer, const char* stack) {
  const int64_t cycles = a.depth() / a.cycle;
  const int64_t place = layer % a.cycle;
  const char* local = ScanLayout::kLocalLayers;
  LayerSlot slot{numbered("layers", layer), "", layer / a.cycle, cycles};
  if (slot.index == cycles) {
    return {slot.unscanned, fmt::format("{}.{}", ScanLayout::kRemainder, local), place,
            a.depth() % a.cycle, local};
  }
  const bool is_global = place == a.cycle - 1;
  slot.scanned = fmt::format("{}.{}", stack, is_global ? ScanLayout::kGlobalLayer : local);
  if (!is_global) slot.inner = Dim::slot(local, place, a.cycle - 1);
  return slot;
}

LayerSlot slot_by_mlp(const Architecture& a, int64_t layer) {
  const int64_t dense = a.leading_dense_layers();
  const bool is_moe = layer >= dense;
  const std::string stack = is_moe ? "moe_layers" : "dense_layers";
  const int64_t index = is_moe ? layer - dense : layer;
  return {numbered(stack, index), stack, index, is_moe ? a.depth() - dense : dense, stack};
}

LayerSlot slot_after_prefix(const Architecture& a, int64_t layer, bool keeps_remainder) {
  const std::string unscanned = numbered("layers", layer);
  const int64_t place = layer - a.layers_before_cycles;
  const int64_t places = a.depth() - a.layers_before_cycles;
  const int64_t cycles = keeps_remainder ? places / a.cycle : ceil_div(places, a.cycle);
  if (place < 0 || place / a.cycle == cycles) return {unscanned, unscanned};
  return {unscanned, fmt::format("{}.layers_{}", ScanLayout::kBlocks, place % a.cycle),
          place / a.cycle, cycles, ScanLayout::kBlocks};
}

// The m3 back end and Weaver have no decoder.
LayerPath path_at_root(const std::string& outer, const std::string& inner) {
  LayerPath path;
  const std::string list = outer.substr(0, outer.rfind('_'));
  if (outer == "layers" || outer == "scanned_layers") {
    path = {outer};
  } else if (outer == "super_block") {
    path = {outer, inner};
  } else if (number_in(outer) >= 0 &&
             is_one_of(list, {"layers", "prefix_layers", "suffix_layers"})) {
    path = {list, "", number_in(outer)};
  } else {
    return {};
  }
  const bool is_weaver = outer == "scanned_layers" || (list == "layers" && path.index >= 0);
  path.is_on_axis_0 = path.is_always_stacked = !is_weaver;
  return path;
}

// The paths under `decoder` that a family's `own_slot` writes.
std::optional<LayerPath> path_of_own_slot(const std::string& outer, const std::string& inner) {
  if (outer == "cycles") return LayerPath{.stack = outer, .member = inner, .is_on_axis_0 = true};
  if (outer == "dense" || outer == "sparse")
    return LayerPath{.stack = outer, .is_on_axis_0 = true, .is_always_stacked = true};
  if (outer.starts_with("segments_")) return LayerPath{outer, inner};
  // A layer with an engram stands alone, between stacks such as moe_layers_2_3.
  if (contains(outer, "_layers_engram_")) return LayerPath{outer, "", 0};
  if (contains(outer, "_layers_") && number_in(outer.substr(0, outer.rfind('_'))) >= 0)
    return LayerPath{outer};
  return std::nullopt;
}

}  // namespace

LayerSlot ScanLayout::slot(const Architecture& a, const Variant& variant, int64_t layer) const {
  if (nests_since_0_2_7 && variant.nests_cycles) return slot_in_nested_cycle(a, layer, "layers");
  if (kind == kNestedCycle) return slot_in_nested_cycle(a, layer, kBlocks);
  if (kind == kDenseThenMoe) return slot_by_mlp(a, layer);
  if (kind == kBlocksAfterPrefix) return slot_after_prefix(a, layer, keeps_remainder);
  if (kind == kStackPerPlace || a.cycle > 1) return slot_at_place(a, layer, place_module);
  const int64_t block = layer / layers_per_block;
  return {numbered("layers", block), "layers", block, a.depth() / layers_per_block};
}

LayerPath ScanLayout::parse(const std::string& tensor) {
  const Strings parts = split(tensor, '.');
  if (parts.size() < 3) return {};
  if (parts[0] != "decoder") return path_at_root(parts[0], parts[1]);
  const std::string& outer = parts[1];
  const std::string& inner = parts[2];
  if (const std::optional<LayerPath> path = path_of_own_slot(outer, inner)) return *path;
  if (outer == kBlocks || inner == kLocalLayers || inner == kGlobalLayer) return {outer, inner};
  if (!contains(outer, "layers") || contains(outer, "pipeline")) return {};
  // Such modules as layer_scalar are no places.
  const bool is_place = inner.starts_with("layer_") || inner.starts_with("layers_");
  if (const int64_t place = is_place ? number_in(inner) : -1; place >= 0)
    return outer == "layers" ? LayerPath{outer, inner, -1, place} : LayerPath{outer, "", place};
  const int64_t index = number_in(outer);
  return {index < 0 ? outer : outer.substr(0, outer.rfind('_')), "", index};
}

bool can_scan(const Model& model) {
  const auto scans = model.architecture.family->maxtext.scans;
  return scans == nullptr || scans(model.settings);
}

void require_scannable(const Model& model) {
  const Architecture& a = model.architecture;
  if (!model.form.scanned) return;
  if (!can_scan(model)) fail("MaxText cannot scan {}. Pass scan_layers=false.", model.name());
  const ScanLayout& layout = a.family->maxtext.scan;
  const int64_t left_over = (a.depth() - a.layers_before_cycles) % a.cycle;
  const bool nests = layout.nests_since_0_2_7 && model.variant.nests_cycles;
  if (left_over == 0 || layout.keeps_remainder || nests) return;
  fail(
      "MaxText scans {} in cycles of {} layers, and would drop the last {} of {}. Pass "
      "scan_layers=false.",
      a.family->title, a.cycle, left_over, a.depth());
}

}  // namespace tensorferry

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

LayerSlot slot_after_prefix(const Architecture& a, int64_t layer) {
  const std::string unscanned = numbered("layers", layer);
  const int64_t place = layer - a.layers_before_cycles;
  if (place < 0) return {unscanned, unscanned};
  return {unscanned, fmt::format("{}.layers_{}", ScanLayout::kBlocks, place % a.cycle),
          place / a.cycle, ceil_div(a.depth() - a.layers_before_cycles, a.cycle),
          ScanLayout::kBlocks};
}

}  // namespace

LayerSlot ScanLayout::slot(const Architecture& a, const Variant& variant, int64_t layer) const {
  if (nests_since_0_2_7 && variant.nests_cycles) return slot_in_nested_cycle(a, layer, "layers");
  if (kind == kNestedCycle) return slot_in_nested_cycle(a, layer, kBlocks);
  if (kind == kDenseThenMoe) return slot_by_mlp(a, layer);
  if (kind == kBlocksAfterPrefix) return slot_after_prefix(a, layer);
  if (kind == kStackPerPlace || a.cycle > 1) return slot_at_place(a, layer, place_module);
  const int64_t block = layer / layers_per_block;
  return {numbered("layers", block), "layers", block, a.depth() / layers_per_block};
}

LayerPath ScanLayout::parse(const std::string& tensor) {
  const Strings parts = split(tensor, '.');
  if (parts.size() < 3 || parts[0] != "decoder") return {};
  const std::string& outer = parts[1];
  const std::string& inner = parts[2];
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

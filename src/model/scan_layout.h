#pragma once

#include "model/weights.h"

namespace tensorferry {

// Where MaxText keeps a layer, under the layout's root.
struct LayerSlot {
  std::string unscanned;
  std::string scanned;
  int64_t index = 0;
  int64_t stacked = 0;  // The layers in that stack; 0 where the scanned model does not stack it.
  std::string logical = "layers";
  std::optional<Dim> inner;  // Its place in a stack within that stack.
};

// What a tensor's path says of its layer.
struct LayerPath {
  std::string stack;   // Such as "layers" or "moe_layers". It is empty outside the layers.
  std::string member;  // In a scanned cycle, such as "layers_3" or "global_layer".
  int64_t index = -1;  // Of a layer that is not stacked.
  int64_t place = -1;  // In its cycle, where each place has a stack of its own.
  // As in its family's ScanLayout.
  bool is_on_axis_0 = false;
  bool is_always_stacked = false;

  bool is_stacked() const { return !stack.empty() && index < 0; }
};

// How a family's layers are named and stacked. It writes their paths, and reads them.
struct ScanLayout {
  enum Kind : uint8_t {
    kOneStack,           // layers; with a cycle, as kStackPerPlace
    kStackPerPlace,      // layers.layers_0, layers.layers_1 and so on, for each place in the cycle
    kDenseThenMoe,       // dense_layers and moe_layers
    kNestedCycle,        // scanned_blocks.local_layers, with two layer axes, and .global_layer
    kBlocksAfterPrefix,  // layers_0 and so on unstacked, and then scanned_blocks.layers_0 and _1
  };

  Kind kind = kOneStack;
  const char* place_module = "layers";
  int64_t layers_per_block = 1;  // Hugging Face layers in one of MaxText's.
  // Whether MaxText builds the layers after the last whole cycle, when it scans.
  bool keeps_remainder = false;
  // Whether MaxText 0.2.7 scans it as layers.local_layers and layers.global_layer instead.
  bool nests_since_0_2_7 = false;
  const char* root = "decoder.";
  bool is_on_axis_0 = false;       // Whatever param_scan_axis says.
  bool is_always_stacked = false;  // Whatever scan_layers says.
  // In place of `kind`, for a layout that only one family has.
  LayerSlot (*own_slot)(const Model&, int64_t layer) = nullptr;

  LayerSlot slot(const Architecture& architecture, const Variant& variant, int64_t layer) const;

  // Of any family. A pipeline's stages count as outside the layers.
  static LayerPath parse(const std::string& tensor);

  static constexpr const char* kRemainder = "layers_remainder";
  static constexpr const char* kBlocks = "scanned_blocks";
  static constexpr const char* kLocalLayers = "local_layers";
  static constexpr const char* kGlobalLayer = "global_layer";
};

// Whether MaxText can scan this model at all.
bool can_scan(const Model& model);

// Refuses a scanned model that MaxText would refuse, or drop layers from.
void require_scannable(const Model& model);

}  // namespace tensorferry

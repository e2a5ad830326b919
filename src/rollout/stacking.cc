#include "rollout/stacking.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "model/family.h"

namespace tensorferry {
namespace {

constexpr const char* kDenseKey = "first_num_dense_layers";
constexpr const char* kAxisKey = "param_scan_axis";
constexpr const char* kRemainder = ScanLayout::kRemainder;

// The depth of scanned blocks is found otherwise. Layers that are left over count as unstacked.
LayerPath path_in_stack(const std::string& name) {
  LayerPath path = ScanLayout::parse(name);
  if (path.stack == kRemainder) path.index = std::max<int64_t>(path.index, 0);
  return path.stack == ScanLayout::kBlocks ? LayerPath{} : path;
}

// Vectors have no axis beyond 1, and keep their layers on their last.
int64_t extent_on(const Shape& shape, size_t axis) {
  return shape[std::min(axis, shape.size() - 1)];
}

[[noreturn]] void refuse_cycle(int64_t cycle, int64_t depth) {
  Strings cycles;
  for (int64_t length = 1; length <= depth; ++length) {
    if (depth % length == 0) cycles.push_back(std::to_string(length));
  }
  const int64_t below = depth / cycle * cycle;
  fail(
      "{}={} does not divide the depth, {}={}. These cycles would work: {}; so would a depth of "
      "{}{}.",
      kCycleKey, cycle, kDepthKey, depth, join(cycles, ", "),
      below > 0 ? fmt::format("{} or ", below) : "", below + cycle);
}

}  // namespace

Stacking::Stacking(const WeightTree& tree, Settings settings, Overrides stated)
    : settings_(std::move(settings)), stated_(std::move(stated)) {
  for (const auto& [name, tensor] : tree.tensors) {
    const LayerPath position = path_in_stack(name);
    if (position.stack.empty() || (position.index < 0 && tensor.shape.size() < 2)) continue;
    members_.push_back({position.stack, position.index, tensor.shape});
    slots_ = std::max(slots_, position.place + 1);
    has_plain_stack_ |= position.index < 0 && position.place < 0;
  }
  scan_axis_ = find_scan_axis();
}

bool Stacking::is_stacked(const std::string& name) { return path_in_stack(name).is_stacked(); }

int64_t Stacking::stated(const std::string& key) const {
  if (!stated_.contains(key)) return -1;
  const std::string& text = stated_.at(key);
  const bool may_be_zero = key == kAxisKey || key == kDenseKey;
  if (!is_digits(text) || text.size() > 6 || (std::stoll(text) == 0 && !may_be_zero)) {
    fail("{}={} must be a whole number from {} up.", key, text, may_be_zero ? 0 : 1);
  }
  return std::stoll(text);
}

int64_t Stacking::cycle() const {
  if (stated(kCycleKey) > 0) return stated(kCycleKey);
  if (slots_ == 0) return 1;
  const Architecture a =
      model_from_settings(find_preset(settings_.text("model_name"))
                              .settings()
                              .with({{"decoder_block", settings_.text("decoder_block")}}))
          .architecture;
  std::set<std::string> stacks;
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    if (const LayerSlot slot = a.family->maxtext.scan.slot(a, {}, layer); slot.stacked > 0)
      stacks.insert(slot.scanned);
  }
  return std::max<int64_t>(std::ssize(stacks), 1);
}

std::map<std::string, int64_t> Stacking::depths(size_t axis) const {
  std::map<std::string, int64_t> depths;
  std::map<std::pair<std::string, int64_t>, int> votes;
  for (const Member& member : members_) {
    int64_t& depth = depths[member.stack];
    if (member.index >= 0) {
      depth = std::max(depth, member.index + 1);
      continue;
    }
    // The majority wins, so that one misshapen tensor is blamed itself.
    const int64_t extent = extent_on(member.shape, axis);
    const int count = ++votes[{member.stack, extent}];
    if (count > votes[{member.stack, depth}]) depth = extent;
  }
  return depths;
}

bool Stacking::agrees_on(size_t axis) const {
  const std::map<std::string, int64_t> layers = depths(axis);
  return std::all_of(members_.begin(), members_.end(), [&](const Member& member) {
    return member.index >= 0 || extent_on(member.shape, axis) == layers.at(member.stack);
  });
}

int64_t Stacking::depth(size_t axis, int64_t cycle) const {
  std::map<std::string, int64_t> layers = depths(axis);
  if (layers.contains("moe_layers") && !layers.contains("dense_layers")) {
    layers["dense_layers"] = settings_.integer(kDenseKey);
  }
  // Layers left over do not say how many cycles came before them.
  if (layers.contains(kRemainder) && !layers.contains("layers")) return 0;
  int64_t total = 0;
  for (const auto& [stack, count] : layers) {
    total += stack == "layers" && slots_ > 0 ? count * cycle : count;
  }
  return total;
}

size_t Stacking::find_scan_axis() const {
  if (stated(kAxisKey) >= 0) return stated(kAxisKey);
  if (agrees_on(0) != agrees_on(1)) return agrees_on(0) ? 0 : 1;
  const size_t likely = settings_.integer(kAxisKey) == 0 ? 0 : 1;
  const int64_t wanted = settings_.integer(kDepthKey);
  const bool other_fits = agrees_on(1 - likely) && depth(1 - likely, cycle()) == wanted;
  return other_fits && stated_.contains(kDepthKey) && depth(likely, cycle()) != wanted ? 1 - likely
                                                                                       : likely;
}

Overrides Stacking::depth_settings(int64_t cycle) const {
  const std::map<std::string, int64_t> layers = depths(scan_axis_);
  const int64_t scale = scale_of(settings_, kDepthKey);
  int64_t total = stated(kDepthKey) > 0 ? stated(kDepthKey) * scale : depth(scan_axis_, cycle);
  if (total == 0) total = settings_.positive(kDepthKey) * scale;
  if ((slots_ > 0 || has_plain_stack_) && !layers.contains(kRemainder) && total % cycle != 0) {
    refuse_cycle(cycle, total);
  }
  if (has_plain_stack_ && slots_ == 0 && cycle > 1) {
    fail("{}={}, but the layers are in one stack with no place in a cycle. Leave that setting out.",
         kCycleKey, cycle);
  }
  Overrides found = {{kDepthKey, format_setting(ceil_div(total, scale))},
                     {kAxisKey, scan_axis_ == 0 ? "0" : "1"}};
  if (layers.contains("dense_layers") && stated(kDenseKey) < 0) {
    found[kDenseKey] = format_setting(layers.at("dense_layers"));
  }
  return found;
}

}  // namespace tensorferry

#include "convert/train_state/layer_state.h"

#include <algorithm>

#include "base/error.h"
#include "model/decoder.h"

namespace tensorferry {
namespace {

// Where a layer's variables lie.
struct LayerPlace {
  std::string prefix;
  Shape stack;  // The sizes of the axes that stack them.
  Shape index;

  bool operator==(const LayerPlace&) const = default;
  // Of a layer's block within the stack.
  Placement placement(size_t rank) const {
    Placement placement = Placement::identity(rank);
    placement.axes.insert(placement.axes.begin(), stack.size(), {});
    placement.origin.insert(placement.origin.begin(), index.begin(), index.end());
    return placement;
  }
};

// Where MaxText's layers hold several of Hugging Face's, they share a place.
std::vector<LayerPlace> places_in(const Model& model) {
  std::vector<LayerPlace> places;
  for (int64_t layer = 0; layer < model.architecture.depth(); ++layer) {
    WeightList::Scope scope = scope_of_layer(model, layer);
    if (scope.scan) scope.leading.push_back(*scope.scan);
    if (scope.inner) scope.leading.push_back(*scope.inner);
    LayerPlace place{scope.maxtext_prefix};
    for (const Dim& dim : scope.leading) {
      place.stack.push_back(dim.total);
      place.index.push_back(dim.offset);
    }
    if (places.empty() || places.back() != place) places.push_back(std::move(place));
  }
  return places;
}

// Modules share a stream, which is saved at the first of them alone. Dropout forks its own.
bool is_shared_stream(const std::string& path) {
  const size_t at = path.find(".rngs.");
  return at != std::string::npos && !path.substr(0, at).ends_with("dropout");
}

// The module that one scan runs, such as "decoder.layers.". It is empty outside any stack.
std::string scan_of(const LayerPlace& place) {
  if (place.stack.empty()) return "";
  return place.prefix.substr(0, place.prefix.find('.', place.prefix.find('.') + 1) + 1);
}

class VariableMover {
 public:
  VariableMover(const Model& source, const Model& target, StatePlan& state)
      : from_(places_in(source)), to_(places_in(target)), state_(state) {}

  // False if the leaf lies in no layer.
  bool move_own(const StateLeaf& leaf) {
    bool is_in_layer = false;
    for (size_t layer = 0; layer < from_.size(); ++layer) {
      const LayerPlace& from = from_[layer];
      if (!leaf.path.starts_with(from.prefix)) continue;
      is_in_layer = true;
      const bool is_nested = std::max(from.stack.size(), to_[layer].stack.size()) > 1;
      if (leaf.is_empty() || (is_nested && !contains(leaf.path, ".rngs."))) refuse(leaf);
      put(leaf, from, leaf.path.substr(from.prefix.size()), to_[layer]);
    }
    return is_in_layer;
  }

  // Each scan forks a stream for each of its turns, and all else shares the decoder's. Nothing has
  // drawn from the forks, so the decoder's stream stands for them.
  void move_shared(const std::vector<const StateLeaf*>& streams, bool is_for_tunix) {
    std::set<std::string> scans;
    bool is_known = true;
    for (const StateLeaf* leaf : streams) {
      if (!leaf->path.starts_with(from_[0].prefix)) continue;
      const std::string holder = leaf->path.substr(from_[0].prefix.size());
      const auto [stream, place] = decoders_stream(streams, *leaf);
      scans.clear();
      for (const LayerPlace& to : to_) {
        const auto first = std::ranges::find(to_, scan_of(to), scan_of);
        if (to.prefix == first->prefix && (!to.stack.empty() || &to == &*first))
          put(*stream, place, holder, to);
        scans.insert(scan_of(to));
        is_known &= to.stack.size() <= 1;
      }
      if (scans.insert("").second) {
        const std::string& first = to_[0].prefix;
        put(*stream, place, holder.substr(holder.rfind("rngs.")),
            {first.substr(0, first.find('.') + 1)});
      }
    }
    if (!is_for_tunix || (is_known && !scans.empty() && scans.size() <= 2)) return;
    fail(
        "Tunix needs the model's random streams where MaxText puts them, which is not known for "
        "this layout. Keep scan_layers as it was, or pass --tree linen for the pre-trainer.");
  }

  void finish() {
    for (auto& [name, gathered] : outputs_) {
      if (std::ssize(gathered.moves) != gathered.layers) refuse(*gathered.leaf);
      if (!gathered.leaf->key_impl.empty())
        state_.structure.random_keys[name] = gathered.leaf->key_impl;
      state_.add({{name, gathered.leaf->tensor.dtype, gathered.shape}}, std::move(gathered.moves));
    }
  }

 private:
  struct Gathered {
    const StateLeaf* leaf = nullptr;
    Shape shape;
    int64_t layers = 0;
    std::vector<Move> moves;
  };

  [[noreturn]] static void refuse(const StateLeaf& leaf) {
    fail(
        "{} cannot be carried into the new layout of the layers. Keep scan_layers as it was, or "
        "leave --train-state out.",
        leaf.tensor.name);
  }

  // The same field of the stream that lies in no stack, or else the first layer's own.
  std::pair<const StateLeaf*, LayerPlace> decoders_stream(
      const std::vector<const StateLeaf*>& streams, const StateLeaf& own) const {
    const std::string field = own.path.substr(own.path.rfind(".rngs."));
    const size_t rank = own.tensor.shape.size() - from_[0].stack.size();
    for (const StateLeaf* leaf : streams) {
      if (leaf->path.ends_with(field) && leaf->tensor.shape.size() == rank) return {leaf, {}};
    }
    return {&own, from_[0]};
  }

  void put(const StateLeaf& leaf, const LayerPlace& from, const std::string& inner,
           const LayerPlace& to) {
    const Shape& stored = leaf.tensor.shape;
    if (stored.size() < from.stack.size() ||
        !std::equal(from.stack.begin(), from.stack.end(), stored.begin()))
      refuse(leaf);
    const Shape block(stored.begin() + std::ssize(from.stack), stored.end());
    Shape shape = to.stack;
    shape.insert(shape.end(), block.begin(), block.end());
    Gathered& gathered = outputs_
                             .try_emplace(leaf.root + to.prefix + inner + leaf.suffix,
                                          Gathered{&leaf, shape, element_count(to.stack)})
                             .first->second;
    if (gathered.shape != shape || gathered.leaf->tensor.dtype != leaf.tensor.dtype) refuse(leaf);
    gathered.moves.push_back(
        {state_.source_of(leaf), block, from.placement(block.size()), to.placement(block.size())});
  }

  std::vector<LayerPlace> from_;
  std::vector<LayerPlace> to_;
  StatePlan& state_;
  std::map<std::string, Gathered> outputs_;
};

}  // namespace

bool moves_layers(const Model& source, const Model& target) {
  return places_in(source) != places_in(target);
}

void add_moved_variables(const std::vector<const StateLeaf*>& variables, const Model& source,
                         const Model& target, bool is_for_tunix, StatePlan& state) {
  VariableMover mover(source, target, state);
  std::vector<const StateLeaf*> shared;
  for (const StateLeaf* leaf : variables) {
    if (is_shared_stream(leaf->path) && !leaf->is_empty()) {
      shared.push_back(leaf);
    } else if (!mover.move_own(*leaf)) {
      state.add_copy(*leaf);
    }
  }
  mover.move_shared(shared, is_for_tunix);
  mover.finish();
}

}  // namespace tensorferry

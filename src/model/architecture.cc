#include "model/architecture.h"

#include <algorithm>

#include "base/error.h"
#include "base/shape.h"

namespace tensorferry {
namespace {

const LayerSpec* find_layer(const Architecture& a, bool (*is_wanted)(const LayerSpec&)) {
  const auto found = std::find_if(a.layers.begin(), a.layers.end(), is_wanted);
  return found == a.layers.end() ? nullptr : &*found;
}

bool has_window(const LayerSpec& layer) { return layer.window > 0; }

void require_sane(const LayerSpec& layer, const Architecture& a, const std::string& origin) {
  const int64_t depth = a.depth();
  if (const LinearAttention* linear = layer.linear()) {
    if (linear->value_heads % linear->key_heads != 0) {
      fail(
          "{} has {} value heads of linear attention, which {} key heads do not divide. Correct "
          "it.",
          origin, linear->value_heads, linear->key_heads);
    }
    checked_bytes({depth, a.embed, std::max(linear->keys(), linear->values())}, 4, origin);
  } else {
    const Heads heads = layer.heads();
    if (heads.head_dim < 1) fail("{} has more heads than its hidden size. Correct it.", origin);
    checked_bytes({depth, a.embed, std::max(heads.query_heads, heads.kv_heads), heads.head_dim}, 1,
                  origin);
  }
  checked_bytes({depth, a.embed, std::max(layer.mlp, a.vocab)}, 1, origin);
  if (const auto& indexer = layer.indexer)
    checked_bytes({depth, a.embed, indexer->heads, indexer->head_dim}, 1, origin);
  if (const CompressedAttention* own = layer.compressed()) {
    if (own->heads * own->head_dim % own->o_groups != 0 || own->qk_rope_head_dim > own->head_dim) {
      fail(
          "{} has {} heads of {}, which do not fit o_groups={} and qk_rope_head_dim={}. Correct "
          "it.",
          origin, own->heads, own->head_dim, own->o_groups, own->qk_rope_head_dim);
    }
    checked_bytes({depth, a.embed, own->o_groups, own->o_lora_rank}, 1, origin);
  }
  if (!layer.experts) return;
  if (layer.experts->count > kMaxLayers)
    fail("{} asks for {} experts. Correct it.", origin, layer.experts->count);
  checked_bytes({depth, a.embed, layer.experts->count, layer.experts->mlp}, 1, origin);
}

void require_sane(const VisionSpec& tower, const std::string& origin) {
  const bool has_room_for_a_patch = tower.image_size == 0 || tower.patch_size <= tower.image_size;
  if (tower.layers > kMaxLayers || tower.hidden_size % tower.heads != 0 || !has_room_for_a_patch)
    fail("{} asks for a vision tower of {}. Correct it.", origin, describe_sizes(tower));
  checked_bytes({tower.patch_size, tower.patch_size, tower.channels, tower.hidden_size}, 1, origin);
  checked_bytes({tower.merge_size, tower.merge_size, tower.hidden_size}, 1, origin);
}

}  // namespace

const LayerSpec& Architecture::layer(int64_t number) const {
  return layers[std::clamp<int64_t>(number, 0, depth() - 1)];
}

const LayerSpec& Architecture::global_layer() const {
  const LayerSpec* found = find_layer(
      *this, [](const LayerSpec& layer) { return layer.window == 0 && layer.linear() == nullptr; });
  if (found == nullptr) found = find_layer(*this, has_window);
  return found != nullptr ? *found : layers.front();
}

const LayerSpec& Architecture::local_layer() const {
  const LayerSpec* found = find_layer(*this, has_window);
  return found != nullptr ? *found : global_layer();
}

const LinearAttention* Architecture::linear() const {
  const LayerSpec* found =
      find_layer(*this, [](const LayerSpec& layer) { return layer.linear() != nullptr; });
  return found != nullptr ? found->linear() : nullptr;
}

const Experts* Architecture::experts() const {
  const int64_t first = leading_dense_layers();
  return first < depth() ? &*layers[first].experts : nullptr;
}

const Indexer* Architecture::indexer() const {
  const LayerSpec* found =
      find_layer(*this, [](const LayerSpec& layer) { return layer.indexer.has_value(); });
  return found != nullptr ? &*found->indexer : nullptr;
}

int64_t Architecture::mlp() const {
  const LayerSpec* found = find_layer(*this, [](const LayerSpec& layer) { return layer.mlp > 0; });
  return found != nullptr ? found->mlp : experts()->mlp;
}

int64_t Architecture::leading_dense_layers() const {
  const LayerSpec* found =
      find_layer(*this, [](const LayerSpec& layer) { return layer.experts.has_value(); });
  return found != nullptr ? found - layers.data() : depth();
}

int64_t Architecture::kv_shared_layers() const {
  return std::count_if(layers.begin(), layers.end(), [](const LayerSpec& layer) {
    return layer.grouped() != nullptr && layer.grouped()->kv_shared_layer;
  });
}

int64_t Architecture::widest_window() const {
  int64_t widest = 0;
  for (const LayerSpec& layer : layers) widest = std::max(widest, layer.window);
  return widest;
}

void require_sane(const Architecture& a, const std::string& origin) {
  for (const LayerSpec& layer : a.layers) require_sane(layer, a, origin);
  constexpr int64_t kMaxStreams = 1024;
  if (const auto& hyper = a.hyper_connections;
      hyper && std::max(hyper->streams, hyper->sinkhorn_iterations) > kMaxStreams) {
    fail("{} asks for {} residual streams and {} Sinkhorn iterations. Correct it.", origin,
         hyper->streams, hyper->sinkhorn_iterations);
  }
  if (a.vision) require_sane(*a.vision, origin);
  if (const auto& input = a.per_layer_input)
    checked_bytes({a.depth(), input->size, std::max(input->vocab, a.embed)}, 1, origin);
}

void repeat_layer(const LayerSpec& layer, int64_t count, const std::string& origin,
                  Architecture& a) {
  if (count > kMaxLayers) fail("{} asks for {} layers. Correct it.", origin, count);
  a.layers.assign(count, layer);
  require_sane(layer, a, origin);
}

std::string describe_sizes(const VisionSpec& tower) {
  std::string text =
      fmt::format("{} layers of {} with {} heads and an MLP of {}, on patches of {}", tower.layers,
                  tower.hidden_size, tower.heads, tower.mlp, tower.patch_size);
  const std::pair<int64_t, const char*> others[] = {
      {tower.image_size, " in {}"},
      {tower.temporal_patch_size, " over {} frames"},
      {tower.merge_size, ", merged {0} by {0}"},
      {tower.position_embeddings, ", with {} positions"},
      {tower.rope_theta, ", a RoPE base of {}"},
      {tower.out_hidden_size, " and outputs of {}"}};
  for (const auto& [size, words] : others) {
    if (size > 0) text += fmt::format(fmt::runtime(words), size);
  }
  if (tower.deepstack_layers.empty()) return text;
  return text + ", with deepstack from layers " + format_shape(tower.deepstack_layers);
}

}  // namespace tensorferry

#include "forward/evaluation.h"

#include <algorithm>

#include "base/error.h"
#include "model/family.h"

namespace tensorferry {

void require_ids_below(const Tokens& tokens, int64_t vocabulary) {
  for (const int64_t token : tokens) {
    if (token < 0 || token >= vocabulary) {
      fail("token id {} is out of range: this model has ids 0 to {}. Use its own tokenizer.", token,
           vocabulary - 1);
    }
  }
}

Evaluation::Evaluation(const KnownModel& known, const Architecture& architecture, ParamStore& store,
                       bool caches)
    : conventions_(conventions_of(known.tree, known.model)),
      backend_(store, caches),
      transformer_(architecture, *conventions_, backend_) {}

void Evaluation::feed(const Tokens& tokens) {
  if (tokens.empty()) fail("the list of tokens is empty. Give ids such as 1,2,3.");
  require_ids_below(tokens, transformer_.vocabulary());
  backend_.feed(tokens);
}

void Evaluation::for_each_logits(const Value& hidden, int64_t count,
                                 const std::function<void(int64_t, const Value&)>& use,
                                 int64_t range) {
  for (int64_t first = 0; first < count; first += range) {
    use(first, transformer_.logits(hidden, first, std::min(range, count - first)));
  }
}

std::string why_not_runnable(const KnownModel& known) {
  if (const Family& family = *known.model.architecture.family; !family.converts()) {
    return fmt::format("the forward pass is unsupported for {}", family.title);
  }
  Strings features = RealBackend::lacks(known.model.architecture);
  if (known.model.pipeline && known.model.architecture.cycle > 1)
    features.emplace_back("pipeline stages of unlike layers");
  if (lacks_state(known.tree, weights_of(known.model))) return kLacksState;
  for (const auto& [name, tensor] : known.tree.tensors) {
    const char* feature = contains(name, "lora_") ? "LoRA without its alpha" : nullptr;
    if (!is_plain_float(tensor.dtype)) feature = "quantised weights";
    if (feature != nullptr && !is_one_of(feature, features)) features.emplace_back(feature);
  }
  return features.empty() ? "" : "the forward pass does not implement " + join(features, " or ");
}

namespace {

// Part of the 64 MiB that a run may use above its budget.
constexpr int64_t kAllowance = 24 * kMiB;

// In bytes.
struct PassNeeds {
  int64_t activations = 0;
  int64_t per_thread = 0;
  int64_t shared_work = 0;  // For all the operands and results of one block.
};

// The logits of at most `logit_tokens` tokens are held at once.
PassNeeds needs_of_pass(const Architecture& a, int64_t tokens, int64_t streams,
                        int64_t logit_tokens = INT64_MAX) {
  constexpr int64_t kFloat = sizeof(float);
  int64_t widest_step = 0;
  int64_t inputs = a.embed;
  int64_t shared_kv = 0;
  int64_t selected = 0;
  for (const LayerSpec& layer : a.layers) {
    const Heads sizes = layer.heads();
    const int64_t heads = sizes.query_heads * sizes.head_dim;
    const LinearAttention* delta = layer.linear();
    const int64_t linear = delta != nullptr ? delta->keys() + delta->values() : 0;
    const std::optional<Experts>& experts = layer.experts;
    const int64_t routed = experts ? experts->per_token * (a.embed + 4 * experts->mlp) : 0;
    const int64_t mlp = std::max(layer.mlp, experts ? experts->mlp : 0);
    widest_step = std::max(
        {widest_step, 3 * mlp, (layer.latent() != nullptr ? 7 : 5) * heads, 9 * linear, routed});
    inputs = std::max({inputs, mlp, heads, linear});
    if (const auto& indexer = layer.indexer) {
      widest_step = std::max(widest_step, 5 * heads + 2 * indexer->heads * indexer->head_dim);
      selected = 2 * std::min(indexer->top_k, tokens);
    }
    // One layer of each of the two types leaves its keys and values.
    if (layer.grouped() != nullptr && layer.grouped()->kv_shared_layer)
      shared_kv = std::max(shared_kv, 4 * sizes.kv_heads * sizes.head_dim);
  }
  const int64_t per_layer = a.per_layer_input ? a.depth() * a.per_layer_input->size : 0;
  widest_step = std::max(widest_step, 3 * per_layer);
  const int64_t residual = a.embed * (a.hyper_connections ? a.hyper_connections->streams : 1);
  inputs = std::max({inputs, per_layer, residual});
  const int64_t earlier =
      a.attn_res_block_size > 0 ? a.embed * ceil_div(a.depth(), a.attn_res_block_size) : 0;
  const int64_t kept = streams * (4 * residual + earlier + per_layer + shared_kv + selected);
  const int64_t logits = std::min(a.vocab, ParamStore::kVocabularyRange);
  const int64_t all_logits = std::min(tokens, logit_tokens) * (streams + 1) * logits;
  return {kFloat * (std::max(tokens * widest_step, all_logits) + tokens * kept),
          ParamStore::workspace_bytes(inputs, std::max(a.embed, a.vocab)) + 128 * kFloat * tokens,
          kFloat * tokens * (std::max(2 * widest_step, logits) + 2 * residual)};
}

ParamStore store_within(const PassNeeds& needs, int64_t tokens, const Resources& resources,
                        int64_t reread_bytes, int64_t extra_bytes) {
  const int64_t activations = needs.activations + extra_bytes;
  const int64_t per_thread = needs.per_thread;
  const int64_t left = resources.memory + kAllowance - activations;
  if (left < per_thread) {
    fail("a forward pass over {} needs --memory {}MiB or more. Raise it, or give fewer tokens.",
         count_of(tokens, "token"), ceil_div(activations + per_thread - kAllowance, kMiB));
  }
  const int64_t spare = left - 2 * kAllowance;
  int64_t threads = std::min<int64_t>(resources.threads, left / per_thread);
  // Reading a weight again costs several times its product, so keeping all is worth most threads.
  const int64_t beside_weights = (spare - reread_bytes) / per_thread;
  if (reread_bytes > 0 && 4 * beside_weights >= threads)
    threads = std::min(threads, beside_weights);
  return {static_cast<int>(threads), spare - threads * per_thread, reread_bytes > 0};
}

}  // namespace

int64_t room_for_shared_work(const Architecture& a, int64_t tokens, const Resources& resources) {
  const PassNeeds needs = needs_of_pass(a, tokens, 2);
  const int64_t spare = resources.memory + kAllowance - needs.activations - needs.per_thread;
  return std::clamp<int64_t>(spare / 2, 0, needs.shared_work);
}

ParamStore store_for(const Architecture& a, int64_t tokens, int64_t streams,
                     const Resources& resources, int64_t reread_bytes, int64_t extra_bytes) {
  return store_within(needs_of_pass(a, tokens, streams), tokens, resources, reread_bytes,
                      extra_bytes);
}

ParamStore store_for_loss(const Architecture& a, int64_t tokens, const Resources& resources) {
  return store_within(needs_of_pass(a, tokens, 1, kLossTokens), tokens, resources, 0, 0);
}

bool loss_fits(const Architecture& a, int64_t tokens, const Resources& resources) {
  const PassNeeds needs = needs_of_pass(a, tokens, 1, kLossTokens);
  return needs.activations + needs.per_thread <= resources.memory + kAllowance;
}

int64_t cache_bytes(const Architecture& a, int64_t tokens) {
  int64_t floats = 0;
  for (const LayerSpec& layer : a.layers) {
    const LinearAttention* linear = layer.linear();
    // A growing vector may hold twice what it needs.
    floats += linear != nullptr ? linear->key_dim * linear->values()
                                : 4 * layer.heads().kv_heads * layer.heads().head_dim * tokens;
    if (layer.indexer) floats += 2 * layer.indexer->head_dim * tokens;
    if (const CompressedAttention* own = layer.compressed())
      floats += own->head_dim * (tokens + 16 * own->compress_ratio);
  }
  return floats * int64_t{sizeof(float)};
}

std::string Coverage::text() const {
  return experts == 0 ? ""
                      : fmt::format("{} of {} never exercised", idle, count_of(experts, "expert"));
}

Coverage coverage_of(const RealBackend& backend) {
  Coverage coverage;
  for (const auto& [layer, reached] : backend.exercised()) {
    coverage.experts += std::ssize(reached);
    coverage.idle += std::count(reached.begin(), reached.end(), false);
  }
  return coverage;
}

Strings parts_not_run(const KnownModel& known) {
  Strings parts;
  if (!known.tree.vision.empty())
    parts.emplace_back("the forward pass covers text only, not the vision tower");
  if (known.model.architecture.mtp_layers > 0) parts.emplace_back("the MTP layers are not run");
  return parts;
}

}  // namespace tensorferry

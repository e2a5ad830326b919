#include "lora/peft_ends.h"

#include <algorithm>

#include "base/error.h"
#include "lora/equal_values.h"
#include "lora/peft_adapter.h"
#include "model/folds.h"

namespace tensorferry {
namespace {

constexpr const char* kEmbeddingModule = "model.embed_tokens";
constexpr const char* kHeadModule = "lm_head";

// Under ensure_weight_tying, the head's factors are the embedding's, transposed.
bool have_equal_updates(const Adapter& adapter) {
  std::optional<PeftModule> embedding;
  std::optional<PeftModule> head;
  for (const PeftModule& module : modules_of(adapter)) {
    if (module.name == kEmbeddingModule) embedding.emplace(module);
    if (module.name == kHeadModule) head.emplace(module);
  }
  if (!embedding || !head) return !embedding && !head;
  return adapter.peft->scale_of(embedding->path) == adapter.peft->scale_of(head->path) &&
         is_transpose(embedding->a, head->b) && is_transpose(embedding->b, head->a);
}

// A tied weight that was saved in place is both ends. One of modules_to_save is a copy.
void share_saved_end(Adapter& adapter) {
  for (const auto& [from, to] : {std::pair{kHfEmbedding, kHfHead}, {kHfHead, kHfEmbedding}}) {
    const auto saved = adapter.saved.find(from);
    if (saved != adapter.saved.end() && !adapter.peft->saves(peft_module_path(saved->second)))
      adapter.saved.try_emplace(to, saved->second);
  }
}

bool stays_tied(const Adapter& adapter) {
  const size_t saved = adapter.saved.count(kHfEmbedding) + adapter.saved.count(kHfHead);
  return saved != 1 && have_equal_updates(adapter) &&
         (saved == 0 ||
          have_equal_values(adapter.saved.at(kHfEmbedding), adapter.saved.at(kHfHead)));
}

void untie(KnownModel& known, const Adapter& adapter, Notes& notes) {
  Model& model = known.model;
  if (folds_logit_scale(model)) {
    fail(
        "{} trains the head apart from the embedding, but the final norm of {} is scaled for a "
        "tied head. Export that base with `tensorferry convert`, and give the result as --base.",
        adapter.path.string(), known.tree.checkpoint.path.string());
  }
  model.architecture.tied = false;
  model.form.scales_logits = false;
  model.settings = model.settings.with({{"logits_via_embedding", "false"}});
  notes.say(
      "the adapter changes the embedding and the head differently, so they are no longer tied.");
}

void resize(KnownModel& known, const Adapter& adapter, Notes& notes) {
  Model& model = known.model;
  const int64_t before = model.architecture.vocab;
  for (const char* name : {kHfEmbedding, kHfHead}) {
    const auto saved = adapter.saved.find(name);
    if (saved == adapter.saved.end()) continue;
    const Shape& shape = saved->second.shape;
    if (shape.size() != 2 || shape[0] == before || shape[0] == 0) continue;
    if (!adapter.saved.contains(kHfEmbedding) ||
        (!model.architecture.tied && !adapter.saved.contains(kHfHead))) {
      fail(
          "{} in {} has {} rows and the base has {} tokens, but the adapter holds only one of the "
          "embedding and the head. Give the resized model that it was trained on as --base.",
          saved->second.name, adapter.path.string(), shape[0], before);
    }
    model.architecture.vocab = model.form.vocab_rows = shape[0];
    model.settings = model.settings.with({{"vocab_size", format_setting(shape[0])}});
    return notes.say(
        fmt::format("the adapter resizes the vocabulary from {} to {} tokens.", before, shape[0]));
  }
}

// The head starts as the base's embedding, whose rows are tokens on every side.
Replacement head_from_embedding(const KnownModel& known, const Tensor& embedding) {
  const WeightIndex weights(known.model);
  const WeightKey head{-1, Role::kHead};
  const Arithmetic to_hf = weights.find({-1, Role::kEmbedding}).value().fold.to_hf;
  return {head,
          embedding,
          {{{1}, {0}}, {0, 0}},
          known.tree.side == Side::kMaxText ? to_hf : Arithmetic{}};
}

}  // namespace

std::vector<Replacement> fit_base_to_peft(KnownModel& known, Adapter& adapter, Notes& notes) {
  const bool was_tied = known.model.architecture.tied;
  const WeightLocation location =
      WeightIndex(known.model).find({-1, Role::kEmbedding}).value().location(known.tree.side);
  const Tensor* embedding = known.tree.find(location.name);
  if (was_tied) {
    share_saved_end(adapter);
    if (stays_tied(adapter)) {
      adapter.saved.erase(kHfHead);
      std::erase_if(adapter.factors,
                    [](const auto& entry) { return entry.first.starts_with(kHeadModule); });
    } else {
      untie(known, adapter, notes);
    }
  }
  resize(known, adapter, notes);
  std::vector<Replacement> replacements = peft_replacements(adapter, known.model);
  const bool is_untied = was_tied && !known.model.architecture.tied;
  if (is_untied && !adapter.saved.contains(kHfHead) && embedding != nullptr &&
      embedding->shape == location.shape)
    replacements.push_back(head_from_embedding(known, *embedding));
  if (is_untied || adapter.saved.contains(kHfEmbedding)) known.tied_head_copy.reset();
  return replacements;
}

}  // namespace tensorferry

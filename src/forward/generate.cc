#include "forward/generate.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/json.h"
#include "model/hf_model.h"
#include "model_files/companion_files.h"

namespace tensorferry {
namespace {

struct Choice {
  int64_t id = 0;
  float logit = -INFINITY;
};

Value last_token(const Value& x) {
  Value row = make_value(1, x.features());
  std::copy_n(x.data() + (x.tokens() - 1) * x.width(), x.width(), row.data());
  return row;
}

}  // namespace

Continuation generate(const KnownModel& known, const Tokens& prompt, int64_t max_tokens,
                      const Tokens& stop_ids, const Resources& resources) {
  const Architecture& a = known.model.architecture;
  int64_t weight_bytes = 0;
  for (const auto& [name, tensor] : known.tree.tensors) weight_bytes += tensor.bytes();
  ParamStore store = store_for(a, std::ssize(prompt), 1, resources, weight_bytes,
                               cache_bytes(a, std::ssize(prompt) + max_tokens));
  Evaluation evaluation(known, store, true);
  Continuation result;
  for (Tokens next = prompt; std::ssize(result.tokens) < max_tokens;) {
    evaluation.feed(next);
    Choice best;
    Choice second;
    const Value hidden = last_token(evaluation.model().hidden_states());
    evaluation.for_each_logits(hidden, a.vocab, [&](int64_t first, const Value& logits) {
      for (int64_t i = 0, count = logits.width(); i < count; ++i) {
        const Choice choice{first + i, logits.data()[i]};
        if (std::isnan(choice.logit)) {
          throw ShapeError(
              "non-finite",
              "the logits are NaN, so there is nothing to decode. The values check finds "
              "the weight",
              "Convert again, or go back to an earlier step.");
        }
        if (choice.logit > second.logit) second = choice;
        if (second.logit > best.logit) std::swap(best, second);
      }
    });
    result.tokens.push_back(best.id);
    result.margins.push_back(best.logit - second.logit);
    if (std::find(stop_ids.begin(), stop_ids.end(), best.id) != stop_ids.end()) break;
    next = {best.id};
  }
  return result;
}

std::optional<Tokens> stop_ids_of(const KnownModel& known) {
  if (!known.config) return std::nullopt;
  // generation_config.json is what transformers goes by.
  const Path generation = known.files / kGenerationFile;
  Json ids =
      is_file(generation) ? member(HfConfig::read(generation).json(), "eos_token_id") : Json();
  if (ids.is_null()) ids = member(text_config(*known.config).json(), "eos_token_id");
  std::set<int64_t> sorted;
  for (const Json& id : ids) {
    if (id.is_number_integer()) {
      sorted.insert(id.get<int64_t>());
    } else if (!id.is_null()) {
      fail("eos_token_id in the configs of {} has {}, which is no token id. Give its number.",
           known.files.string(), id.dump());
    }
  }
  if (sorted.empty()) return std::nullopt;
  return Tokens(sorted.begin(), sorted.end());
}

}  // namespace tensorferry

#pragma once

#include "forward/backends/real_backend.h"
#include "forward/model/transformer.h"
#include "model_files/tokens.h"
#include "weight_tree/known_model.h"

namespace tensorferry {

// This folder runs a model on the CPU, as the proof of a conversion. model/ has the model code,
// conventions/ finds each weight as its own framework would, and backends/ computes with numbers or
// with shapes alone.

// A checkpoint, ready to run. It keeps references to the model and the store.
class Evaluation {
 public:
  Evaluation(const KnownModel& known, ParamStore& store, bool caches)
      : Evaluation(known, known.model.architecture, store, caches) {}
  // Runs the same weights as another architecture says, to which it also keeps a reference.
  Evaluation(const KnownModel& known, const Architecture& architecture, ParamStore& store,
             bool caches);

  // Refuses an empty list, or an id that the model does not have.
  void feed(const Tokens& tokens);
  Transformer& model() { return transformer_; }
  RealBackend& backend() { return backend_; }
  double logit_scale() const { return conventions_->logit_scale; }
  // Calls `use` with the logits of each range of ids below `count`.
  void for_each_logits(const Value& hidden, int64_t count,
                       const std::function<void(int64_t first, const Value& logits)>& use,
                       int64_t range = ParamStore::kVocabularyRange);

 private:
  std::unique_ptr<Conventions> conventions_;
  RealBackend backend_;
  Transformer transformer_;
};

void require_ids_below(const Tokens& tokens, int64_t vocabulary);

// Why the forward pass cannot run this model; empty if it can.
std::string why_not_runnable(const KnownModel& known);

// A store for a pass over `tokens` tokens that holds `streams` copies of the activations and
// `extra_bytes` besides. If the budget is too small, says how much is needed. `reread_bytes` is the
// size of the weights if there will be more passes, and otherwise 0.
ParamStore store_for(const Architecture& architecture, int64_t tokens, int64_t streams,
                     const Resources& resources, int64_t reread_bytes = 0, int64_t extra_bytes = 0);

// The same for a pass that takes the logits of kLossTokens tokens at a time, and whether the budget
// allows it.
inline constexpr int64_t kLossTokens = 512;
ParamStore store_for_loss(const Architecture& architecture, int64_t tokens,
                          const Resources& resources);
bool loss_fits(const Architecture& architecture, int64_t tokens, const Resources& resources);

// What two sides that run in step may spend on `SharedWork`. It never makes a budget too small.
int64_t room_for_shared_work(const Architecture& architecture, int64_t tokens,
                             const Resources& resources);

// What keeping the context of `tokens` tokens takes.
int64_t cache_bytes(const Architecture& architecture, int64_t tokens);

// How many experts the tokens so far have reached, of all layers' together.
struct Coverage {
  int64_t experts = 0;
  int64_t idle = 0;

  // For people. Empty for a dense model.
  std::string text() const;
};
Coverage coverage_of(const RealBackend& backend);
// The parts of the checkpoint that no forward pass runs, for people.
Strings parts_not_run(const KnownModel& known);

// Writes safetensors with `logits`, of [1, tokens, vocabulary], to a file that must not exist.
Coverage write_logits(const KnownModel& known, const Tokens& tokens, const Path& file,
                      const Resources& resources);

}  // namespace tensorferry

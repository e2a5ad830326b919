#include "model/blocks/mtp.h"

#include <algorithm>

#include "base/error.h"
#include "model/blocks/blocks.h"
#include "model/family.h"

namespace tensorferry {
namespace {

// What the names of each prediction layer start with.
Strings prefixes_of(const WeightTree& tree) {
  const std::string mark = tree.side == Side::kHf ? "eh_proj.weight" : "projection.kernel";
  Strings prefixes;
  for (const auto& [name, tensor] : tree.tensors) {
    if (name.ends_with(mark) && (tree.side == Side::kHf || name.starts_with("mtp_block."))) {
      prefixes.push_back(name.substr(0, name.size() - mark.size()));
    }
  }
  return prefixes;
}

// DeepSeek's files repeat in each prediction layer what MaxText shares with the decoder.
void add_copies(WeightList& list, int64_t layer) {
  const Model& model = list.model();
  const Architecture& a = model.architecture;
  const Dim vocab = Dim{"vocab", a.vocab}.within(model.form.vocab_rows);
  const Dim embed = embed_dim(a, "embed_vocab");
  list.enter({layer});
  list.table({"copied_embedding", kMaxTextEmbedding, "embed_tokens.weight"}, vocab, embed).is_copy =
      true;
  if (!a.tied)
    list.kernel({"copied_head", kMaxTextHead, "shared_head.head.weight"}, {embed}, {vocab})
        .is_copy = true;
  if (model.variant.mtp_final_norms) return;
  list.vector({"prediction_norm", kMaxTextFinalNorm, "shared_head.norm.weight"},
              {embed_dim(a, "norm")})
      .is_copy = true;
}

}  // namespace

void add_mtp_layers(WeightList& list) {
  const Architecture& a = list.architecture();
  if (a.mtp_layers > a.layers)
    fail("mtp_num_layers={} is more than the model has layers. Correct it.", a.mtp_layers);
  const bool in_hf = a.family->publishes_mtp();
  for (int64_t k = 1; k <= a.mtp_layers; ++k) {
    const std::string prefix = fmt::format("mtp_block.mtp_layer_{0}.mtp_{0}_", k);
    const int64_t number = in_hf ? a.layers + k - 1 : -1;
    list.enter({number, prefix + "transformer_layer.", in_hf});
    for (int64_t layer = a.layers - a.family->layers_per_block(); layer < a.layers; ++layer) {
      a.family->describe_layer(list, layer);
    }
    list.enter({number, prefix, in_hf});
    add_norm(list, {"embedding_norm", "embedding_norm", "enorm"});
    add_norm(list, {"hidden_state_norm", "hidden_state_norm", "hnorm"});
    list.kernel({"projection", "projection.kernel", "eh_proj.weight"}, {{"embed", 2 * a.embed}},
                {{"", a.embed}});
    if (list.model().variant.mtp_final_norms)
      add_norm(list, {"prediction_norm", "final_norm", "shared_head.norm"});
    if (in_hf) add_copies(list, number);
  }
}

int64_t count_mtp_layers(const WeightTree& tree) { return std::ssize(prefixes_of(tree)); }

bool has_mtp_final_norms(const WeightTree& tree) {
  const Strings prefixes = prefixes_of(tree);
  return std::any_of(prefixes.begin(), prefixes.end(), [&](const std::string& prefix) {
    return tree.find(prefix + (tree.side == Side::kHf ? "shared_head.norm.weight"
                                                      : "final_norm.scale")) != nullptr;
  });
}

size_t remove_mtp_layers(WeightTree& tree) {
  size_t removed = std::exchange(tree.hf_only_mtp, {}).size();
  for (const std::string& prefix : prefixes_of(tree)) {
    removed += std::erase_if(tree.tensors,
                             [&](const auto& entry) { return entry.first.starts_with(prefix); });
  }
  return removed;
}

}  // namespace tensorferry

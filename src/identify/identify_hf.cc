#include "identify/identify_hf.h"

#include "base/error.h"
#include "base/units.h"
#include "formats/chunk_reader.h"
#include "identify/observe.h"
#include "model/blocks/embedding.h"
#include "model/family.h"
#include "model/hf_model.h"
#include "model/hf_names.h"
#include "model/hf_rope.h"
#include "model/vision.h"
#include "weight_tree/hash_tables.h"
#include "weight_tree/mtp_tensors.h"
#include "weight_tree/ngram_buffers.h"
#include "weight_tree/quantization.h"

namespace tensorferry {
namespace {

bool have_equal_bytes(const Tensor& a, const Tensor& b) {
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  const ChunkTable first = a.storage->chunks();
  const ChunkTable second = b.storage->chunks();
  if (first.chunks.empty()) return true;
  ChunkReader x(first, 0);
  ChunkReader y(second, 0);
  std::string these;
  std::string those;
  while (x.remaining() > 0 && these == those) {
    const int64_t bytes = std::min(x.remaining(), 256 * kKiB);
    these.resize(bytes);
    those.resize(bytes);
    x.read(reinterpret_cast<std::byte*>(these.data()), bytes);
    y.read(reinterpret_cast<std::byte*>(those.data()), bytes);
  }
  return these == those;
}

void take_module_names(const Family& family, WeightTree& tree) {
  if (family.hf.published_names.empty() && family.hf.saved_names.empty()) return;
  tree.hf_family = &family;
  // The entries move over, since a second copy would double a large mixture's memory.
  for (auto stored = std::exchange(tree.tensors, {}); !stored.empty();) {
    auto entry = stored.extract(stored.begin());
    entry.key() = module_tensor_name(family, entry.key());
    const auto moved = tree.tensors.insert(std::move(entry));
    if (moved.inserted) continue;
    fail("{} has both {} and {}, which are the same weight. Save only one.",
         tree.checkpoint.path.string(), moved.position->second.name, moved.node.mapped().name);
  }
}

// A family that is published so may be saved either way. At most one of the two can be square.
bool has_experts_inputs_first(const WeightTree& tree, const Architecture& a) {
  if (!a.family->hf.published.hf_experts_inputs_first) return false;
  for (const auto& [name, tensor] : tree.tensors) {
    if (tensor.shape.size() != 3 || tensor.shape[1] == tensor.shape[2]) continue;
    if (name.ends_with(".experts.gate_up_proj")) return tensor.shape[1] == a.embed;
    if (name.ends_with(".experts.down_proj")) return tensor.shape[2] == a.embed;
  }
  return false;
}

// What config.json does not say, or says of files that lack it.
void complete_from_tensors(KnownModel& known) {
  Architecture& a = known.model.architecture;
  take_module_names(*a.family, known.tree);
  read_hash_tables_as_floats(known.tree);
  take_ngram_buffers(a, known.tree);
  known.model.variant = observe_variant(known.tree);
  known.model.variant.hf_experts_inputs_first = has_experts_inputs_first(known.tree, a);
  if (a.family->hf.has_mtp_layers) a.mtp_layers = count_mtp_layers(known.tree);
  if (!known.tree.vision.empty()) a.vision = read_hf_vision(*a.family, *known.config);
  require_sane(a, known.config->origin());
}

// Published files may keep them for the layers that share another's, and transformers ignores them.
void drop_unused_keys_and_values(const Architecture& a, WeightTree& tree) {
  for (int64_t layer = 0; layer < a.depth(); ++layer) {
    const GroupedAttention* attention = a.layers[layer].grouped();
    if (attention == nullptr || !attention->kv_shared_layer) continue;
    for (const char* module : {"k_proj", "v_proj", "k_norm", "v_norm"}) {
      const auto unused =
          tree.tensors.extract(fmt::format("model.layers.{}.self_attn.{}.weight", layer, module));
      if (unused) tree.unused.push_back(unused.mapped().name);
    }
  }
}

}  // namespace

KnownModel identify_hf(WeightTree tree) {
  KnownModel known{std::move(tree)};
  known.files = known.tree.checkpoint.folder();
  known.config = HfConfig::read(known.files / kHfConfigFile);
  known.model.architecture = architecture_from_hf(*known.config);
  require_known_quantization(*known.config);
  refuse_shadowed_rope(*known.config, known.model.architecture);
  known.model.form.vocab_rows = known.model.architecture.vocab;
  complete_from_tensors(known);
  drop_unused_keys_and_values(known.model.architecture, known.tree);
  if (!known.model.architecture.tied) return known;
  // Writers that drop shared tensors keep either name.
  if (auto head = known.tree.tensors.extract(kHfHead)) {
    if (!known.tree.tensors.try_emplace(kHfEmbedding, head.mapped()).second) {
      known.tied_head_copy = head.mapped();
    }
  }
  return known;
}

bool is_tied_copy_equal(const KnownModel& known) {
  return !known.tied_head_copy ||
         have_equal_bytes(*known.tied_head_copy, *known.tree.find(kHfEmbedding));
}

}  // namespace tensorferry

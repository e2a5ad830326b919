#include "lora/peft_adapter.h"

#include <algorithm>

#include "base/json.h"
#include "base/limits.h"
#include "formats/safetensors/reader.h"
#include "lora/peft.h"

namespace tensorferry {
namespace {

std::string without_prefix(const std::string& name) {
  return name.starts_with(kPeftPrefix) ? name.substr(kPeftPrefix.size()) : name;
}

// Without its prefix, an adapter's names are a model's, however the base was nested or wrapped.
std::map<std::string, Tensor> under_base_names(const WeightTree& tree) {
  Checkpoint bare = tree.checkpoint;
  std::map<std::string, std::string> stored;
  for (const auto* part : {&tree.tensors, &tree.vision, &tree.hf_only}) {
    for (const auto& [name, tensor] : *part) {
      bare.tensors.push_back(tensor);
      stored[bare.tensors.back().name = without_prefix(tensor.name)] = tensor.name;
    }
  }
  WeightTree renamed = weight_tree(std::move(bare), Side::kHf);
  renamed.tensors.merge(renamed.vision);
  renamed.tensors.merge(renamed.hf_only);
  for (auto& [name, tensor] : renamed.tensors) tensor.name = stored.at(tensor.name);
  return std::move(renamed.tensors);
}

// MODULE.lora_A or MODULE.lora_B, or nothing for a tensor that is no factor. A state dict that
// PEFT did not save itself has the adapter's name too.
std::string factor_name(const std::string& name) {
  for (const char letter : {'A', 'B'}) {
    for (const char* form : {".lora_{}.weight", ".lora_{}.default.weight", ".lora_embedding_{}",
                             ".lora_embedding_{}.default"}) {
      const std::string ending = fmt::format(fmt::runtime(form), letter);
      if (name.ends_with(ending))
        return fmt::format("{}.lora_{}", name.substr(0, name.size() - ending.size()), letter);
    }
  }
  return "";
}

std::string unwrapped(std::string name) {
  for (const char* wrapper : {".base_layer.", ".modules_to_save.default.", ".modules_to_save."}) {
    while (contains(name, wrapper)) name = replace_all(name, wrapper, ".");
  }
  return name;
}

void require_pairs(const Adapter& adapter) {
  for (const auto& [name, tensor] : adapter.factors) {
    const char partner = name.ends_with(kPeftA) ? 'B' : 'A';
    if (!adapter.factors.contains(name.substr(0, name.size() - 1) + partner)) {
      fail("{} has the LoRA factor {}, but not its lora_{}. Save the adapter again.",
           adapter.path.string(), tensor.name, partner);
    }
    if (tensor.shape.size() != 2 || tensor.bytes() == 0) {
      fail("the LoRA factor {} in {} is {}, and only matrices are supported. {}", tensor.name,
           adapter.path.string(), format_shape(tensor.shape),
           tensor.bytes() == 0 ? "It was saved without gathering its shards, so save it again."
                               : "Merge the adapter in PEFT, with merge_and_unload.");
    }
  }
}

void require_stated_ranks(const Adapter& adapter) {
  for (const PeftModule& module : modules_of(adapter)) {
    const PeftConfig& config = *adapter.peft;
    if (module.is_stack() || config.targets_parameter(module.path + ".weight")) continue;
    const int64_t rank = config.rank_of(module.path);
    if (module.a.shape[0] == rank && module.b.shape[1] == rank) continue;
    fail("the LoRA factors of {} are {} and {}, but {} gives it rank {}. Use the adapter's own.",
         module.path, format_shape(module.a.shape), format_shape(module.b.shape),
         config.file().origin(), rank);
  }
}

// PEFT does not record that the base was quantised as it was loaded, but it may leave a trace.
std::string trace_of_quantised_base(const Adapter& adapter, const Path& folder) {
  const std::string base = adapter.peft->file().text("base_model_name_or_path");
  const std::string name = lowercase(Path(base).filename().string());
  for (const char* mark : {"bnb", "4bit", "8bit", "nf4", "int4", "int8", "gptq", "awq"}) {
    if (contains(name, mark)) return fmt::format("it names {} as its base", base);
  }
  // Older releases wrote bitsandbytes' settings into the model card.
  if (const Path card = folder / kModelCardFile; is_file(card)) {
    const std::string text = read_file(card, kMaxMetadataBytes);
    if (contains(text, kWeightQtypeLabel)) return "its README.md has a lora_weight_qtype";
    for (const char* line : {"load_in_4bit: True", "load_in_8bit: True"}) {
      if (contains(text, line)) return fmt::format("its README.md has {}", line);
    }
  }
  if (!member(adapter.peft->file().json(), "loftq_config").empty()) return "it has a loftq_config";
  return "";
}

}  // namespace

bool is_peft_folder(const Path& path) {
  return is_folder(path) && is_file(path / kAdapterFile) && !is_present(path / kSafetensorsFile) &&
         !is_present(path / kSafetensorsIndex);
}

bool is_peft_adapter(const Checkpoint& checkpoint) {
  if (checkpoint.format != Format::kSafetensors || checkpoint.files.empty()) return false;
  return checkpoint.files[0].filename() == kAdapterFile || is_peft_folder(checkpoint.path);
}

std::shared_ptr<const PeftConfig> read_peft_config(const Checkpoint& checkpoint,
                                                   const ModelRequest& request) {
  const Path file = checkpoint.folder() / kPeftConfigFile;
  if (!is_file(file)) {
    fail("{} is missing, so the adapter's method, rank and alpha are unknown. Put it back.",
         file.string());
  }
  auto config = std::make_shared<PeftConfig>(file, stated_number(request, "lora.lora_alpha"));
  const double rank = stated_number(request, "lora.lora_rank");
  if (rank != 0 && rank != static_cast<double>(config->rank())) {
    fail("{} has r={}, not lora.lora_rank={}. Leave that setting out.", file.string(),
         config->rank(), rank);
  }
  return config;
}

Adapter read_peft_adapter(const WeightTree& tree, const ModelRequest& request, Notes& notes) {
  Adapter adapter{tree.checkpoint.path};
  adapter.peft = read_peft_config(tree.checkpoint, request);
  adapter.rank = adapter.peft->rank();
  adapter.alpha = adapter.peft->alpha();
  adapter.describe = peft_updates;
  for (auto& [name, tensor] : under_base_names(tree)) {
    if (!is_plain_float(tensor.dtype)) {
      fail("{} in {} is {}, and must be floats of 16 bits or more. Save the adapter unquantised.",
           tensor.name, adapter.path.string(), name_of(tensor.dtype));
    }
    if (const std::string factor = factor_name(name); !factor.empty()) {
      if (adapter.factors.try_emplace(factor, tensor).second) continue;
      fail("{} has both {} and {}, which are the same factor. Save only one.",
           adapter.path.string(), adapter.factors.at(factor).name, tensor.name);
    }
    // A saved module's original is not used, and its copy may be there twice.
    if (contains(name, ".original_module.")) continue;
    const std::string plain = unwrapped(name);
    if (plain == name || !adapter.saved.contains(plain)) adapter.saved[plain] = std::move(tensor);
  }
  if (adapter.factors.empty()) {
    fail("{} holds no LoRA factors (lora_A and lora_B). Save the adapter again.",
         adapter.path.string());
  }
  require_pairs(adapter);
  require_stated_ranks(adapter);
  if (const std::string trace = trace_of_quantised_base(adapter, tree.checkpoint.folder());
      !trace.empty()) {
    notes.warn(fmt::format(
        "the adapter was trained on quantised base weights (QLoRA): {}. On the unquantised base "
        "it gives other results than the trained model did.",
        trace));
  }
  return adapter;
}

std::string peft_module_path(const Tensor& tensor) {
  const std::string name = without_prefix(tensor.name);
  const std::string factor = factor_name(name);
  const std::string plain = unwrapped(factor.empty() ? name : factor);
  return plain.substr(0, plain.rfind('.'));
}

std::vector<PeftModule> modules_of(const Adapter& adapter) {
  std::vector<PeftModule> modules;
  for (const auto& [name, a] : adapter.factors) {
    if (!name.ends_with(kPeftA)) continue;
    const std::string plain = unwrapped(name);
    modules.push_back({plain.substr(0, plain.size() - kPeftA.size()), peft_module_path(a), a,
                       adapter.factors.at(name.substr(0, name.size() - 1) + 'B')});
  }
  return modules;
}

}  // namespace tensorferry

#include "inspect/peft_inspection.h"

#include "identify/identify.h"
#include "lora/merge.h"
#include "lora/peft_config.h"

namespace tensorferry {

void describe_peft_adapter(WeightTree tree, const ModelRequest& request, Inspection& inspection,
                           Notes& notes) {
  inspection.layout = "PEFT adapter";
  ModelSource source = source_of(std::move(tree), request, JoinBase::kIfGiven, notes);
  const Adapter adapter = take_adapter(source, notes);
  const HfConfig& config = adapter.peft->file();
  std::string base = config.text("base_model_name_or_path");
  base = base.substr(0, base.find('?'));
  inspection.base = source.lineage.base;
  if (source.adapter) {
    inspection.base = source.tree.checkpoint.path;
    source.request = without_lora(source.request);
    Identity known = identify(std::move(source), Purpose::kRescan, notes);
    Notes unheard;
    merge_adapter(known, adapter, unheard);
    base = inspection.family = known.model.architecture.family->title;
  }
  inspection.model_text = "a LoRA adapter" + (base.empty() ? "" : " for " + base);
  inspection.settings = {{"lora.lora_rank", format_setting(adapter.rank), Origin::kRun},
                         {"lora.lora_alpha", format_setting(adapter.known_alpha()),
                          config.has("lora_alpha") ? Origin::kRun : Origin::kArgument}};
  if (config.flag("use_rslora")) inspection.model_text += ", with rsLoRA";
  if (!adapter.saved.empty())
    inspection.model_text += ", and " + count_of(adapter.saved.size(), "whole weight");
}

}  // namespace tensorferry

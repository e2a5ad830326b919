#pragma once

#include "identify/model_source.h"
#include "model_files/companion_files.h"

// A PEFT adapter and its base, which is opened as it would be alone.
namespace tensorferry {

// Whether the source is such an adapter, alone or with its base.
bool has_peft_adapter(const ModelSource& source);
// Whether the tree is an adapter of any kind, and holds no model.
bool is_adapter_alone(const WeightTree& tree);

// Whether lora.lora_restore_path, which may be empty, is one.
bool names_peft_adapter(const std::string& path);

// The base is --base, or else the one that the adapter names.
ModelSource source_of_peft(WeightTree adapter, ModelRequest request, JoinBase join, Notes& notes);
ModelSource with_peft_adapter(WeightTree base, WeightTree adapter, const ModelRequest& request,
                              Notes& notes);

// The folder of a model's tokenizer. A PEFT adapter's comes before its base's, since it may have
// tokens or a chat template of its own.
Path tokenizer_folder(const KnownModel& known);
// The files that go with the model, with the tokenizer in `folder` in place of its own.
FileSet files_with_tokenizer(const KnownModel& known, const Path& folder);

}  // namespace tensorferry

#include "base/json.h"
#include "convert/exported_model.h"
#include "convert/fp8_export.h"
#include "convert/source_model.h"
#include "formats/safetensors/writer.h"
#include "model/family.h"
#include "model/hf_names.h"
#include "model/presets.h"
#include "model/vision.h"
#include "model_files/remote_code.h"
#include "model_files/tokenizer_size.h"
#include "plan/fp8_forms.h"
#include "plan/model_plan.h"
#include "storage/hub/hub.h"
#include "weight_tree/hash_tables.h"
#include "weight_tree/ngram_buffers.h"

namespace tensorferry {
namespace {

// From the family's name for a tensor. A tower is named as the original's config.json has it, or
// else as transformers 5 does.
std::function<std::string(const std::string&)> stored_names(const KnownModel& known,
                                                            const ConvertOptions& options,
                                                            Notes& notes) {
  const Family* family = known.model.architecture.family;
  if (!known.model.architecture.vision)
    return [family](const std::string& name) { return published_name(*family, name); };
  const std::optional<HfConfig> original = published_config(known, options);
  const bool for_transformers4 =
      original && original->text("transformers_version").starts_with("4.");
  if (!original && family->vision->multimodal_name != nullptr)
    notes.say(
        "the vision tower has the names of transformers 5. For those of 4, give the published "
        "model's folder as --tokenizer.");
  return [family, for_transformers4](const std::string& name) {
    return multimodal_name(*family, published_name(*family, name), for_transformers4);
  };
}

}  // namespace

Output hf_output(ModelSource source, const ConvertOptions& given, Notes& notes) {
  ConvertOptions options = given;
  const std::optional<int64_t> step =
      (source.adapter ? *source.adapter : source.tree).checkpoint.step;
  Identity known = exported_source(std::move(source), options, notes);

  Output output;
  describe_source(known, options, output);
  output.target_text = "Hugging Face";
  output.destination.path = options.destination;
  output.source_step = step;
  const Architecture& architecture = known.model.architecture;
  Model target = known.model;
  target.variant = architecture.family->hf.published;
  target.variant.mtp_final_norms = known.model.variant.mtp_final_norms;
  const std::optional<Fp8Scheme> scheme = exported_scheme(known, options, notes);
  if (scheme) lay_out_for_fp8(*scheme, target);
  if (const Experts* experts = architecture.experts())
    read_hash_tables_as_integers(known.tree, experts->count);
  output.plan = plan_model(known.tree, known.model, target, Side::kHf, options.dtype);
  add_copies(ngram_buffers(architecture), std::nullopt, output.plan);
  Json config = exported_config(known, options, output.plan, notes);
  const auto stored_name = stored_names(known, options, notes);
  if (scheme) {
    config["quantization_config"] =
        export_as_fp8(target, *scheme, options, stored_name, output.plan, notes);
    output.target_text += ", " + fp8_scheme_names()[static_cast<size_t>(*scheme)];
  } else {
    for (OutputTensor& tensor : output.plan.outputs) tensor.name = stored_name(tensor.name);
  }
  choose_tiles(output.plan, Tiling::kOutputOrder);

  const FileSet files = files_to_carry(known, options);
  drop_absent_code(config, files, notes);
  warn_of_larger_tokenizer(files, architecture.vocab, notes);
  if (!has_tokenizer(files)) {
    const RunSettings* run = known.lineage.last_run();
    const std::string used = run != nullptr ? run->text("tokenizer_path") : "";
    const std::string hub = is_hub_name(used) ? used : find_preset(known.model.name()).hub;
    notes.say(fmt::format("the export has no tokenizer. To add one, pass --tokenizer DIR{}.",
                          hub.empty() ? "" : " or --tokenizer hf://" + hub));
  }
  output.destination.open = [bytes = options.shard_bytes](
                                StagedOutput& staged, const std::vector<OutputTensor>& tensors) {
    return write_safetensors_folder(staged, tensors, bytes);
  };
  output.hf_config = format_json(config);
  output.hf_files = files;
  output.destination.write_companions = [files, text = output.hf_config](const Path& folder) {
    copy_files(files, folder);
    write_file(folder / kHfConfigFile, text);
  };
  return output;
}

}  // namespace tensorferry

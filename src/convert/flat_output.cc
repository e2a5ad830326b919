#include "base/error.h"
#include "convert/output.h"
#include "formats/orbax/steps.h"
#include "formats/safetensors/writer.h"
#include "plan/model_plan.h"

namespace tensorferry {

Output flat_output(const ConvertOptions& options, Notes& notes) {
  Checkpoint checkpoint =
      open_checkpoint(path_of_step(options.source, options.request.step), notes);
  for (const Tensor& tensor : checkpoint.tensors) {
    if (safetensors_name_of(tensor.dtype).empty()) {
      fail("{} is {}, which safetensors cannot hold. Save it as complex64.", tensor.name,
           name_of(tensor.dtype));
    }
    if (tensor.name == "__metadata__")
      fail("safetensors reserves the name {}. Rename that leaf.", tensor.name);
  }
  if (checkpoint.tensors.empty())
    fail("{} holds no tensors. Check the path.", checkpoint.path.string());
  if (!checkpoint.other_leaves.empty()) {
    notes.say("leaving out leaves that are text: " + list_some(checkpoint.other_leaves) + ".");
  }
  Output output;
  output.source_text = fmt::format("{}, {}", name_of(checkpoint.format), checkpoint.encoding);
  output.target_text = "one safetensors file";
  output.destination.sources = checkpoint.sources();
  output.destination.path = options.destination;
  output.plan = plan_copy(std::move(checkpoint.tensors), options.dtype);
  choose_tiles(output.plan, Tiling::kOutputOrder);
  output.destination.open = [](StagedOutput& staged, const std::vector<OutputTensor>& tensors) {
    return write_safetensors_file(staged, tensors);
  };
  return output;
}

}  // namespace tensorferry

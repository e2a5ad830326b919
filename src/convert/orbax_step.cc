#include "convert/orbax_step.h"

namespace tensorferry {

Path write_as_step(const ConvertOptions& options, const OrbaxOptions& orbax, Output& output) {
  const Path number = std::to_string(output.step);
  const Path step = options.into_existing_folder ? Path() : number;
  output.destination.path =
      options.into_existing_folder ? options.destination / number : options.destination;
  output.destination.open = [step, orbax](StagedOutput& staged,
                                          const std::vector<OutputTensor>& tensors) {
    return write_orbax_step(staged, step, tensors, orbax);
  };
  return step / orbax.items[0].name;
}

}  // namespace tensorferry

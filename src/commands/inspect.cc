#include "commands/inspect.h"

#include "commands/mistyped_path.h"

namespace tensorferry {

Inspection run_inspection(const CheckpointArguments& arguments, Notes& notes) {
  const ModelRequest request = checkpoint_request(arguments, notes);
  return inspect(source_path(arguments.path.value_or("")), request, notes);
}

}  // namespace tensorferry

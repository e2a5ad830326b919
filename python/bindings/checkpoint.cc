#include "formats/checkpoint.h"

#include "base/error.h"
#include "bindings/array.h"
#include "formats/orbax/steps.h"
#include "formats/read_box.h"
#include "storage/location.h"

namespace tensorferry::python {
namespace {

nb::tuple open(nb::handle path, nb::handle step) {
  const std::string text = text_from(path);
  const std::optional<int64_t> number = step_from(step);
  Checkpoint checkpoint;
  run_with_notes([&](Notes& notes) {
    checkpoint = open_checkpoint(path_of_step(user_path(text), number), notes);
  });
  nb::list tensors;
  for (Tensor& tensor : checkpoint.tensors) tensors.append(nb::cast(std::move(tensor)));
  return nb::make_tuple(to_python(checkpoint.path.string()),
                        to_python(lowercase(name_of(checkpoint.format))),
                        checkpoint.step ? nb::cast(*checkpoint.step) : nb::none(), tensors);
}

nb::object read(const Tensor& tensor, const nb::list& ranges, nb::handle threads) {
  const Box box = box_from(ranges);
  require_inside(tensor, box);
  const int workers = resources_from(nb::none(), threads).threads;
  const Array array = new_array(tensor.dtype, box.size);
  run_with_notes([&](Notes& notes) { read_box(tensor, box, array.data, workers, notes); });
  return array.numpy;
}

const Submodule kCheckpoint("checkpoint", [](nb::module_& module) {
  nb::class_<Tensor>(module, "Stored", "A tensor whose bytes are read on demand.")
      .def_prop_ro("name", [](const Tensor& tensor) { return to_python(tensor.name); })
      .def_prop_ro("dtype", [](const Tensor& tensor) { return to_python(name_of(tensor.dtype)); })
      .def_prop_ro("shape", [](const Tensor& tensor) { return to_tuple(tensor.shape); })
      .def("read", &read, nb::arg("ranges"), nb::arg("threads").none(),
           "The elements within a (start, stop) for each axis.");
  module.def("open", &open, nb::arg("path"), nb::arg("step").none(),
             "A checkpoint's path, format, step and tensors.");
});

}  // namespace
}  // namespace tensorferry::python

// The command line, for `python -m tensorferry`.

#include "cli/program.h"

#include "bindings/binding.h"
#include "cli/colour.h"

namespace tensorferry::python {
namespace {

int main(const nb::list& given) {
  const Strings words = texts_from(given);
  const nb::gil_scoped_release released;
  return run_program(words);
}

const Submodule kProgram("program", [](nb::module_& module) {
  module.def("main", &main, nb::arg("words"),
             "Runs the program, which takes over the process's signals. Returns its exit status.");
  module.def(
      "coloured", [](nb::handle text) { return to_python(coloured(text_from(text))); },
      nb::arg("text"), "A report or a message, as the program colours it for a terminal.");
});

}  // namespace
}  // namespace tensorferry::python

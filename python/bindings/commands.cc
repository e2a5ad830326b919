// The command line, as the `tensorferry` program and as the engine of the functions that mirror it.

#include "bindings/binding.h"
#include "cli/colour.h"
#include "cli/console.h"
#include "cli/program.h"

namespace tensorferry::python {
namespace {

Strings words_from(const nb::list& given) {
  Strings words;
  for (const nb::handle word : given) words.push_back(text_from(word));
  return words;
}

int main(const nb::list& given) {
  const Strings words = words_from(given);
  const nb::gil_scoped_release released;
  return run_program(words);
}

nb::str run(const nb::list& given, nb::handle progress) {
  const Strings words = words_from(given);
  Capture capture{.progress = progress_from(progress)};
  run_with_notes([&](Notes& notes) {
    // The command prints its notes as it goes, which would otherwise lose them.
    const auto collect = [&] {
      print_notes(notes);
      notes = std::move(capture.notes);
    };
    thread_capture() = &capture;
    try {
      run_command(words, notes);
    } catch (...) {
      collect();
      throw;
    }
    collect();
  });
  return to_python(capture.result);
}

const Submodule kCommands("commands", [](nb::module_& module) {
  module.def("main", &main, nb::arg("words"),
             "Runs the program, which takes over the process's signals. Returns its exit status.");
  module.def("run", &run, nb::arg("words"), nb::arg("progress").none(),
             "Runs one command, and returns what it would print.");
  module.def(
      "coloured", [](nb::handle text) { return to_python(coloured(text_from(text))); },
      nb::arg("text"), "A report or a message, as the program colours it for a terminal.");
});

}  // namespace
}  // namespace tensorferry::python

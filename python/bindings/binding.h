#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/notes.h"
#include "base/resources.h"

// What every binding file needs. Our C++ errors become those of `tensorferry.errors` unaided.
namespace tensorferry::python {

namespace nb = nanobind;

// A global of this type adds `tensorferry._core.NAME`, which `define` fills at import.
struct Submodule {
  Submodule(const char* name, void (*define)(nb::module_&));
};

// Runs `work` on another thread with the GIL released. On Ctrl-C it is interrupted and waited for,
// and KeyboardInterrupt is raised. It must touch no Python object. Afterwards its warnings go to
// `warnings`, and its other notes to `logging`.
void run_with_notes(const std::function<void(Notes&)>& work);

// Callable, and safe to copy and destroy, without the GIL. None gives an empty one.
ProgressCallback progress_from(nb::handle callback);

// `memory` is None, bytes or a size such as "512MiB"; `threads` is None or a count.
Resources resources_from(nb::handle memory, nb::handle threads, nb::handle progress = nb::none());

std::optional<int64_t> step_from(nb::handle step);

// Names and paths need not be UTF-8: these follow os.fsdecode and os.fsencode.
nb::str to_python(std::string_view text);
std::string text_from(nb::handle text_or_path);
Strings texts_from(nb::handle texts);

}  // namespace tensorferry::python

#include <thread>

#include "base/notice.h"
#include "base/threads.h"
#include "bindings/binding.h"
#include "storage/hub/hub_settings.h"
#include "storage/local/local_copy.h"
#include "storage/location.h"

namespace tensorferry::python {
namespace {

constexpr int kDownloaders = 16;

void download(nb::handle url, nb::handle target, nb::handle suffix) {
  const std::string text = text_from(url);
  const Path to = text_from(target);
  const std::string ending = text_from(suffix);
  run_with_notes([&](Notes& /*notes*/) {
    const Path from = user_path(text);
    if (!is_folder(from)) return copy_to_new_file(File::open(from), to);
    expect_listing(from);
    Strings names = files_below(from);
    std::erase_if(names, [&](const std::string& name) { return !name.ends_with(ending); });
    create_folders(to);
    parallel_for(kDownloaders, std::ssize(names), [&](int64_t i, int) {
      copy_to_new_file(File::open(from / names[i]), path_inside(to, names[i]));
    });
  });
}

// On a thread of its own, since whoever holds the GIL may be waiting for this one.
void log_notice(const std::string& text) {
  std::thread([text] {
    const nb::gil_scoped_acquire acquired;
    try {
      nb::module_::import_("logging")
          .attr("getLogger")("tensorferry")
          .attr("warning")(to_python(text));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("tensorferry");
    }
  }).detach();
}

const Submodule kStorage("storage", [](nb::module_& module) {
  set_notice_handler(log_notice);
  module.def(
      "hub_token", [] { return to_python(HubToken().text()); },
      "The token that requests to the Hub would carry, or nothing.");
  module.def("download", &download, nb::arg("url"), nb::arg("target"), nb::arg("suffix"),
             "Copies a file, or those below a folder whose names have the suffix.");
});

}  // namespace
}  // namespace tensorferry::python

#include "bindings/binding.h"

#include <future>
#include <memory>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "commands/arguments.h"

namespace tensorferry::python {
namespace {

constexpr std::chrono::milliseconds kSignalInterval(50);

bool is_ready(const std::future<void>& outcome) {
  const nb::gil_scoped_release released;
  return outcome.wait_for(kSignalInterval) == std::future_status::ready;
}

void pass_on(const std::vector<Note>& notes) {
  for (const Note& note : notes) {
    nb::module_::import_("tensorferry.errors")
        .attr("_pass_on")(to_python(hide_tokens(note.message())), note.is_warning);
  }
}

void run_interruptibly(const std::function<void()>& work) {
  std::atomic<bool> interrupted = false;
  std::future<void> outcome = std::async(std::launch::async, [&] {
    thread_interrupt_flag() = &interrupted;
    work();
  });
  while (!is_ready(outcome)) {
    if (PyErr_CheckSignals() == 0) continue;
    const std::exception_ptr raised = std::make_exception_ptr(nb::python_error());
    interrupted = true;
    while (!is_ready(outcome)) {
    }
    std::rethrow_exception(raised);
  }
  outcome.get();
}

}  // namespace

void run_with_notes(const std::function<void(Notes&)>& work) {
  // Python hears them only once the work is over, on the caller's own thread.
  std::vector<Note> heard;
  Notes notes([&](const Note& note) { heard.push_back(note); });
  try {
    run_interruptibly([&] { work(notes); });
  } catch (const std::runtime_error&) {
    notes.flush();
    pass_on(heard);
    throw;
  }
  notes.flush();
  pass_on(heard);
}

ProgressCallback progress_from(nb::handle callback) {
  if (callback.is_none()) return {};
  if (PyCallable_Check(callback.ptr()) == 0) {
    fail("progress must be a function of the bytes done and their total.");
  }
  const std::shared_ptr<PyObject> held(callback.inc_ref().ptr(), [](PyObject* object) {
    const nb::gil_scoped_acquire acquired;
    Py_DECREF(object);
  });
  return [held](int64_t done, int64_t total) {
    const nb::gil_scoped_acquire acquired;
    nb::handle(held.get())(done, total);
  };
}

std::optional<int64_t> step_from(nb::handle step) {
  return step.is_none() ? std::nullopt : std::optional(nb::cast<int64_t>(step));
}

Resources resources_from(nb::handle memory, nb::handle threads, nb::handle progress) {
  WeightsArguments arguments;
  if (!memory.is_none()) arguments.memory = nb::str(memory).c_str();
  if (!threads.is_none()) arguments.threads = nb::str(threads).c_str();
  arguments.progress = progress_from(progress);
  return resources_of(arguments);
}

nb::str to_python(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

std::string text_from(nb::handle text_or_path) {
  PyObject* converted = nullptr;
  if (PyUnicode_FSConverter(text_or_path.ptr(), &converted) == 0) throw nb::python_error();
  const auto bytes = nb::steal<nb::bytes>(converted);
  return {bytes.c_str(), bytes.size()};
}

Strings texts_from(nb::handle texts) {
  Strings all;
  for (const nb::handle text : texts) all.push_back(text_from(text));
  return all;
}

}  // namespace tensorferry::python

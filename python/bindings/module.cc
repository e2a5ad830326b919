#include <system_error>
#include <vector>

#include "base/error.h"
#include "bindings/binding.h"
#include "subprocess/python.h"

namespace tensorferry::python {
namespace {

using Definition = std::pair<const char*, void (*)(nb::module_&)>;

std::vector<Definition>& submodules() {
  static std::vector<Definition> all;
  return all;
}

void raise(const char* type, const std::exception& error) {
  PyErr_SetObject(nb::module_::import_("tensorferry.errors").attr(type).ptr(),
                  to_python(hide_tokens(error.what())).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const DamageError& error) {
    raise("DamageError", error);
  } catch (const InputError& error) {
    raise("InputError", error);
  } catch (const EnvironmentError& error) {
    raise("MachineError", error);
  } catch (const std::system_error& error) {
    raise("MachineError", error);
  }
}

void define_core(nb::module_& core) {
  core.attr("version") = TENSORFERRY_VERSION;
  nb::register_exception_translator(translate);
  const nb::object executable = nb::module_::import_("sys").attr("executable");
  if (!executable.is_none()) set_python_interpreter(text_from(executable));
  for (const auto& [name, define] : submodules()) {
    nb::module_ submodule = core.def_submodule(name);
    define(submodule);
  }
}

}  // namespace

Submodule::Submodule(const char* name, void (*define)(nb::module_&)) {
  submodules().emplace_back(name, define);
}

}  // namespace tensorferry::python

NB_MODULE(_core, core) {
  // A daemon thread that is still streaming at exit is no leak to tell the user of.
  nanobind::set_leak_warnings(false);
  tensorferry::python::define_core(core);
}

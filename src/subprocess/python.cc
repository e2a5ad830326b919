#include "subprocess/python.h"

#include <filesystem>

#include "base/environment.h"
#include "base/error.h"
#include "subprocess/process.h"

namespace tensorferry {
namespace {

// With -c, Python would import from the working directory.
constexpr const char* kPrelude = "import sys\nif sys.path[0] == '': del sys.path[0]\n";

constexpr const char* kRunPackage = R"(
try:
    from tensorferry.__main__ import main
except ImportError as error:
    print(f"error: this command runs in the Python package, which {sys.executable} cannot import"
          f" ({error}). Install tensorferry's wheel, or run `make venv` in its source, or set"
          " TENSORFERRY_PYTHON to an interpreter that has it.", file=sys.stderr)
    sys.exit(3)
sys.exit(main())
)";

std::string chosen_interpreter;

std::string interpreter() {
  if (!chosen_interpreter.empty()) return chosen_interpreter;
  if (std::string named = first_variable({"TENSORFERRY_PYTHON"}); !named.empty()) return named;
  std::error_code ignored;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", ignored);
  const std::filesystem::path beside = program.parent_path().parent_path() / "venv/bin/python";
  return std::filesystem::exists(beside, ignored) ? beside.string() : "python3";
}

std::string cannot_start(int code) {
  return fmt::format("cannot start {}: {}. Set TENSORFERRY_PYTHON to a Python interpreter",
                     interpreter(), std::generic_category().message(code));
}

}  // namespace

void set_python_interpreter(std::string program) { chosen_interpreter = std::move(program); }

void hand_over_to_package(const Strings& words) {
  Strings command = {interpreter(), "-c", std::string(kPrelude) + kRunPackage};
  command.insert(command.end(), words.begin(), words.end());
  throw EnvironmentError(cannot_start(replace_process(command)) + ".");
}

PythonOutcome run_python(const std::string& code, const std::string& input) {
  const ProcessOutcome outcome = run_process({interpreter(), "-c", kPrelude + code}, input);
  if (outcome.start_error != 0) return {false, "", cannot_start(outcome.start_error)};
  const std::string errors = outcome.errors.substr(0, outcome.errors.find_last_not_of('\n') + 1);
  return {outcome.succeeded, outcome.output, errors.substr(errors.rfind('\n') + 1)};
}

}  // namespace tensorferry

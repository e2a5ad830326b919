#include "base/python.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>

#include "base/environment.h"
#include "base/error.h"
#include "base/interrupt.h"

namespace tensorferry {
namespace {

// With -c, Python would import from the working directory.
constexpr const char* kPrelude = "import sys\nif sys.path[0] == '': del sys.path[0]\n";

constexpr const char* kRunPackage = R"(
try:
    from tensorferry.__main__ import main
except ImportError as error:
    print(f"error: this command runs in the Python package, which {sys.executable} cannot import"
          f" ({error}). Run `make venv` or `pip install .` in tensorferry's source, or set"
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

std::vector<char*> as_argv(Strings& words) {
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  return argv;
}

std::string cannot_start(int code) {
  return fmt::format("cannot start {}: {}. Set TENSORFERRY_PYTHON to a Python interpreter",
                     interpreter(), std::generic_category().message(code));
}

// A standard stream of the child. Unlike a pipe, it never fills.
class Stream {
 public:
  explicit Stream(const std::string& text = "") : descriptor_(memfd_create("python", MFD_CLOEXEC)) {
    if (descriptor_ < 0 || pwrite(descriptor_, text.data(), text.size(), 0) != std::ssize(text)) {
      throw EnvironmentError(cannot_start(errno) + ".");
    }
  }
  Stream(const Stream&) = delete;
  ~Stream() { close(descriptor_); }

  int descriptor() const { return descriptor_; }
  std::string text() const {
    std::string text(lseek(descriptor_, 0, SEEK_END), '\0');
    if (pread(descriptor_, text.data(), text.size(), 0) != std::ssize(text)) text.clear();
    return text;
  }

 private:
  int descriptor_;
};

}  // namespace

void set_python_interpreter(std::string program) { chosen_interpreter = std::move(program); }

void hand_over_to_package(const Strings& words) {
  Strings command = {interpreter(), "-c", std::string(kPrelude) + kRunPackage};
  command.insert(command.end(), words.begin(), words.end());
  execvp(command[0].c_str(), as_argv(command).data());
  throw EnvironmentError(cannot_start(errno) + ".");
}

PythonOutcome run_python(const std::string& code, const std::string& input) {
  const std::array<Stream, 3> streams = {Stream(input), Stream(), Stream()};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int number = 0; number < std::ssize(streams); ++number) {
    posix_spawn_file_actions_adddup2(&actions, streams[number].descriptor(), number);
  }
  Strings command = {interpreter(), "-c", kPrelude + code};
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, command[0].c_str(), &actions, nullptr, as_argv(command).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return {false, "", cannot_start(error)};
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  throw_if_interrupted();
  std::string errors = streams[2].text();
  errors.erase(errors.find_last_not_of('\n') + 1);
  return {status == 0, streams[1].text(), errors.substr(errors.rfind('\n') + 1)};
}

}  // namespace tensorferry

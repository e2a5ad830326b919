#include "subprocess/process.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/interrupt.h"

namespace tensorferry {
namespace {

std::vector<char*> as_argv(Strings& words) {
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  return argv;
}

// A standard stream of the child. Unlike a pipe, it never fills.
class Stream {
 public:
  explicit Stream(const std::string& text = "") : descriptor_(memfd_create("child", MFD_CLOEXEC)) {
    if (descriptor_ < 0 || pwrite(descriptor_, text.data(), text.size(), 0) != std::ssize(text)) {
      throw EnvironmentError(
          fmt::format("cannot start a process: {}.", std::generic_category().message(errno)));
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

ProcessOutcome run_process(Strings command, const std::string& input) {
  const std::array<Stream, 3> streams = {Stream(input), Stream(), Stream()};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int number = 0; number < std::ssize(streams); ++number) {
    posix_spawn_file_actions_adddup2(&actions, streams[number].descriptor(), number);
  }
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, command[0].c_str(), &actions, nullptr, as_argv(command).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return {error};
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  throw_if_interrupted();
  return {0, status == 0, streams[1].text(), streams[2].text()};
}

int replace_process(Strings command) {
  execvp(command[0].c_str(), as_argv(command).data());
  return errno;
}

}  // namespace tensorferry

#include "cli/program.h"

#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <exception>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/notice.h"
#include "cli/completion.h"
#include "cli/config_command.h"
#include "cli/console.h"
#include "cli/parser.h"
#include "cli/rollout_command.h"
#include "subprocess/python.h"

namespace tensorferry {
namespace {

constexpr int kBadInput = 2;
constexpr int kEnvironmentFailed = 3;
constexpr int kSignalBase = 128;

volatile std::sig_atomic_t caught_signal = 0;

void on_deadline(int /*number*/) { _exit(kSignalBase + caught_signal); }

// The first signal unwinds. A second one ends the process at once, and so does a deadline, for a
// step that cannot be left, such as a flush. Staged output is safe from either.
void on_signal(int number) {
  constexpr itimerval kDeadline{.it_value = {.tv_usec = 700'000}};
  caught_signal = number;
  request_interrupt();
  std::signal(number, SIG_DFL);
  std::signal(SIGALRM, on_deadline);
  setitimer(ITIMER_REAL, &kDeadline, nullptr);
}

// Listed for the help and for completion alone: `run_program` hands its words to Python unparsed.
Command guard_command() {
  return {"guard",
          "Check remat tags, and copied functions for drift, in Python sources",
          "tensorferry guard tags src/maxtext",
          {{"GUARD", "", "tags or drift", {"tags", "drift"}},
           {"--exclude", "PATTERN", "Paths to leave out"},
           {"--symbols", "LIST", "The symbols to compare"},
           {"--accept", "ID", "A finding to let pass"},
           {"--pyproject", "FILE", "The file with the guard's table"},
           json_option()},
          false,
          {}};
}

std::vector<Command> all_commands() {
  return {
      convert_command(),    rollout_command(),    to_huggingface_command(),
      to_maxtext_command(), validate_command(),   diff_command(),
      config_command(),     guard_command(),      logits_command(),
      generate_command(),   perplexity_command(), inspect_command(),
      blueprint_command(),  models_command(),     completion_command(all_commands),
  };
}

// `help convert` is `convert --help`.
Strings with_help_flag(Strings words) {
  if (words.empty() || words[0] != "help") return words;
  words.erase(words.begin());
  words.emplace_back("--help");
  return words;
}

int report(Notes& notes, const std::exception& error, int status) {
  notes.flush();
  print_error(error.what());
  return status;
}

int run_command(const Strings& words, Notes& notes) {
  const std::vector<Command> commands = all_commands();
  const std::optional<Invocation> invocation = parse_command_line(words, commands);
  if (!invocation) return 0;
  if (!invocation->command->run) fail("the command must come first. See `tensorferry --help`.");
  return invocation->command->run(invocation->arguments, notes);
}

}  // namespace

int run_program(const Strings& words) {
  const Strings spelled = with_help_flag(words);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // Under nohup a hangup must stay ignored.
    if (std::signal(number, on_signal) == SIG_IGN && number == SIGHUP) std::signal(number, SIG_IGN);
  }
  std::signal(SIGXFSZ, SIG_IGN);  // A file size limit is then a failed write like any other.
  raise_open_file_limit();
  set_notice_handler(print_notice);
  Notes notes(print_note);
  try {
    if (!spelled.empty() && spelled[0] == "guard") hand_over_to_package(spelled);
    const int status = run_command(spelled, notes);
    notes.flush();
    return status;
  } catch (const InputError& error) {
    return report(notes, error, kBadInput);
  } catch (const Interrupted& error) {
    return report(notes, error, kSignalBase + caught_signal);
  } catch (const std::exception& error) {
    return report(notes, error, kEnvironmentFailed);
  }
}

}  // namespace tensorferry

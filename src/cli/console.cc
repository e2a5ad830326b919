#include "cli/console.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <mutex>

#include "base/error.h"
#include "base/text.h"
#include "cli/colour.h"

namespace tensorferry {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kBarWidth = 24;
std::recursive_mutex terminal_mutex;  // Notices come from any thread.
size_t bar_length = 0;                // Of the one that is showing.

void put(std::string_view text, FILE* stream) {
  const std::lock_guard lock(terminal_mutex);
  // Spaces clear the bar on a terminal that knows no escape codes, too.
  if (const size_t length = std::exchange(bar_length, 0); length > 0)
    put("\r" + std::string(length, ' ') + "\r", stderr);
  const bool written = std::fwrite(text.data(), 1, text.size(), stream) == text.size();
  if ((std::fflush(stream) != 0 || !written) && stream == stdout) {
    throw EnvironmentError("cannot write to standard output.");
  }
}

void put_in_colour(std::string_view text, FILE* stream) {
  const std::string safe = printable(text);
  put(isatty(fileno(stream)) != 0 ? coloured(safe) : safe, stream);
}

void put_message(std::string_view label, std::string_view text) {
  // Later lines are indented, so that a name with a line break cannot pass for a verdict.
  Strings lines = split(hide_tokens(std::string(text)), '\n');
  for (size_t i = 1; i < lines.size(); ++i) {
    if (!lines[i].empty() && !lines[i].starts_with("  ")) lines[i].insert(0, "  ");
  }
  put_in_colour(fmt::format("{}: {}\n", label, join(lines, "\n")), stderr);
}

void draw_bar(int64_t done, int64_t total, double seconds) {
  const double fraction = total == 0 ? 1 : static_cast<double>(done) / static_cast<double>(total);
  const auto filled = static_cast<size_t>(fraction * kBarWidth);
  const auto rate = static_cast<int64_t>(static_cast<double>(done) / seconds);
  const std::string left =
      done == total ? "finishing"
                    : format_seconds(seconds / std::max(fraction, 1e-6) - seconds) + " left";
  const std::string bar =
      fmt::format("[{}{}] {:3.0f}%  {} of {}  {}/s  {}", std::string(filled, '#'),
                  std::string(kBarWidth - filled, '.'), 100 * fraction, format_bytes(done),
                  format_bytes(total), format_bytes(rate), left);
  const std::lock_guard lock(terminal_mutex);
  put(bar, stderr);
  bar_length = bar.size();
}

}  // namespace

void print_result(std::string_view text) { put(printable(text), stdout); }

void print_report(std::string_view text) { put_in_colour(text, stdout); }

void print_error(std::string_view message) { put_message("error", message); }

void print_notice(const std::string& text) { put_message("note", text); }

void print_note(const Note& note) {
  put_message(note.is_warning ? "warning" : "note", note.message());
}

ProgressCallback terminal_progress() {
  if (isatty(STDERR_FILENO) == 0) return {};
  return [start = Clock::now(), drawn = Clock::time_point()](int64_t done, int64_t total) mutable {
    const Clock::time_point now = Clock::now();
    if (now - drawn < std::chrono::milliseconds(100) && done < total) return;
    drawn = now;
    draw_bar(done, total, std::chrono::duration<double>(now - start).count());
  };
}

}  // namespace tensorferry

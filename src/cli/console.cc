#include "cli/console.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>

#include "base/error.h"
#include "base/text.h"

namespace tensorferry {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::string_view kClearLine = "\r\x1b[K";
constexpr size_t kBarWidth = 24;
bool bar_is_showing = false;

void put(std::string_view text, FILE* stream) {
  if (std::exchange(bar_is_showing, false)) put(kClearLine, stderr);
  const bool written = std::fwrite(text.data(), 1, text.size(), stream) == text.size();
  if ((std::fflush(stream) != 0 || !written) && stream == stdout) {
    throw EnvironmentError("cannot write to standard output.");
  }
}

void draw_bar(int64_t done, int64_t total, double seconds) {
  const double fraction = total == 0 ? 1 : static_cast<double>(done) / static_cast<double>(total);
  const auto filled = static_cast<size_t>(fraction * kBarWidth);
  const auto rate = static_cast<int64_t>(static_cast<double>(done) / seconds);
  const std::string left =
      done == total ? "finishing"
                    : format_seconds(seconds / std::max(fraction, 1e-6) - seconds) + " left";
  put(fmt::format("[{}{}] {:3.0f}%  {} of {}  {}/s  {}", std::string(filled, '#'),
                  std::string(kBarWidth - filled, '.'), 100 * fraction, format_bytes(done),
                  format_bytes(total), format_bytes(rate), left),
      stderr);
  bar_is_showing = true;
}

}  // namespace

Capture*& thread_capture() {
  thread_local Capture* capture = nullptr;
  return capture;
}

void print_result(std::string_view text) {
  if (Capture* capture = thread_capture()) {
    capture->result += text;
  } else {
    put(printable(text), stdout);
  }
}

void print_error(std::string_view message) {
  put(fmt::format("error: {}\n", printable(hide_tokens(std::string(message)))), stderr);
}

void print_notes(Notes& notes) {
  for (const Note& note : notes.take()) {
    if (Capture* capture = thread_capture()) {
      note.is_warning ? capture->notes.warn(note.text) : capture->notes.say(note.text);
      continue;
    }
    put(fmt::format("{}: {}\n", note.is_warning ? "warning" : "note",
                    printable(hide_tokens(note.text))),
        stderr);
  }
}

ProgressCallback terminal_progress() {
  if (const Capture* capture = thread_capture()) return capture->progress;
  if (isatty(STDERR_FILENO) == 0) return {};
  return [start = Clock::now(), drawn = Clock::time_point()](int64_t done, int64_t total) mutable {
    const Clock::time_point now = Clock::now();
    if (now - drawn < std::chrono::milliseconds(100) && done < total) return;
    drawn = now;
    draw_bar(done, total, std::chrono::duration<double>(now - start).count());
  };
}

}  // namespace tensorferry

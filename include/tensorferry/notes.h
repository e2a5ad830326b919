#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

// The library never prints. It leaves notes, and its caller decides how the user hears them.
namespace tensorferry {

// Something the user should hear that does not stop the run.
struct Note {
  bool is_warning = false;
  std::string text;
  std::string remedy;  // Whole sentences. Where there is one, `text` has no full stop of its own.

  // The text and its remedy, as the user should hear them.
  std::string message() const { return remedy.empty() ? text : text + ". " + remedy; }
};

class Notes {
 public:
  using Listener = std::function<void(const Note&)>;

  Notes() = default;
  explicit Notes(Listener listener) : listener_(std::move(listener)) {}

  void say(const std::string& text, const std::string& remedy = "");
  void warn(const std::string& text, const std::string& remedy = "");
  // Hands the notes so far to the listener, if there is one, so that they need not wait for long
  // work to end.
  void flush();
  std::vector<Note> take() { return std::exchange(notes_, {}); }

 private:
  std::vector<Note> notes_;
  Listener listener_;
};

}  // namespace tensorferry

#include "base/notes.h"

#include <algorithm>

namespace tensorferry {
namespace {

// Two steps of one run would each say the same.
void add_once(Note note, std::vector<Note>& notes) {
  const auto is_same = [&](const Note& other) {
    return other.is_warning == note.is_warning && other.text == note.text &&
           other.remedy == note.remedy;
  };
  if (std::ranges::none_of(notes, is_same)) notes.push_back(std::move(note));
}

}  // namespace

void Notes::say(const std::string& text, const std::string& remedy) {
  add_once({false, printable(text), printable(remedy)}, notes_);
}

void Notes::warn(const std::string& text, const std::string& remedy) {
  add_once({true, printable(text), printable(remedy)}, notes_);
}

void Notes::flush() {
  if (!listener_) return;
  for (const Note& note : take()) listener_(note);
}

}  // namespace tensorferry

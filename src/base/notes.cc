#include "base/notes.h"

namespace tensorferry {

void Notes::say(const std::string& text, const std::string& remedy) {
  notes_.push_back({false, printable(text), printable(remedy)});
}

void Notes::warn(const std::string& text, const std::string& remedy) {
  notes_.push_back({true, printable(text), printable(remedy)});
}

void Notes::flush() {
  if (!listener_) return;
  for (const Note& note : take()) listener_(note);
}

}  // namespace tensorferry

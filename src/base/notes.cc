#include "base/notes.h"

namespace tensorferry {

void Notes::say(const std::string& text) { notes_.push_back({false, printable(text)}); }

void Notes::warn(const std::string& text) { notes_.push_back({true, printable(text)}); }

}  // namespace tensorferry

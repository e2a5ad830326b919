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
};

class Notes {
 public:
  void say(const std::string& text);
  void warn(const std::string& text);
  std::vector<Note> take() { return std::exchange(notes_, {}); }

 private:
  std::vector<Note> notes_;
};

}  // namespace tensorferry

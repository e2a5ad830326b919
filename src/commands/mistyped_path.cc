#include "commands/mistyped_path.h"

#include "base/error.h"
#include "storage/hub/hub.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

// Puts a ? for each accented letter, be it one code point or a letter and combining marks.
std::string masking_accents(std::string_view name) {
  std::string masked;
  for (const unsigned char byte : name) {
    const bool starts_mark = byte == 0xCC || byte == 0xCD;
    if (starts_mark && !masked.empty()) masked.pop_back();
    if (byte < 0x80) masked += static_cast<char>(byte);
    if (byte >= 0xC0) masked += '?';
  }
  return masked;
}

}  // namespace

void explain_if_mistyped(const Path& path) {
  if (path.empty() || is_remote(path) || is_present(path)) return;
  Path missing = path;
  while (!is_present(missing.parent_path())) missing = missing.parent_path();
  const Path folder = missing.parent_path();
  const std::string name = missing.filename();
  for (const std::string& other :
       is_folder(folder) && masking_accents(name) != name ? list_folder(folder) : Strings{}) {
    // The two forms of one name never have one length.
    if (other.size() == name.size() || masking_accents(other) != masking_accents(name)) continue;
    fail(
        "{} does not exist, but {} does, with its accents in another Unicode form. Let the shell "
        "complete the name.",
        path.string(), (folder / other).string());
  }
  const std::string relative = path.lexically_relative(folder);
  if (folder == std::filesystem::current_path() && is_hub_name(relative)) {
    fail("{} does not exist. Check the path, or write hf://{} for a model on the Hub.",
         path.string(), relative);
  }
}

Path source_path(const std::string& text) {
  Path path = user_path(text);
  explain_if_mistyped(path);
  return path;
}

}  // namespace tensorferry

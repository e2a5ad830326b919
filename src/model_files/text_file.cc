#include "model_files/text_file.h"

#include "base/encoding.h"
#include "base/json.h"

namespace tensorferry {
namespace {

// The tokenizer holds the whole text, in many times its size.
constexpr int64_t kMaxTextBytes = 8 * kMiB;

bool is_utf8(const std::string& text) {
  try {
    return !Json(text).dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

}  // namespace

std::string read_text(const Path& file) {
  const std::string name = file.string();
  if (!is_file(file)) {
    fail("--text takes a file, and {} is none. Save the text in a file, and give its path.", name);
  }
  if (size_of_file(file) > kMaxTextBytes)
    fail("{} is larger than {} MiB, which is the limit. Give a part of it.", name,
         kMaxTextBytes / kMiB);
  const std::string text = to_utf8(read_file(file), name);
  if (text.find('\0') != std::string::npos || !is_utf8(text))
    fail("{} is not text in UTF-8, or in UTF-16 with a byte-order mark. Save it as UTF-8.", name);
  return replace_all(replace_all(text, "\r\n", "\n"), "\r", "\n");
}

}  // namespace tensorferry

#include "base/encoding.h"

#include <iconv.h>

#include "base/error.h"

namespace tensorferry {

std::string to_utf8(std::string_view bytes, std::string_view origin) {
  if (bytes.starts_with("\xEF\xBB\xBF")) return std::string(bytes.substr(3));
  std::string input(bytes);
  if (!bytes.starts_with("\xFF\xFE") && !bytes.starts_with("\xFE\xFF")) return input;

  std::string output(2 * input.size(), '\0');
  char* from = input.data();
  char* to = output.data();
  size_t unread = input.size();
  size_t room = output.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread != 0) fail("{} is not valid UTF-16. Save it as UTF-8.", origin);
  output.resize(output.size() - room);
  return output;
}

}  // namespace tensorferry

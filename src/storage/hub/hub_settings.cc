#include "storage/hub/hub_settings.h"

#include <algorithm>
#include <cctype>

#include "base/environment.h"
#include "storage/hub/hub.h"
#include "subprocess/python.h"

namespace tensorferry {
namespace {

// The library also stores the new login, under its own lock, which we must not do in its place.
constexpr const char* kRenewLogin = R"(
import huggingface_hub
print(huggingface_hub.get_token() or "")
)";

// A leading ~, $NAME and ${NAME}, which no shell has seen in a pod's or a service's settings.
std::string expanded(std::string text) {
  if (text == "~" || text.starts_with("~/")) text.replace(0, 1, first_variable({"HOME"}));
  const auto is_in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  for (size_t at = 0; (at = text.find('$', at)) != std::string::npos;) {
    const size_t braces = text[at + 1] == '{' ? 1 : 0;
    const size_t first = at + 1 + braces;
    size_t end = first;
    while (is_in_name(text[end])) ++end;
    const std::string value = first_variable({text.substr(first, end - first).c_str()});
    const bool is_set = !value.empty() && (braces == 0 || text[end] == '}');
    if (is_set) text.replace(at, end + braces - at, value);
    at += is_set ? value.size() : 1;
  }
  return text;
}

Path path_from(std::initializer_list<const char*> variables, const Path& otherwise) {
  const std::string chosen = first_variable(variables);
  return chosen.empty() ? otherwise : Path(expanded(chosen));
}

Path hub_home() {
  return path_from({"HF_HOME"},
                   path_from({"XDG_CACHE_HOME"}, expanded("~/.cache")) / "huggingface");
}

}  // namespace

std::string hub_endpoint() {
  const std::string chosen = first_variable({"HF_ENDPOINT"});
  return chosen.empty() ? "https://huggingface.co"
                        : chosen.substr(0, chosen.find_last_not_of('/') + 1);
}

Path hub_cache_of(const std::string& repository) {
  return std::filesystem::absolute(
             path_from({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home() / "hub")) /
         ("models--" + replace_all(repository, "/", "--"));
}

HubToken::HubToken() : text_(trimmed(given_hub_token())) {
  if (text_.empty()) text_ = trimmed(first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}));
  const Path file = path_from({"HF_TOKEN_PATH"}, hub_home() / "token");
  if (!text_.empty() || !is_file(file)) return;
  text_ = trimmed(read_file(file));
  const Path logins = file.parent_path() / "stored_tokens";
  is_renewable_ = is_file(logins) && contains(read_file(logins), "refresh_token");
}

std::string HubToken::text() const {
  const std::lock_guard lock(mutex_);
  return text_;
}

bool HubToken::renew(const std::string& used) {
  const std::lock_guard lock(mutex_);
  if (text_ == used && is_renewable_) {
    const PythonOutcome outcome = run_python(kRenewLogin, "");
    if (outcome.succeeded && !trimmed(outcome.output).empty()) text_ = trimmed(outcome.output);
    is_renewable_ = text_ != used;
  }
  return text_ != used;
}

}  // namespace tensorferry

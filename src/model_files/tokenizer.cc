#include "model_files/tokenizer.h"

#include "base/json.h"
#include "model_files/special_tokens.h"
#include "storage/local/local_copy.h"
#include "storage/location.h"
#include "subprocess/python.h"

namespace tensorferry {
namespace {

// The library has no C++ interface. Its release 1.0 changed the Python one.
constexpr const char* kLoad = R"(
import json, tokenizers
job = json.loads(sys.stdin.buffer.read())
with open(bytes(job["file"]), "rb") as file:
    text = file.read()
text = text.decode(json.detect_encoding(text))
tokenizer = tokenizers.Tokenizer.from_str(text)
listed = {token["content"] for token in json.loads(text).get("added_tokens", [])}
for token in job["added_tokens"]:
    if token["content"] not in listed:
        listed.add(token["content"])
        add = tokenizer.add_special_tokens if token["special"] else tokenizer.add_tokens
        add([tokenizers.AddedToken(**token)])
if hasattr(tokenizer, "compile"):
    tokenizer.truncation = tokenizer.padding = None
    tokenizer = tokenizer.compile()
else:
    tokenizer.no_truncation()
    tokenizer.no_padding()
)";

constexpr const char* kEncode = R"(
encodings = (tokenizer.encode(text, add_special_tokens=job["adds"]) for text in job["texts"])
print(json.dumps([[int(id) for id in encoding.ids] for encoding in encodings]))
)";

// Alone, the first new token would lose the space in front of it.
constexpr const char* kDecode = R"(
start, whole = tokenizer.decode(job["prompt"]), tokenizer.decode(job["prompt"] + job["tokens"])
print(json.dumps(whole[len(start):] if whole.startswith(start) else tokenizer.decode(job["tokens"])))
)";

Json call(const Path& tokenizer, const char* action, Json job) {
  const LocalCopy copy(tokenizer);
  // As bytes, since a path need not be UTF-8.
  const std::string file = copy.path();
  job["file"] = std::vector<uint8_t>(file.begin(), file.end());
  job["added_tokens"] = added_tokens(tokenizer.parent_path());
  const PythonOutcome outcome = run_python(std::string(kLoad) + action, format_json(job));
  if (outcome.succeeded) return parse_json(outcome.output, "the tokenizer's answer");
  const std::string& why = outcome.last_error_line;
  if (why.starts_with("ModuleNotFoundError") || why.starts_with("cannot start")) {
    throw EnvironmentError(fmt::format(
        "text needs Python's `tokenizers` ({}). Run `pip install tokenizers`, or give token ids.",
        why));
  }
  fail("{} cannot be used as a tokenizer ({}). Download it again, or give token ids.",
       tokenizer.string(), why);
}

}  // namespace

Path find_tokenizer(const std::vector<Path>& places) {
  for (const Path& place : places) {
    if (place.empty()) continue;
    if (is_file(place) && place.extension() == ".json") return place;
    if (is_file(place / "tokenizer.json")) return place / "tokenizer.json";
  }
  return {};
}

Path choose_tokenizer(const Path& named, const std::string& tokenizer_path,
                      const std::vector<Path>& folders, std::string_view option,
                      const Path& checkpoint) {
  const Path place = named.empty() && !tokenizer_path.empty() ? model_path(tokenizer_path) : named;
  Path file = find_tokenizer(place.empty() ? folders : std::vector{place});
  if (file.empty()) {
    fail("{} needs a tokenizer.json, and {} has none. Pass --tokenizer with its folder.", option,
         (place.empty() ? checkpoint : place).string());
  }
  return file;
}

std::vector<Tokens> encode_texts(const Path& tokenizer, const Strings& texts) {
  return call(tokenizer, kEncode, {{"texts", texts}, {"adds", true}}).get<std::vector<Tokens>>();
}

Tokens encode_chat(const Path& tokenizer, const std::string& text) {
  return call(tokenizer, kEncode, {{"texts", Strings{text}}, {"adds", false}}).at(0).get<Tokens>();
}

std::string decode_continuation(const Path& tokenizer, const Tokens& prompt, const Tokens& tokens) {
  return call(tokenizer, kDecode, {{"prompt", prompt}, {"tokens", tokens}}).get<std::string>();
}

}  // namespace tensorferry

#include "model_files/tokenizer.h"

#include "base/json.h"
#include "storage/local/local_copy.h"
#include "subprocess/python.h"

namespace tensorferry {
namespace {

// The library has no C++ interface. Its release 1.0 changed the Python one.
constexpr const char* kLoad = R"(
import json, tokenizers
job = json.loads(sys.stdin.buffer.read())
with open(bytes(job["file"]), "rb") as file:
    text = file.read()
tokenizer = tokenizers.Tokenizer.from_str(text.decode(json.detect_encoding(text)))
if hasattr(tokenizer, "compile"):
    tokenizer.truncation = tokenizer.padding = None
    tokenizer = tokenizer.compile()
else:
    tokenizer.no_truncation()
    tokenizer.no_padding()
)";

constexpr const char* kEncode = R"(
print(json.dumps([[int(id) for id in tokenizer.encode(text).ids] for text in job["texts"]]))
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

std::vector<Tokens> encode_texts(const Path& tokenizer, const Strings& texts) {
  return call(tokenizer, kEncode, {{"texts", texts}}).get<std::vector<Tokens>>();
}

std::string decode_continuation(const Path& tokenizer, const Tokens& prompt, const Tokens& tokens) {
  return call(tokenizer, kDecode, {{"prompt", prompt}, {"tokens", tokens}}).get<std::string>();
}

}  // namespace tensorferry

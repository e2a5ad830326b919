#include "validate/trigger.h"

#include <algorithm>

#include "base/encoding.h"
#include "base/json.h"
#include "config/settings/schema.h"
#include "config/settings/value.h"
#include "forward/evaluation.h"
#include "storage/hub/hub.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

// Airflow's page shows members with no commas between them.
std::string with_commas(const std::string& text) {
  std::string mended;
  bool in_string = false;
  bool after_value = false;
  bool after_space = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const bool is_space = contains(" \t\r\n", std::string_view(&c, 1));
    if (in_string) {
      if (c == '\\' && i + 1 < text.size()) mended += text[i++];
      in_string = c != '"';
    } else if (!is_space) {
      if (after_value && (c == '"' || after_space) && !contains(",:]}", std::string_view(&c, 1)))
        mended += ',';
      in_string = c == '"';
      after_value = !contains(",:[{", std::string_view(&c, 1));
    }
    after_space = is_space;
    mended += text[i];
  }
  return mended;
}

std::string setting_text(const Json& value) {
  return value.is_string() ? trimmed(value.get<std::string>()) : value.dump();
}

class Reader {
 public:
  Reader(const Path& file, Notes& notes)
      : origin_(file), text_(to_utf8(read_file(file, kMaxSettingsBytes), origin_)), notes_(notes) {
    const std::string mended = with_commas(text_);
    try {
      document_ = parse_json_object(mended, origin_);
    } catch (const InputError& error) {
      fail("{}{}", error.what(), field_near(error.what()));
    }
    if (mended != text_)
      notes.say(origin_ +
                " has no commas between its members, as when pasted from Airflow. It was read as "
                "if it had.");
    // A failure record wraps the trigger that caused it.
    while (!document_.contains("maxtext_model_name") && member(document_, "dag_conf").is_object()) {
      document_ = Json(document_["dag_conf"]);
    }
  }

  void read(Trigger& trigger) {
    trigger.report_folder = text("report_gcs_dir", false);
    trigger.run_name = text("run_name", true);
    ValidateOptions& options = trigger.options;
    const std::string model = text("maxtext_model_name", true);
    trigger.checkpoint = text("checkpoint_gcs_path", true);
    options.request.overrides = overrides("maxtext_overrides", true);
    try {
      options.request.overrides["model_name"] = find_preset(model).name;
    } catch (const InputError& error) {
      refuse("maxtext_model_name", fmt::format("is wrong: {}", error.what()));
    }
    // A trigger is the run's whole configuration, so what it leaves out has MaxText's default.
    for (const std::string& key : layout_keys())
      options.request.overrides.emplace(key, Settings().spelling(key));
    options.forward_overrides = overrides("forward_pass_maxtext_overrides", false);
    read_decoding(options);
    if (has("max_kl_div")) {
      const std::string limit = setting_text(document_["max_kl_div"]);
      char* end = nullptr;
      options.forward.max_kl = std::strtod(limit.c_str(), &end);
      if (*end != '\0' || !(*options.forward.max_kl > 0))
        refuse("max_kl_div", "must be a number above 0.");
    }
    for (const Json* token : {&member(document_, "hf_token"),
                              &member(member(document_, "maxtext_overrides"), "hf_access_token")}) {
      if (token->is_string() && given_hub_token().empty()) given_hub_token() = *token;
    }
    const std::string reference = text("hf_model_path", false);
    if (contains(reference, "://") || is_hub_name(reference) || is_present(reference) ||
        reference.find_first_of("/.~") == 0) {
      options.reference = model_path(reference);
    } else if (!reference.empty()) {
      notes_.warn(
          fmt::format("hf_model_path {} is neither a folder nor a Hub name, so it is not used as "
                      "the reference.",
                      reference));
    }
  }

 private:
  bool has(const std::string& field) const {
    const Json& value = member(document_, field);
    return !value.is_null() && !(value.is_string() && setting_text(value).empty());
  }

  int64_t line_at(size_t offset) const {
    return 1 +
           std::count(text_.begin(),
                      text_.begin() + static_cast<std::ptrdiff_t>(std::min(offset, text_.size())),
                      '\n');
  }

  // The last field that starts at or before the line of a parser's message.
  std::string field_near(std::string_view message) const {
    const size_t at = message.find("at line ");
    if (at == std::string_view::npos) return "";
    // Column 0 is the end of the line before.
    const int64_t line =
        std::atoll(message.data() + at + 8) - (contains(message, "column 0:") ? 1 : 0);
    size_t line_end = 0;
    for (int64_t passed = 0; passed < line && line_end < text_.size(); ++passed)
      line_end = std::min(text_.find('\n', line_end), text_.size()) + 1;
    const size_t end = text_.substr(0, line_end).rfind("\":");
    if (end == std::string::npos || end == 0) return "";
    // All on one line, where the column says more.
    if (line_at(end) == line && line == line_at(text_.size() - 1)) return "";
    const size_t start = text_.rfind('"', end - 1) + 1;
    if (start == end) return "";
    return fmt::format(" Look at or after the field {}.", text_.substr(start, end - start));
  }

  [[noreturn]] void refuse(const std::string& field, const std::string& problem) const {
    const size_t at = text_.find('"' + field + '"');
    fail("{}, line {}: the field {} {}", origin_, at == std::string::npos ? 1 : line_at(at), field,
         problem);
  }

  std::string text(const std::string& field, bool required) const {
    if (!has(field) && required) refuse(field, "is missing. Add it.");
    if (has(field) && !member(document_, field).is_string()) refuse(field, "must be a string.");
    return has(field) ? setting_text(member(document_, field)) : "";
  }

  void flatten(const Json& object, const std::string& prefix, Overrides& out) const {
    for (const auto& item : object.items()) {
      const std::string key = prefix + item.key().substr(item.key().starts_with("--") ? 2 : 0);
      if (item.value().is_object()) {
        flatten(item.value(), key + ".", out);
      } else if (!key.ends_with("_token")) {
        try {
          require_known_key(key);
          const Overrides one = {{key, setting_text(item.value())}};
          if (Settings::is_read(key)) Settings().with(one).equals(key, Settings().spelling(key));
          out.insert(one.begin(), one.end());
        } catch (const InputError& error) {
          refuse(item.key(), fmt::format("is wrong: {}", error.what()));
        }
      }
    }
  }

  Overrides overrides(const std::string& field, bool required) const {
    if (!has(field) && required) refuse(field, "is missing. Add it.");
    Overrides out;
    if (!has(field)) return out;
    if (!member(document_, field).is_object()) refuse(field, "must be an object.");
    flatten(member(document_, field), "", out);
    return out;
  }

  void read_decoding(ValidateOptions& options) const {
    const std::string said = lowercase(setting_text(member(document_, "skip_decoding")));
    const std::optional<Json> skip =
        is_one_of(said, {"", "null", "none"}) ? std::optional(Json(false)) : coerce(said, "bool");
    if (!skip) refuse("skip_decoding", "must be true or false.");
    if (*skip == true || !has("prompts") || member(document_, "prompts").empty()) return;
    options.forward.decode = true;
    options.forward_overrides.merge(overrides("decode_maxtext_overrides", false));
    const Json& given = member(document_, "prompts");
    for (const Json& prompt :
         given.is_array() && given[0].is_number() ? Json::array({given}) : given) {
      const std::optional<Json> taken = coerce(prompt, "str|list[int]");
      if (!taken) refuse("prompts", "must hold texts, or lists of token ids.");
      const std::string ids = value_text(*taken);
      if (ids.find_first_not_of("0123456789,[] ") == std::string::npos) {
        options.forward.prompts.push_back(parse_tokens(ids, origin_ + ": prompts"));
      } else {
        options.forward.text_prompts.push_back(ids);
      }
    }
  }

  std::string origin_;
  std::string text_;
  Notes& notes_;
  Json document_;
};

}  // namespace

void read_trigger(const Path& file, Trigger& trigger, Notes& notes) {
  Reader(file, notes).read(trigger);
}

}  // namespace tensorferry

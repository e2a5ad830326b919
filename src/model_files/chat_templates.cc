#include "model_files/chat_templates.h"

#include "base/encoding.h"
#include "base/json.h"

namespace tensorferry {
namespace {

constexpr const char* kJinjaFile = "chat_template.jinja";
constexpr const char* kLegacyTemplateFile = "chat_template.json";

bool is_additional_template(const std::string& name) {
  return Path(name).parent_path() == kTemplateFolder && name.ends_with(".jinja");
}

void add_template(const std::string& name, const std::string& source, const std::string& file,
                  ChatTemplates& all) {
  std::string text = replace_all(replace_all(source, "\r\n", "\n"), "\r", "\n");
  // Jinja drops one newline at the end.
  if (text.ends_with('\n')) text.pop_back();
  all[name] = {std::move(text), file};
}

ChatTemplates jinja_templates(const FileSet& files) {
  ChatTemplates all;
  for (const auto& [name, path] : files) {
    if (name != kJinjaFile && !is_additional_template(name)) continue;
    add_template(name == kJinjaFile ? kDefaultTemplate : Path(name).stem(),
                 to_utf8(read_file(path), path.native()), name, all);
  }
  return all;
}

// One template, a list of {name, template}, or an object of names.
ChatTemplates inline_templates(const FileSet& files, const std::string& file) {
  ChatTemplates all;
  if (!files.contains(file)) return all;
  const std::string origin = files.at(file);
  const Json config = parse_json_object(read_file(origin), origin);
  const Json& held = member(config, kTemplateKey);
  reading_json(origin, [&] {
    for (const auto& item : held.items()) {
      const Json& value = item.value();
      const std::string name = held.is_array()    ? value.at("name").get<std::string>()
                               : held.is_object() ? item.key()
                                                  : kDefaultTemplate;
      add_template(name, (held.is_array() ? value.at("template") : value).get<std::string>(), file,
                   all);
    }
  });
  return all;
}

}  // namespace

ChatTemplates chat_templates(const FileSet& files, TemplateLoader loader) {
  ChatTemplates legacy = inline_templates(files, kLegacyTemplateFile);
  if (loader == TemplateLoader::kProcessor && !legacy.empty()) return legacy;
  ChatTemplates all = jinja_templates(files);
  if (all.empty()) all = inline_templates(files, kTokenizerConfigFile);
  if (all.empty()) all = std::move(legacy);
  return all.empty() ? inline_templates(files, "processor_config.json") : all;
}

bool is_template_file(const std::string& name) {
  return name == kJinjaFile || name == kLegacyTemplateFile || is_additional_template(name);
}

}  // namespace tensorferry

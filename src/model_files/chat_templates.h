#pragma once

#include "model_files/companion_files.h"

namespace tensorferry {

inline constexpr const char* kTemplateKey = "chat_template";
inline constexpr const char* kDefaultTemplate = "default";  // The name of an unnamed one.

struct ChatTemplate {
  std::string text;  // As Jinja reads it, whatever its line endings.
  std::string file;
};
// By name.
using ChatTemplates = std::map<std::string, ChatTemplate>;

// transformers' two loaders prefer different files.
enum class TemplateLoader : uint8_t { kTokenizer, kProcessor };

// The templates that take effect, among all that these files hold.
ChatTemplates chat_templates(const FileSet& files, TemplateLoader loader);

// Whether the file holds nothing but a template.
bool is_template_file(const std::string& name);

}  // namespace tensorferry

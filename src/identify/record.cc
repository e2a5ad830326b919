#include "identify/record.h"

#include "base/json.h"

namespace tensorferry {
namespace {

constexpr int kFormatVersion = 1;
constexpr const char* kRecordFile = "tensorferry/record.json";
constexpr const char* kFilesFolder = "tensorferry/files";

}  // namespace

std::optional<HfConfig> Record::config() const {
  if (!is_present(files / kHfConfigFile)) return std::nullopt;
  return HfConfig::read(files / kHfConfigFile);
}

std::optional<Record> read_record(const Path& tree) {
  const Path file = tree / kRecordFile;
  if (!is_present(file)) return std::nullopt;
  const Json json = parse_json_object(read_file(file), file.string());
  return reading_json(file.string(), [&] {
    if (const int version = json.at("format_version"); version > kFormatVersion) {
      fail("{} has format version {}, and this tensorferry reads up to {}. Upgrade it.",
           file.string(), version, kFormatVersion);
    }
    Record record{json.at("settings").get<Overrides>(), tree / kFilesFolder};
    record.settings["model_name"] = json.at("settings").at("model_name");
    record.assumed = json.value("assumed", Strings{});
    record.is_trained = json.value("trained", false);
    for (const std::string& name : json.at("files").get<Strings>()) {
      const Path stored = path_inside(record.files, name);
      if (!is_file(stored)) fail_absent("{} is missing, and the record lists it", stored.string());
    }
    return record;
  });
}

void write_record(const Path& tree, const Record& record, const FileSet& files,
                  const std::string& config) {
  Strings names;
  for (const auto& [name, path] : files) names.push_back(name);
  copy_files(files, tree / kFilesFolder);
  if (!config.empty()) {
    names.emplace_back(kHfConfigFile);
    write_file(tree / kFilesFolder / kHfConfigFile, config);
  }
  Json json = {{"format_version", kFormatVersion},
               {"written_by", "tensorferry " TENSORFERRY_VERSION},
               {"settings", record.settings},
               {"files", names}};
  if (!record.assumed.empty()) json["assumed"] = record.assumed;
  if (record.is_trained) json["trained"] = true;
  write_file(tree / kRecordFile, format_json(json));
}

}  // namespace tensorferry

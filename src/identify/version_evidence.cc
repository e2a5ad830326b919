#include "identify/version_evidence.h"

#include "base/environment.h"
#include "config/settings/builtin.h"
#include "identify/observe.h"
#include "model/family.h"
#include "subprocess/python.h"

namespace tensorferry {
namespace {

constexpr const char* kVersionVariable = "TENSORFERRY_MAXTEXT_VERSION";

// Reads the package's metadata, since importing MaxText takes seconds and starts JAX. The active
// environment comes before the interpreter's own, which may be only tensorferry's.
constexpr const char* kFindInstalled = R"(
import glob, importlib.metadata, os, re, shutil, sys
python = shutil.which("python3")
prefixes = [os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"),
            python and os.path.dirname(os.path.dirname(python))]
paths = [p for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
for prefix in filter(None, prefixes):
    paths += glob.glob(os.path.join(glob.escape(prefix), "lib/python3*/site-packages"))
for found in importlib.metadata.distributions(name="maxtext", path=paths + sys.path):
    print(found.version, [int(n) for n in re.findall(r"\d+", found.version)[:3]] >= [0, 2, 7])
    break
)";

MaxTextVersion version_if(bool is_released) {
  return is_released ? MaxTextVersion::k0_2_7 : MaxTextVersion::kE591f30;
}

std::optional<VersionEvidence> version_of_config(const Path& file) {
  if (file.empty()) return std::nullopt;
  Sources sources = read_sources({.file = file, .is_lenient = true});
  // MaxText's rl.yml has no base_config, but lies beside the base.yml that tells.
  if (const Path& folder = sources.release.folder();
      !folder.empty() && sources.files.front().path.filename() != "base.yml")
    sources.files.insert(sources.files.begin(), read_settings_file(folder / "base.yml"));
  for (const SettingsSource& source : sources.files) {
    if (!source.path.empty() && source.values.contains(kKeySince027))
      return VersionEvidence{MaxTextVersion::k0_2_7, source.name};
  }
  // A few lines of the user's own may have that name too.
  const SettingsSource& base = sources.files.front();
  if (base.path.empty() || !base.values.contains(kAxisRulesKey) ||
      !base.values.contains("mtp_num_layers"))
    return std::nullopt;
  return VersionEvidence{MaxTextVersion::kE591f30, base.name};
}

std::optional<VersionEvidence> installed_version() {
  try {
    const PythonOutcome outcome = run_python(kFindInstalled, "");
    const Strings words = split(trimmed(outcome.output), ' ');
    if (!outcome.succeeded || words.size() != 2) return std::nullopt;
    return VersionEvidence{version_if(words[1] == "True"), "the installed maxtext " + words[0]};
  } catch (const EnvironmentError&) {
    return std::nullopt;  // Without Python, no MaxText is installed.
  }
}

bool is_new_key(const std::string& key) {
  return find_declaration(key) != nullptr &&
         find_declaration(key, MaxTextVersion::kE591f30) == nullptr;
}

bool is_new_model(const std::string& name) {
  return is_one_of(name, model_names()) &&
         !is_one_of(name,
                    choices_of(find_declaration("model_name", MaxTextVersion::kE591f30)->type));
}

// The first thing that a run names and that only the release has.
std::optional<std::string> release_only_setting(const ConfigRequest& request) {
  const Sources sources = read_sources(request);
  // A MaxText on disk is the one that will run, whatever it lacks.
  if (!sources.release.folder().empty()) return std::nullopt;
  Json stated = Json::object();
  for (const SettingsSource& file : sources.files) {
    if (!file.is_maxtexts) merge(stated, file.values);
  }
  merge(stated, sources.arguments.values);
  if (const Json& name = member(stated, "model_name"); name.is_string()) {
    if (const std::string model = spelled_model_name(name); is_new_model(model)) return model;
  }
  for (const auto& [key, value] : flatten(stated)) {
    if (is_new_key(key)) return key;
  }
  for (const auto& [name, text] : request.environment) {
    if (name.starts_with("M_") && is_new_key(lowercase(name.substr(2)))) return name;
  }
  return std::nullopt;
}

}  // namespace

std::optional<VersionEvidence> stated_version(std::optional<MaxTextVersion> flag) {
  if (flag) return VersionEvidence{*flag, "--maxtext-version"};
  const std::string text = first_variable({kVersionVariable});
  if (text.empty()) return std::nullopt;
  return VersionEvidence{parse_maxtext_version(text, kVersionVariable), kVersionVariable};
}

std::optional<VersionEvidence> version_of_source(const Identity& source) {
  const Model& model = source.model;
  if (source.tree.side == Side::kHf) return std::nullopt;
  // An unscanned NNX tree is the same in both.
  const bool shows_it =
      depends_on_version(model) && (model.form.scanned || !source.tree.layout.starts_with("NNX"));
  if (shows_it) return VersionEvidence{version_of_layout(model), "the source's layout"};
  if (!source.lineage.run) return std::nullopt;
  return VersionEvidence{version_if(source.lineage.run->values.contains(kKeySince027)),
                         "the source's run"};
}

std::optional<VersionEvidence> version_in_use(const Path& config_file) {
  std::optional<VersionEvidence> found = version_of_config(config_file);
  return found ? found : installed_version();
}

std::optional<VersionEvidence> version_of_run(std::optional<MaxTextVersion> flag,
                                              const ConfigRequest& request, Notes& notes) {
  std::optional<VersionEvidence> evidence = stated_version(flag);
  if (flag) return evidence;
  const std::optional<std::string> needed = release_only_setting(request);
  if (needed) evidence = VersionEvidence{MaxTextVersion::k0_2_7, *needed};
  if (!evidence) evidence = version_in_use(request.file);
  if (evidence) {
    notes.say(fmt::format(
        "reading the settings as MaxText {} does, going by {}{}", name_of(evidence->version),
        evidence->source,
        needed ? ", which only that release has." : ". --maxtext-version chooses another."));
  }
  return evidence;
}

}  // namespace tensorferry

#include "identify/version_evidence.h"

#include "base/environment.h"
#include "config/loader/sources.h"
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
  Notes unheard;
  const Sources sources = gather({file, {}, {}, process_environment(), true}, unheard);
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

}  // namespace tensorferry

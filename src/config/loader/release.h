#pragma once

#include "base/notes.h"
#include "config/loader/source_values.h"
#include "config/settings/schema.h"

namespace tensorferry {

// A setting that release 0.2.7 has and commit e591f30 lacks, so that their files can be told apart.
inline constexpr const char* kKeySince027 = "mtp_norm_main_hidden_state";

struct VersionEvidence {
  MaxTextVersion version = MaxTextVersion::k0_2_7;
  std::string source;  // For people: what showed it.
};

// One version of MaxText: a checkout or installation on disk, or else a built-in one.
class Release {
 public:
  Release() = default;
  explicit Release(std::optional<VersionEvidence> evidence) : evidence_(std::move(evidence)) {}
  // Becomes the one that `file` lies in, if it lies in any and none was found before.
  void look_around(const Path& file);

  // The built-in version. For one on disk, it supplies what only MaxText's code could tell.
  MaxTextVersion version() const {
    return evidence_ ? evidence_->version : MaxTextVersion::kE591f30;
  }
  bool is_at_least(MaxTextVersion other) const { return version() >= other; }
  const std::optional<VersionEvidence>& evidence() const { return evidence_; }

  // Its configs/ folder. Empty for a built-in one.
  const Path& folder() const { return folder_; }
  // A file of that folder, such as "models/qwen3-8b.yml".
  std::optional<SettingsSource> file(const std::string& name) const;

  // Has Python read its types.py. That takes a moment, so only what needs its schema asks for it.
  // Without Python, or without that file, the built-in declarations stand in.
  void read_declarations(Notes& notes);
  bool has_own_declarations() const { return !declarations_.is_null(); }
  Schema schema(Trainer trainer) const;
  // The remat tensors that this version's code lists for a trainer. Empty if that is not known.
  Strings remat_list(Trainer trainer) const;

 private:
  std::optional<VersionEvidence> evidence_;
  Path folder_;
  Json declarations_;  // What scripts/maxtext_declarations.py printed.
};

}  // namespace tensorferry

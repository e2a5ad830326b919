#pragma once

#include "base/notes.h"
#include "config/loader/source_values.h"
#include "config/settings/schema.h"

namespace tensorferry {

// A setting that release 0.2.7 has and commit e591f30 lacks, so that their files can be told apart.
inline constexpr const char* kKeySince027 = "mtp_norm_main_hidden_state";

// One version of MaxText: a checkout or installation on disk, or else the built-in one.
class Release {
 public:
  Release() = default;
  // The one that `file` lies in, or the built-in one.
  static Release around(const Path& file);

  // Its configs/ folder. Empty for the built-in one.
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
  Path folder_;
  Json declarations_;  // What scripts/maxtext_declarations.py printed.
};

}  // namespace tensorferry

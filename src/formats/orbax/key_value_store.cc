#include "formats/orbax/key_value_store.h"

#include <cerrno>

namespace tensorferry {
namespace {

class PlainStore : public KeyValueStore {
 public:
  explicit PlainStore(Path folder) : folder_(std::move(folder)) {}

  Extent find(const std::string& key) const override {
    const Path path = path_inside(folder_, key);
    const std::optional<int64_t> size = size_of_file(path);
    // A link to nothing must not pass for an omitted chunk.
    if (!size && is_present(path)) fail_system("open", path, ENOENT);
    return size ? Extent{Blob::of(path), 0, *size} : Extent{};
  }

 private:
  Path folder_;
};

}  // namespace

std::shared_ptr<const KeyValueStore> open_plain_store(const Path& folder) {
  return std::make_shared<PlainStore>(folder);
}

}  // namespace tensorferry

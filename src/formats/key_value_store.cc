#include "formats/key_value_store.h"

namespace tensorferry {
namespace {

class PlainStore : public KeyValueStore {
 public:
  explicit PlainStore(Path folder) : folder_(std::move(folder)) {}

  Extent find(const std::string& key) const override {
    const Path path = path_inside(folder_, key);
    std::error_code error;
    const auto size = static_cast<int64_t>(std::filesystem::file_size(path, error));
    // A file that is there but cannot be examined must not pass for an omitted chunk.
    if (error && (error != std::errc::no_such_file_or_directory || is_present(path))) {
      fail_system("open", path, error.value());
    }
    if (error) return {};
    return {std::make_shared<Blob>(Blob{path, {}}), 0, size};
  }

 private:
  Path folder_;
};

}  // namespace

std::shared_ptr<const KeyValueStore> open_plain_store(const Path& folder) {
  return std::make_shared<PlainStore>(folder);
}

}  // namespace tensorferry

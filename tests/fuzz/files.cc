#include "files.h"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "formats/orbax/ocdbt_encoding.h"
#include "kernels/crc32c.h"
#include "storage/local/local_folder.h"

namespace tensorferry::fuzz {
namespace {

constexpr std::string_view kMarker = "\n==> ";
constexpr size_t kMaxFiles = 64;
constexpr size_t kLength = sizeof(uint64_t);

bool is_plain_name(const std::string& name) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("._-/").find(static_cast<char>(c)) < 4;
  };
  return !name.empty() && name.size() < 200 && name[0] != '/' && !contains(name, "..") &&
         std::all_of(name.begin(), name.end(), is_plain);
}

void seal_envelopes(std::string& bytes, std::string_view magic) {
  for (size_t at = bytes.find(magic); at != std::string::npos; at = bytes.find(magic, at + 1)) {
    const size_t room = bytes.size() - at;
    if (room < magic.size() + kLength + kCrcBytes) return;
    uint64_t length = 0;
    std::memcpy(&length, &bytes[at + magic.size()], kLength);
    if (magic == ocdbt::kManifestMagic || length > room || length < 2 * kLength) length = room;
    std::memcpy(&bytes[at + magic.size()], &length, kLength);
    const uint32_t crc = crc32c(&bytes[at], static_cast<int64_t>(length) - kCrcBytes);
    std::memcpy(&bytes[at + length - kCrcBytes], &crc, kCrcBytes);
  }
}

// A length of all ones stands for the header's true one, which a line break then ends.
void measure_header(std::string& bytes) {
  const size_t end = bytes.find('\n');
  if (!bytes.starts_with(std::string(kLength, '\xff')) || end == std::string::npos) return;
  const uint64_t length = end - kLength;
  std::memcpy(bytes.erase(end, 1).data(), &length, kLength);
}

}  // namespace

Files files_of(std::string_view input) {
  Files files;
  for (size_t at = input.find(kMarker); at != std::string::npos && files.size() < kMaxFiles;) {
    const size_t start = at + kMarker.size();
    at = input.find(kMarker, start);
    const std::string_view entry = input.substr(start, at - start);
    const size_t line_end = entry.find('\n');
    const std::string name(entry.substr(0, line_end));
    if (line_end == std::string::npos || !is_plain_name(name)) continue;
    std::string& bytes = files[name] = entry.substr(line_end + 1);
    measure_header(bytes);
    seal_envelopes(bytes, ocdbt::kNodeMagic);
    seal_envelopes(bytes, ocdbt::kManifestMagic);
  }
  return files;
}

Path lay_out(const Files& files) {
  static const PrivateFolder kRoot(scratch_folder());
  Path folder = kRoot.path() / "input";
  std::filesystem::remove_all(folder);
  std::filesystem::create_directory(folder);
  for (const auto& [name, bytes] : files) {
    // A name may clash with another's folder, and is then left out.
    std::error_code ignored;
    std::filesystem::create_directories((folder / name).parent_path(), ignored);
    std::ofstream(folder / name, std::ios::binary) << bytes;
  }
  return folder;
}

}  // namespace tensorferry::fuzz

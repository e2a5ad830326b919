#pragma once

#include <filesystem>
#include <string>

// A path is local, or a gs:// or hf:// URL. `user_path` makes one from what a user typed.
namespace tensorferry {

using Path = std::filesystem::path;

// Absolute, with no trailing slash. What was remembered of a URL is asked anew.
Path user_path(const std::string& text);
// The same, but org/name stands for that model on the Hub unless a local path has the name.
Path model_path(const std::string& text);

// Refuses the Hub, and a whole bucket.
void require_writable_kind(const Path& destination);

// Resolves `.` and `..` in a URL, and links too in a local path.
Path real_path(const Path& path);

// Whether `inner` is `outer` or lies below it, by their names alone.
bool is_within(const Path& inner, const Path& outer);

bool is_remote(const Path& path);
bool is_file(const Path& path);
bool is_folder(const Path& path);
// Also true for a link whose target is gone.
bool is_present(const Path& path);

}  // namespace tensorferry

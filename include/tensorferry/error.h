#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

// The library reports every failure by throwing one of these.
namespace tensorferry {

// Bad usage or bad input. The message names the file, tensor or setting, and the remedy.
// Messages quote files and end on terminals, by way of Python too, so they are made printable here.
class InputError : public std::runtime_error {
 public:
  explicit InputError(const std::string& message);
};

// Stored bytes are absent or fail their checksum.
class DamageError : public InputError {
 public:
  explicit DamageError(const std::string& problem);
  // The message without its remedy.
  std::string problem() const { return {what(), length_}; }

 private:
  size_t length_;
};

// The damage is that they are absent.
class AbsenceError : public DamageError {
 public:
  using DamageError::DamageError;
};

// The machine failed us: disk, memory, permissions.
class EnvironmentError : public std::runtime_error {
 public:
  explicit EnvironmentError(const std::string& message);
};

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void fail_damaged(fmt::format_string<Args...> format, Args&&... args) {
  throw DamageError(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void fail_absent(fmt::format_string<Args...> format, Args&&... args) {
  throw AbsenceError(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tensorferry

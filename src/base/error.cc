#include "base/error.h"

namespace tensorferry {

InputError::InputError(const std::string& message) : std::runtime_error(printable(message)) {}

DamageError::DamageError(const std::string& problem)
    : InputError(one_line(problem) + ". Copy or download the checkpoint again."),
      length_(one_line(problem).size()) {}

EnvironmentError::EnvironmentError(const std::string& message)
    : std::runtime_error(one_line(message)) {}

}  // namespace tensorferry

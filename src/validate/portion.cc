#include "validate/portion.h"

#include "plan/even_parts.h"

namespace tensorferry {

std::vector<int64_t> Portion::owners_of(const std::vector<int64_t>& sizes) const {
  return even_parts(sizes, parts);
}

}  // namespace tensorferry

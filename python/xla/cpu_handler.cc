#include <cstring>

#include "handler.h"

namespace tensorferry::xla_handler {
namespace {

ffi::Error check(ffi::AnyBuffer sizes, ffi::Result<ffi::AnyBuffer> result, ffi::Dictionary rule) {
  if (ffi::Error error = check_buffers(sizes, *result); error.failure()) return error;
  std::memmove(result->untyped_data(), sizes.untyped_data(), sizes.size_bytes());
  return check_sizes(sizes, sizes.untyped_data(), rule);
}

XLA_FFI_DEFINE_HANDLER(kCheck, check, bind_sizes_and_rule());

}  // namespace
}  // namespace tensorferry::xla_handler

XLA_FFI_Error* tensorferry_check_group_sizes(XLA_FFI_CallFrame* frame) noexcept {
  return tensorferry::xla_handler::call(tensorferry::xla_handler::kCheck, frame);
}

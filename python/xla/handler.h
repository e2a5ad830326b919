#pragma once

#include <xla/ffi/api/ffi.h>

#include <algorithm>
#include <vector>

#include "base/shape.h"
#include "moe/group_rules.h"

// What the CPU and CUDA handlers share. Each takes sizes [..., groups] and returns a copy.
namespace tensorferry::xla_handler {

namespace ffi = xla::ffi;

// The attributes are a GroupRule, which was made while tracing.
inline auto bind_sizes_and_rule() {
  return ffi::Ffi::Bind().Arg<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>().Attrs<ffi::Dictionary>();
}

inline ffi::Error check_buffers(const ffi::AnyBuffer& sizes, const ffi::AnyBuffer& result) {
  const bool integers = sizes.element_type() == ffi::S32 || sizes.element_type() == ffi::S64;
  if (integers && sizes.dimensions().size() > 0 && result.size_bytes() == sizes.size_bytes()) {
    return ffi::Error::Success();
  }
  return ffi::Error::InvalidArgument("expected int32 or int64 group sizes, and a like result.");
}

// `host` is the contents of `sizes`, in host memory.
inline ffi::Error check_sizes(const ffi::AnyBuffer& sizes, const void* host,
                              const ffi::Dictionary& attributes) {
  const auto alignment = attributes.get<int64_t>("alignment");
  const auto exact_sum = attributes.get<bool>("exact_sum");
  const auto reason = attributes.get<std::string_view>("reason");
  if (!alignment.has_value() || !exact_sum.has_value() || !reason.has_value()) {
    return ffi::Error::InvalidArgument("expected the attributes alignment, exact_sum and reason.");
  }
  moe::GroupRule rule = {*alignment, std::nullopt, *exact_sum, std::string(*reason)};
  if (const auto rows = attributes.get<int64_t>("rows"); rows.has_value()) rule.rows = *rows;

  // Leading axes come from vmap and shard_map.
  const Shape batch(sizes.dimensions().begin(), sizes.dimensions().end() - 1);
  const int64_t groups = sizes.dimensions().back();
  std::vector<int64_t> wide(groups);
  for (int64_t item = 0; item < element_count(batch); ++item) {
    if (sizes.element_type() == ffi::S32) {
      std::copy_n(static_cast<const int32_t*>(host) + item * groups, groups, wide.begin());
    } else {
      std::copy_n(static_cast<const int64_t*>(host) + item * groups, groups, wide.begin());
    }
    std::optional<std::string> violation = moe::find_violation(rule, wide);
    if (!violation) continue;
    if (!batch.empty()) {
      const Shape index = Grid(batch, Shape(batch.size(), 1)).position(item);
      *violation += " This is item " + format_shape(index) + " of the mapped axes.";
    }
    return ffi::Error::InvalidArgument(*violation);
  }
  return ffi::Error::Success();
}

// Allocates nothing of ours, since the failure may be a lack of memory.
inline XLA_FFI_Error* internal_error(const XLA_FFI_Api* api, const char* message) noexcept {
  XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, message,
                                     XLA_FFI_Error_Code_INTERNAL};
  return api->XLA_FFI_Error_Create(&error);
}

// XLA refuses a handler built with newer headers than its own, and pip builds with the newest.
// These handlers use nothing recent, so they claim no later version than the caller's.
inline void claim_callers_version(XLA_FFI_CallFrame* frame) noexcept {
  auto* extension = frame->extension_start;
  if (extension == nullptr || extension->type != XLA_FFI_Extension_Metadata) return;
  auto& claimed = reinterpret_cast<XLA_FFI_Metadata_Extension*>(extension)->metadata->api_version;
  claimed.minor_version = std::min(claimed.minor_version, frame->api->api_version.minor_version);
}

// XLA's binding catches nothing, and its ABI does not allow an exception through.
inline XLA_FFI_Error* call(XLA_FFI_Handler* handler, XLA_FFI_CallFrame* frame) noexcept {
  try {
    XLA_FFI_Error* error = handler(frame);
    if (error == nullptr) claim_callers_version(frame);
    return error;
  } catch (const std::exception& error) {
    return internal_error(frame->api, error.what());
  } catch (...) {
    return internal_error(frame->api, "the check of group sizes failed for an unknown reason.");
  }
}

}  // namespace tensorferry::xla_handler

extern "C" [[gnu::visibility("default")]] XLA_FFI_Error* tensorferry_check_group_sizes(
    XLA_FFI_CallFrame* frame) noexcept;

#include <cuda_runtime_api.h>

#include "handler.h"

namespace tensorferry::xla_handler {
namespace {

// Only the host can return an error, so this waits for the stream. It does not declare itself fit
// for command buffers, which keeps XLA from capturing it in a CUDA graph.
ffi::Error check(ffi::AnyBuffer sizes, ffi::Result<ffi::AnyBuffer> result, ffi::Dictionary rule,
                 cudaStream_t stream) {
  if (ffi::Error error = check_buffers(sizes, *result); error.failure()) return error;
  std::vector<int64_t> host(sizes.element_count());
  const void* device = sizes.untyped_data();
  const size_t bytes = sizes.size_bytes();
  cudaError_t status =
      cudaMemcpyAsync(result->untyped_data(), device, bytes, cudaMemcpyDeviceToDevice, stream);
  if (status == cudaSuccess) {
    status = cudaMemcpyAsync(host.data(), device, bytes, cudaMemcpyDeviceToHost, stream);
  }
  if (status == cudaSuccess) status = cudaStreamSynchronize(stream);
  if (status != cudaSuccess) {
    return ffi::Error::Internal(std::string("could not read the group sizes from the GPU: ") +
                                cudaGetErrorString(status));
  }
  return check_sizes(sizes, host.data(), rule);
}

XLA_FFI_DEFINE_HANDLER(kCheck, check,
                       bind_sizes_and_rule().Ctx<ffi::PlatformStream<cudaStream_t>>());

}  // namespace
}  // namespace tensorferry::xla_handler

XLA_FFI_Error* tensorferry_check_group_sizes(XLA_FFI_CallFrame* frame) noexcept {
  return tensorferry::xla_handler::call(tensorferry::xla_handler::kCheck, frame);
}

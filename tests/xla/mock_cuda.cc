// Lets JAX's CPU back end call the CUDA handler. The mock stream copies nothing until it is
// synchronised, as a real one may.
#include <cuda_runtime_api.h>
#include <xla/ffi/api/c_api.h>

#include <cstdlib>
#include <cstring>
#include <vector>

struct CUstream_st {
  struct Copy {
    void* to;
    const void* from;
    size_t bytes;
  };
  std::vector<Copy> pending;
};

extern "C" {

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  if (std::getenv("MOCK_CUDA_FAILS") != nullptr) return cudaErrorUnknown;
  stream->pending.push_back({to, from, bytes});
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  for (const auto& [to, from, bytes] : stream->pending) std::memcpy(to, from, bytes);
  stream->pending.clear();
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t /*error*/) { return "mock failure"; }

XLA_FFI_Error* tensorferry_check_group_sizes(XLA_FFI_CallFrame* frame) noexcept;

[[gnu::visibility("default")]] XLA_FFI_Error* check_on_mock_stream(XLA_FFI_CallFrame* frame) {
  XLA_FFI_Api api = *frame->api;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* args) -> XLA_FFI_Error* {
    thread_local CUstream_st stream;
    args->stream = &stream;
    return nullptr;
  };
  XLA_FFI_CallFrame with_stream = *frame;
  with_stream.api = &api;
  return tensorferry_check_group_sizes(&with_stream);
}
}

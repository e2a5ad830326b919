#pragma once

#include <memory>
#include <vector>

#include "formats/tensor_writer.h"

// Each tile must be one run of its tensor in C order.
namespace tensorferry {

std::unique_ptr<TensorWriter> write_safetensors_file(StagedOutput& staged,
                                                     const std::vector<OutputTensor>& tensors,
                                                     const std::string& file = "");

// model.safetensors, or shards of at most `shard_bytes` and their index. A larger tensor gets a
// shard to itself.
std::unique_ptr<TensorWriter> write_safetensors_folder(StagedOutput& staged,
                                                       const std::vector<OutputTensor>& tensors,
                                                       int64_t shard_bytes);

}  // namespace tensorferry

#pragma once

#include "model/module.h"

namespace tensorferry {

// DeepSeek-V4's attention, with its compressor and that compressor's indexer.
void add_compressed_attention(const Module& attention, const LayerSpec& spec);

}  // namespace tensorferry

#pragma once

#include "models/family.h"

namespace tensorferry {

const Family& llama();
const Family& mistral();
const Family& qwen2();
const Family& qwen3();
const Family& gemma2();
const Family& gemma3();
const Family& deepseek3();

void add_gemma3_vision(WeightList& weights);

}  // namespace tensorferry

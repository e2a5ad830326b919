#pragma once

#include "models/family.h"

namespace tensorferry {

const Family& llama();
const Family& mistral();
const Family& qwen2();
const Family& qwen3();
const Family& gemma2();
const Family& gemma3();

}  // namespace tensorferry

#pragma once

#include "model/family.h"

namespace tensorferry {

const Family& llama();
const Family& mistral();
const Family& qwen2();
const Family& qwen3();
const Family& gemma2();
const Family& gemma3();
const Family& mixtral();
const Family& qwen3_moe();
const Family& qwen3_next();
const Family& qwen3_5();
const Family& deepseek2();
const Family& deepseek3();
const Family& gpt_oss();
const Family& olmo3();

}  // namespace tensorferry

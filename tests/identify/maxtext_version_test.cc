#include <gtest/gtest.h>

#include "model/family.h"

namespace tensorferry {
namespace {

TEST(MaxTextVersion, OnlyFamiliesOfTheFirstReleaseKeepItsDefault) {
  const Strings of_first_release = {"Llama",       "Mistral",     "Mixtral", "Qwen2.5", "Qwen3",
                                    "Qwen3-MoE",   "Qwen3-Next",  "Qwen3.5", "Gemma 2", "Gemma 3",
                                    "DeepSeek-V2", "DeepSeek-V3", "GPT-OSS", "OLMo 3"};
  size_t found = 0;
  for (const Family& family : families()) {
    if (!family.converts()) continue;
    const bool is_old = is_one_of(family.title, of_first_release);
    found += is_old ? 1 : 0;
    EXPECT_EQ(family.maxtext.default_version,
              is_old ? MaxTextVersion::kE591f30 : MaxTextVersion::k0_2_7)
        << family.title;
  }
  EXPECT_EQ(found, of_first_release.size());
}

}  // namespace
}  // namespace tensorferry

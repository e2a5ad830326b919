#include <gtest/gtest.h>

#include "identify/version_evidence.h"
#include "model/families/blueprints.h"
#include "model/families/families.h"

namespace tensorferry {
namespace {

TEST(MaxTextVersion, FamiliesOfTheFirstReleaseKeepItsDefault) {
  for (const Family* family :
       {&llama(), &mistral(), &mixtral(), &qwen2(), &qwen3(), &qwen3_moe(), &qwen3_next(),
        &qwen3_5(), &gemma2(), &gemma3(), &deepseek2(), &deepseek3(), &gpt_oss(), &olmo3()}) {
    EXPECT_EQ(default_version(*family), MaxTextVersion::kE591f30) << family->names().title;
  }
}

TEST(MaxTextVersion, EveryOtherFamilyGetsTheNewestRelease) {
  for (const Family* family : {&gemma4(), &deepseek3_2(), &deepseek4(), &qwen3_vl(), &llama4()}) {
    EXPECT_EQ(default_version(*family), MaxTextVersion::k0_2_7) << family->names().title;
  }
}

}  // namespace
}  // namespace tensorferry

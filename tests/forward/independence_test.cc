#include <gtest/gtest.h>

#include "formats/safetensors/writer.h"
#include "identify/choose_settings.h"
#include "model/blocks/attention.h"
#include "model/blocks/mlp.h"
#include "model/families/all.h"
#include "plan/delivery.h"
#include "plan/model_plan.h"
#include "temporary_folder.h"
#include "validate/checks.h"

namespace tensorferry {
namespace {

// Qwen3, described with one wrong step: it folds a scale that MaxText applies again at run time.
void describe_wrongly(const Module& layer, const LayerSpec& spec, int64_t number) {
  add_llama_attention(layer, spec, {.norm_fold = number == 1 ? Fold::times(2) : Fold{}});
  add_plain_mlp(layer, spec);
}

Subject converted(const Subject& source, Side side, const Path& file) {
  Plan plan = plan_model(source.tree(), source.known.model, source.known.model, side, {});
  choose_tiles(plan, Tiling::kOutputOrder);
  Notes notes;
  Transfer transfer(std::move(plan), notes);
  const auto open = [](StagedOutput& staged, const std::vector<OutputTensor>& tensors) {
    return write_safetensors_file(staged, tensors);
  };
  DeliveryRun(transfer, {.path = file, .open = open}, notes).run({}, notes);
  return {{open_weights(file, notes), source.known.model}};
}

TEST(Proof, CatchesAWrongStepThatARoundTripHides) {
  const TemporaryFolder folder;
  Family family = qwen3_family();
  family.describe_layer = describe_wrongly;
  Notes notes;
  Subject original = examine({open_weights(TENSORFERRY_EXAMPLE, notes)}, nullptr, notes);
  original.known.model = choose_maxtext_model(original.architecture(), {}, notes);
  const Subject right = converted(original, Side::kMaxText, folder.path() / "right");
  const CheckResult proof = check_forward(right, &original, {}, {});
  EXPECT_EQ(proof.status(), "SUCCESS");

  original.known.model.architecture.family = &family;
  const Subject wrong = converted(original, Side::kMaxText, folder.path() / "wrong");
  const Subject back = converted(wrong, Side::kHf, folder.path() / "back");
  EXPECT_EQ(check_compare(back, original, {}).status(), "SUCCESS");
  EXPECT_EQ(check_compare(wrong, original, {}).status(), "SUCCESS");

  const CheckResult forward = check_forward(wrong, &original, {}, {});
  ASSERT_EQ(forward.findings.size(), 1);
  EXPECT_EQ(forward.findings[0].layer, 1);
  EXPECT_EQ(forward.findings[0].role, "attention");
  // Its attention and output projection had other operands, and so were computed again.
  EXPECT_EQ(std::get<int64_t>(forward.facts.at("shared_operations")),
            std::get<int64_t>(proof.facts.at("shared_operations")) - 2);
}

}  // namespace
}  // namespace tensorferry

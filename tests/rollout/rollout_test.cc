#include <gtest/gtest.h>

#include <numeric>

#include "base/error.h"
#include "rollout/live_rollout.h"
#include "rollout/rollout_file.h"
#include "rollout/rollout_plan.h"

namespace tensorferry {
namespace {

// A scanned Qwen3 of 2 layers and width 6, with 4 query heads and 2 KV heads of size 2. Each tensor
// counts up from its own thousand, so a value says where it came from.
class SmallRollout {
 public:
  SmallRollout(Sampler sampler, int64_t shards) {
    RolloutOptions options{.sampler = sampler, .shards = shards};
    options.request.overrides = {{"model_name", "qwen3-8b"}};
    Checkpoint checkpoint;
    for (const auto& [name, source] : sources_)
      checkpoint.tensors.push_back({{name, DType::kFloat32, source.shape}});
    Notes notes;
    plan_ = tiled_within(plan_rollout(std::move(checkpoint), options, notes).plan, kGiB);
  }

  Blueprint shapes() const {
    Blueprint all;
    for (const OutputTensor& output : plan_.outputs) all[output.name] = output.shape;
    return all;
  }

  // The first value in each row of the output whose name ends so.
  Shape row_starts(const std::string& ending) const {
    const auto output = std::ranges::find_if(
        plan_.outputs, [&](const OutputTensor& one) { return one.name.ends_with(ending); });
    if (output == plan_.outputs.end()) return {};
    std::vector<std::vector<float>> arrays;
    std::map<size_t, View> views;
    for (const Tensor& tensor : plan_.sources) {
      std::vector<float>& array = arrays.emplace_back(element_count(tensor.shape));
      std::iota(array.begin(), array.end(), sources_.at(tensor.name).first);
      views[arrays.size() - 1] =
          View::packed(reinterpret_cast<const std::byte*>(array.data()), Box::whole(tensor.shape));
    }
    std::vector<float> values(element_count(output->shape));
    std::byte* const targets[] = {reinterpret_cast<std::byte*>(values.data())};
    Notes notes;
    LiveRollout(plan_, notes).convert(output - plan_.outputs.begin(), targets, views, 1, notes);
    Shape starts;
    for (size_t i = 0; i < values.size(); i += output->shape.back())
      starts.push_back(static_cast<int64_t>(values[i]));
    return starts;
  }

 private:
  struct Source {
    Shape shape;
    float first = 0;
  };

  std::map<std::string, Source> sources_ = {
      {"token_embedder.embedding", {{10, 6}, 0}},
      {"decoder.layers.self_attention.query.kernel", {{6, 2, 4, 2}, 1000}},
      {"decoder.layers.self_attention.key.kernel", {{6, 2, 2, 2}, 2000}},
      {"decoder.layers.self_attention.value.kernel", {{6, 2, 2, 2}, 3000}},
      {"decoder.layers.mlp.wi_0.kernel", {{6, 2, 4}, 4000}},
      {"decoder.layers.mlp.wi_1.kernel", {{6, 2, 4}, 5000}},
  };
  Plan plan_;
};

TEST(Rollout, TheHfTargetHasTransformersNamesAndShapes) {
  Blueprint expected = {{"model.embed_tokens.weight", {10, 6}}};
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    expected[layer + "self_attn.q_proj.weight"] = {8, 6};
    for (const char* module :
         {"self_attn.k_proj", "self_attn.v_proj", "mlp.gate_proj", "mlp.up_proj"})
      expected[layer + module + ".weight"] = {4, 6};
  }
  EXPECT_EQ(SmallRollout(Sampler::kHf, 1).shapes(), expected);
}

TEST(Rollout, TheDirectTargetTakesEachLayerOutOfItsStack) {
  const SmallRollout rollout(Sampler::kDirect, 1);
  EXPECT_EQ(rollout.row_starts("layers_1.mlp.wi_0.kernel"),
            (Shape{4004, 4012, 4020, 4028, 4036, 4044}));
}

TEST(Rollout, OneShardHoldsQueriesThenKeysThenValues) {
  EXPECT_EQ(SmallRollout(Sampler::kNative, 1).row_starts("layers.0.self_attn.qkv_proj.weight"),
            (Shape{1000, 1001, 1002, 1003, 1004, 1005, 1006, 1007, 2000, 2001, 2002, 2003, 3000,
                   3001, 3002, 3003}));
}

TEST(Rollout, EachShardHoldsItsOwnQueriesKeysAndValues) {
  EXPECT_EQ(SmallRollout(Sampler::kNative, 2).row_starts("layers.1.self_attn.qkv_proj.weight"),
            (Shape{1008, 1009, 1010, 1011, 2004, 2005, 3004, 3005,  //
                   1012, 1013, 1014, 1015, 2006, 2007, 3006, 3007}));
}

TEST(Rollout, NeighbouringShardsShareAKvHeadWhenThereAreTooFew) {
  EXPECT_EQ(SmallRollout(Sampler::kNative, 4).row_starts("layers.0.self_attn.qkv_proj.weight"),
            (Shape{1000, 1001, 2000, 2001, 3000, 3001,  //
                   1002, 1003, 2000, 2001, 3000, 3001,  //
                   1004, 1005, 2002, 2003, 3002, 3003,  //
                   1006, 1007, 2002, 2003, 3002, 3003}));
}

TEST(Rollout, EachShardHoldsItsGateAndThenItsUp) {
  EXPECT_EQ(SmallRollout(Sampler::kNative, 2).row_starts("layers.0.mlp.gate_up_proj.weight"),
            (Shape{4000, 4001, 5000, 5001, 4002, 4003, 5002, 5003}));
}

TEST(Rollout, RefusesShardsThatWouldSplitAQueryHead) {
  EXPECT_THROW(SmallRollout(Sampler::kNative, 3), InputError);
  EXPECT_THROW(SmallRollout(Sampler::kNative, 8), InputError);
}

}  // namespace
}  // namespace tensorferry

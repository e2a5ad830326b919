#include "model/blocks/ngram_embedding.h"

#include <cmath>

#include "base/json.h"
#include "model/blocks/ngram_tables.h"
#include "model/number_list.h"

namespace tensorferry {
namespace {

struct NgramSize {
  int64_t NgramEmbedding::*member;
  ModelKey maxtext;
  int64_t hf_default;  // config.json has MaxText's name for it.
};

std::vector<NgramSize> ngram_sizes() {
  return {{&NgramEmbedding::conv_kernel_size, "ple_conv_kernel_size"_key, 4},
          {&NgramEmbedding::ngram_size, "ngram_size"_key, 3},
          {&NgramEmbedding::heads_per_ngram, "heads_per_ngram"_key, 8},
          {&NgramEmbedding::vocab_size_base, "ngram_vocab_size_base"_key, 20'000'000},
          {&NgramEmbedding::rows_multiple, "make_ngram_vocab_size_divisible_by"_key, 128},
          {&NgramEmbedding::parts, "split_ngram_parts"_key, 512}};
}

void use_ngram_embedding(const NgramEmbedding& own, Architecture& a) {
  if (own.ngram_size < 2 || own.parts > kMaxLayers || own.embed % own.heads() != 0) {
    fail(
        "ple_embed_dim={} in {} parts does not divide among {} heads of n-grams. Change it, "
        "split_ngram_parts, ngram_size or heads_per_ngram.",
        own.embed, own.parts, own.heads());
  }
  a.ngram_embedding = own;
}

uint64_t splitmix64(uint64_t state) {
  state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9;
  state = (state ^ (state >> 27)) * 0x94D049BB133111EB;
  return state ^ (state >> 31);
}

}  // namespace

NgramHashes ngram_hashes(const Architecture& a) {
  constexpr uint64_t kGoldenGamma = 0x9E3779B97F4A7C15;
  const NgramEmbedding& own = *a.ngram_embedding;
  NgramHashes hashes{.sizes =
                         ngram_table_sizes(same_ngram_bases(own.vocab_size_base, own.ngram_size),
                                           own.heads_per_ngram)};
  // Odd, and small enough that no token's product overflows.
  const auto bound = static_cast<uint64_t>(std::max<int64_t>(1, INT64_MAX / a.vocab / 2));
  for (int64_t back = 0; back < own.ngram_size; ++back)
    hashes.multipliers.push_back(
        static_cast<int64_t>(2 * (splitmix64(own.seed + kGoldenGamma * (back + 2)) % bound) + 1));
  int64_t rows = 0;
  for (const int64_t size : hashes.sizes)
    hashes.offsets.push_back(std::exchange(rows, rows + size));
  return hashes;
}

void add_ngram_embedding(const Module& root) {
  const Architecture& a = root.architecture();
  if (!a.ngram_embedding) return;
  const NgramEmbedding& own = *a.ngram_embedding;
  const Module ple = root.under(
      root.model().form.scanned ? "decoder.ple" : fmt::format("decoder.layers_{}.ple", own.layer),
      fmt::format("model.layers.{}.ple", own.layer));
  const NgramHashes hashes = ngram_hashes(a);
  const int64_t rows =
      ceil_div(hashes.offsets.back() + hashes.sizes.back(), own.rows_multiple) * own.rows_multiple;
  const int64_t each = ceil_div(rows, own.parts);
  for (int64_t first = 0; first < rows; first += each) {
    const std::string shard = fmt::format("shard_{}", first / each);
    ple.table({{Role::kNgramEmbedding, shard},
               "ple_embedding.ngram_embedding.embedding",
               "ple_embedding.ngram_embedding." + shard + ".weight"},
              Dim{"vocab", std::min(each, rows - first)}.within(rows, first),
              {"embed_vocab", own.embed / own.heads()});
  }
  const Dim width{"", own.embed, "ple_embed_dim"};
  const Dim streams = Dim{"", a.hyper_connections->streams, "hc_count"}.times(a.embed);
  ple.dense({Role::kNgramKey, "key_proj", "key_proj"}, {width}, {streams});
  ple.dense({Role::kNgramValue, "value_proj", "value_proj"}, {width}, {ple.embed()});
  ple.norm({Role::kNgramKeyNorm, "norm_key", "norm_key"}, streams);
  ple.norm({Role::kNgramQueryNorm, "norm_query", "norm_query"}, streams);
  ple.norm({Role::kNgramConvNorm, "norm_conv", "norm_conv"}, streams);
  ple.array({Role::kNgramConvolution, "conv1d.kernel", "conv1d.weight"},
            {{"", own.conv_kernel_size, "ple_conv_kernel_size"}, {"", 1}, streams},
            {{2}, {1}, {0}});
}

void read_maxtext_ngram_embedding(const ModelSettings& settings, Architecture& a) {
  NgramEmbedding own{.layer = settings.integer("ple_layer_id"_key)};
  if (!settings.flag("use_ple_layer"_key) || own.layer < 0 || own.layer >= a.depth()) return;
  own.embed = settings.positive("ple_embed_dim"_key);
  own.seed = settings.integer("ple_seed"_key);
  own.eos_token_id = settings.count("ple_eos_token_id"_key);
  for (const NgramSize& size : ngram_sizes()) own.*size.member = settings.positive(size.maxtext);
  use_ngram_embedding(own, a);
}

void write_maxtext_ngram_embedding(const Architecture& a, SettingsWriter& out) {
  const auto& own = a.ngram_embedding;
  out.set("use_ple_layer"_key, own.has_value());
  if (!own) return;
  out.set("ple_layer_id"_key, own->layer);
  out.set("ple_embed_dim"_key, own->embed);
  out.set("ple_seed"_key, own->seed);
  out.set("ple_eos_token_id"_key, own->eos_token_id);
  for (const NgramSize& size : ngram_sizes()) out.set(size.maxtext, *own.*size.member);
}

// config.json counts the layers from 1.
void read_hf_ngram_embedding(const HfConfig& config, Architecture& a) {
  const Shape layers = number_list(config, "ple_layer_ids", {});
  if (layers.empty()) return;
  if (layers.size() > 1 || layers[0] < 1 || layers[0] > a.depth())
    fail(
        "{}: ple_layer_ids is {}, and only one of the model's layers is supported. This model "
        "cannot be converted.",
        config.origin(), format_shape(layers));
  const Json& ends = member(config.json(), "eos_token_id");
  const Json& end = ends.is_array() && !ends.empty() ? ends[0] : ends;
  if (!end.is_number_integer() || end < 0 || end >= a.vocab)
    fail("{}: the n-grams need an eos_token_id within the vocabulary. Correct it.",
         config.origin());
  NgramEmbedding own{.layer = layers[0] - 1,
                     .embed = config.positive("ple_embed_dim", a.embed),
                     .seed = std::llround(config.number("seed", 1234)),
                     .eos_token_id = end};
  for (const NgramSize& size : ngram_sizes())
    own.*size.member = config.positive(size.maxtext.name(), size.hf_default);
  use_ngram_embedding(own, a);
}

void write_hf_ngram_embedding(const Architecture& a, Json& config) {
  const auto& own = a.ngram_embedding;
  config["ple_layer_ids"] = own ? Json::array({own->layer + 1}) : Json::array();
  if (!own) return;
  config.update({{"ple_embed_dim", own->embed}, {"seed", own->seed}});
  Json& ends = config["eos_token_id"];
  if (!ends.is_array() || ends.empty() || ends[0] != own->eos_token_id) ends = own->eos_token_id;
  for (const NgramSize& size : ngram_sizes()) config[size.maxtext.name()] = *own.*size.member;
}

}  // namespace tensorferry

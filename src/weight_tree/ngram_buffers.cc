#include "weight_tree/ngram_buffers.h"

#include "base/error.h"
#include "formats/read_box.h"
#include "model/blocks/ngram_embedding.h"

namespace tensorferry {
namespace {

std::string bytes_of_tensor(const Tensor& tensor) {
  std::string bytes(tensor.bytes(), 0);
  Notes unheard;
  read_box(tensor, Box::whole(tensor.shape), reinterpret_cast<std::byte*>(bytes.data()), 1,
           unheard);
  return bytes;
}

}  // namespace

std::vector<Tensor> ngram_buffers(const Architecture& a) {
  std::vector<Tensor> buffers;
  if (!a.ngram_embedding) return buffers;
  const NgramHashes hashes = ngram_hashes(a);
  for (const auto& [own, numbers] : {std::pair("layer_multipliers", hashes.multipliers),
                                     {"ngram_heads_vocab_sizes", hashes.sizes},
                                     {"ngram_heads_offsets", hashes.offsets}}) {
    const TensorInfo info{
        fmt::format("model.layers.{}.ple.ple_embedding.{}", a.ngram_embedding->layer, own),
        DType::kInt64,
        {std::ssize(numbers)}};
    buffers.push_back(plain_tensor(
        info, Extent::in_memory(info.name, {reinterpret_cast<const char*>(numbers.data()),
                                            static_cast<size_t>(info.bytes())})));
  }
  return buffers;
}

void take_ngram_buffers(const Architecture& a, WeightTree& tree) {
  for (const Tensor& expected : ngram_buffers(a)) {
    const auto stored = tree.tensors.extract(expected.name);
    if (!stored || (stored.mapped().bytes() == expected.bytes() &&
                    bytes_of_tensor(stored.mapped()) == bytes_of_tensor(expected)))
      continue;
    fail(
        "{} in {} is not what the seed and the sizes in config.json give, so MaxText would hash "
        "the n-grams otherwise. Use the config.json that belongs to these weights.",
        stored.mapped().name, tree.checkpoint.path.string());
  }
}

}  // namespace tensorferry

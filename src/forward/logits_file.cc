// Writes logits to a file range by range, so that they are never held whole.

#include "formats/safetensors/header.h"
#include "forward/evaluation.h"
#include "kernels/crc32c.h"
#include "storage/local/output_files.h"

namespace tensorferry {

Coverage write_logits(const KnownModel& known, const Tokens& tokens, const Path& file,
                      const Resources& resources) {
  // Wider rows can go on to the disk while the next ones are computed.
  const int64_t wide = 2 * ParamStore::kVocabularyRange;
  const int64_t wide_bytes = 2 * std::ssize(tokens) * wide * int64_t{sizeof(float)};
  const bool has_room = wide_bytes <= resources.memory / 8;
  ParamStore store = store_for(known.model.architecture, std::ssize(tokens), 1, resources, 0,
                               has_room ? wide_bytes / 2 : 0);
  Evaluation evaluation(known, store, false);
  evaluation.feed(tokens);
  const Value hidden = evaluation.model().hidden_states();
  const int64_t vocabulary = evaluation.model().vocabulary();
  const TensorInfo tensor{"logits", DType::kFloat32, {1, hidden.tokens(), vocabulary}};
  const SafetensorsHeader header({&tensor});
  OutputFiles files;
  const File& output = files.adopt(File::create(file));
  output.allocate(header.offset_of(1));
  uint32_t digest = 0;
  evaluation.for_each_logits(
      hidden, vocabulary,
      [&](int64_t first, const Value& logits) {
        const int64_t width = logits.width();
        for (int64_t token = 0; token < logits.tokens(); ++token) {
          const float* row = logits.data() + token * width;
          const int64_t bytes = width * size_of(tensor.dtype);
          const int64_t start = (token * vocabulary + first) * size_of(tensor.dtype);
          output.write(header.offset_of(0) + start, row, bytes);
          files.written({&output, header.offset_of(0) + start, bytes});
          digest ^= crc32c_shift(crc32c(row, bytes), tensor.bytes() - start - bytes);
        }
      },
      has_room ? wide : ParamStore::kVocabularyRange);
  output.write(0, header.format({digest}).data(), header.offset_of(0));
  files.flush();
  return coverage_of(evaluation.backend());
}

}  // namespace tensorferry

#pragma once

#include <set>

#include "base/resources.h"
#include "kernels/statistics.h"
#include "validate/portion.h"
#include "validate/subject.h"

namespace tensorferry {

// One layer's or one expert's part of a tensor; or all of a tensor that is not stacked.
struct Unit {
  const Tensor* tensor = nullptr;
  Role role;  // Empty for a tensor that the model does not have.
  int64_t layer = -1;
  int64_t expert = -1;
  bool is_matrix = false;
  bool is_copy = false;    // Of the embedding or the head, by design.
  bool is_filler = false;  // MaxText never uses it.
  Statistics stats;
  int64_t in_zero_chunks = 0;  // Its elements in chunks that hold nothing but zeros.
  // Along the tensor's longest axis, which for an embedding is the vocabulary.
  int64_t first_zero_chunk_row = INT64_MAX;
  int64_t last_filled_chunk_row = -1;

  // Adds what was found in other chunks.
  void merge(const Unit& other);
};

struct Survey {
  std::vector<Unit> units;
  std::map<const Tensor*, std::string> damaged;  // With what is wrong.
  std::set<const Tensor*> absent;                // Those of them whose bytes are not there.
  // These decode, so their values are judged too.
  std::map<const Tensor*, std::string> failed_digests;
  int64_t bytes = 0;
  int64_t unprotected = 0;  // Tensors whose format has no checksum over the values.
};

// Decodes every chunk once, in slabs that stay in cache.
Survey survey(const Subject& subject, const Resources& resources, Portion portion = {});
// The units, with nothing read.
Survey blank_survey(const Subject& subject);

}  // namespace tensorferry

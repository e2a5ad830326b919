#pragma once

#include "weight_tree/weight_tree.h"

namespace tensorferry {

// DeepSeek-V4's tables of experts are integers in Hugging Face's files, and floats in MaxText.

// Makes float32 of a Hugging Face tree's tables, so that both sides can be compared and run alike.
void read_hash_tables_as_floats(WeightTree& tree);
// Makes int64 of them, for Hugging Face's files. Refuses an entry that is no expert's number.
void read_hash_tables_as_integers(WeightTree& tree, int64_t experts);

bool is_hash_table(const std::string& name);

}  // namespace tensorferry

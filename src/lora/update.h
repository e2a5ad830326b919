#pragma once

#include <memory>

#include "lora/adapter.h"
#include "model/blocks/lora_factors.h"

namespace tensorferry {

// One pair of LoRA factors, which are read a layer at a time.
class FactorPair;
std::shared_ptr<FactorPair> open_factors(const Adapter& adapter, const LoraFactors& described);

// What a pair of factors adds to one tensor of the base, which may be of either side.
class LoraUpdate {
 public:
  // Their product is the update of a box: `left` is [rows, rank] and `right` is [rank, columns].
  struct Operands {
    std::vector<float> left;
    std::vector<float> right;
    int64_t rank = 0;
  };

  LoraUpdate(std::shared_ptr<FactorPair> factors, Weight kernel, Side side);

  // The tensor's axes: those that stack layers, and those that make a layer's rows and columns.
  const std::vector<size_t>& stacking() const { return stacking_; }
  const std::vector<size_t>& rows() const { return rows_; }
  const std::vector<size_t>& columns() const { return columns_; }

  void require_present(Notes& notes) const;
  // Of both factors of one layer.
  int64_t factor_elements() const;
  // `box` lies within one layer.
  Operands operands(const Box& box) const;

 private:
  std::shared_ptr<FactorPair> factors_;
  Weight kernel_;
  Side side_;
  std::vector<size_t> stacking_;
  std::vector<size_t> rows_;
  std::vector<size_t> columns_;
};

}  // namespace tensorferry

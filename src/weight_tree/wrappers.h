#pragma once

#include <set>

#include "formats/checkpoint.h"

namespace tensorferry {

// What torch.compile, DDP, FSDP, PEFT and their like add to the names of a Hugging Face model.
class Wrappers {
 public:
  Wrappers() = default;
  explicit Wrappers(const std::vector<Tensor>& tensors);

  // The name that the model itself gives the tensor.
  std::string unwrapped(const std::string& name) const;
  // As the names spell them, such as "_orig_mod.". Empty for a plain model.
  Strings found() const;

 private:
  std::set<std::string> modules_;  // These may wrap any part of the model.
  std::string prefix_;             // What all names start with, once those are gone.
};

}  // namespace tensorferry

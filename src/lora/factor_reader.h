#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "lora/update.h"

namespace tensorferry {

// Reads an adapter's factors as float32, one weight's at a time, on any threads. It keeps what was
// read last, since the next tile usually needs the same: no more than was ever in use at once.
class FactorReader {
 public:
  class Stack;

  // Which part of which tensor holds a factor.
  struct Request {
    Stack* stack = nullptr;
    size_t number = 0;

    bool operator==(const Request&) const = default;
  };

  struct Held {
    Request request;
    std::vector<float> values;
  };

  // A factor in memory.
  class Values {
   public:
    Values(FactorReader& reader, const Factor& factor, Request request);
    Values(const Values&) = delete;
    ~Values();

    // The element at the start of the block, and the strides of the block's axes.
    const float* data() const { return data_; }
    const Shape& strides() const { return strides_; }

   private:
    FactorReader& reader_;
    Held held_;
    const float* data_;
    Shape strides_;
  };

  FactorReader();
  ~FactorReader();

  // Every factor must be announced before the first is read.
  Request announce(const Factor& factor);
  // The floats that are held for it.
  static int64_t elements(Request request);

 private:
  Held take(Request request);

  std::map<std::string, std::unique_ptr<Stack>> stacks_;
  std::mutex mutex_;
  std::deque<Held> idle_;
};

}  // namespace tensorferry

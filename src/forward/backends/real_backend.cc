#include "forward/backends/real_backend.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "forward/backends/rope.h"
#include "kernels/activations.h"
#include "kernels/matmul.h"
#include "kernels/matvec.h"

namespace tensorferry {
namespace {

// out = activation(x) * up.
using Activation = void (*)(const float* x, const float* up, float* out, int64_t count);

Activation find_activation(const std::string& name) {
  static const std::map<std::string, Activation> all = {
      {"silu", [](const float* x, const float* up, float* out,
                  int64_t n) { sigmoid_gate(x, up, out, n, 1, 0); }},
      {kTanhGelu,
       [](const float* x, const float* up, float* out, int64_t n) {
         constexpr float kTwiceRootOfTwoOverPi = 1.5957691216F;
         sigmoid_gate(x, up, out, n, kTwiceRootOfTwoOverPi, 0.044715F * kTwiceRootOfTwoOverPi);
       }},
      {kOffsetSwiglu,
       [](const float* x, const float* up, float* out, int64_t n) {
         std::transform(up, up + n, out, [](float value) { return value + 1; });
         sigmoid_gate(x, out, out, n, static_cast<float>(kOffsetSwigluSlope), 0);
       }},
      {kSitu,
       [](const float* x, const float* up, float* out, int64_t n) {
         const auto capped = [](float value, float cap) { return cap * std::tanh(value / cap); };
         for (int64_t i = 0; i < n; ++i)
           out[i] = capped(x[i], kSituGateCap) * sigmoid(x[i]) * capped(up[i], kSituUpCap);
       }},
      {"relu",
       [](const float* x, const float* up, float* out, int64_t n) {
         for (int64_t i = 0; i < n; ++i) out[i] = std::max(x[i], 0.0F) * up[i];
       }},
      {"gelu", [](const float* x, const float* up, float* out, int64_t n) {
         for (int64_t i = 0; i < n; ++i)
           out[i] = x[i] * 0.5F * std::erfc(-x[i] / std::numbers::sqrt2_v<float>) * up[i];
       }}};
  const auto found = all.find(name);
  return found == all.end() ? nullptr : found->second;
}

Value make_like(const Value& x) { return make_value(x.tokens(), x.features()); }

}  // namespace

Value make_value(int64_t tokens, const Shape& features) {
  const std::shared_ptr<float[]> memory(new float[tokens * element_count(features)]);
  return Value{{1, tokens}, memory}.with_features(features);
}

Strings RealBackend::lacks(const Architecture& a) {
  Strings features = a.unsupported;
  if (const Experts* experts = a.experts();
      experts != nullptr &&
      !is_one_of(experts->routing.scoring, {"softmax", "sigmoid", "sqrtsoftplus"}))
    features.push_back(fmt::format("the router scoring '{}'", experts->routing.scoring));
  if (find_activation(a.activation) == nullptr)
    features.push_back("the activation " + a.activation);
  for (const LayerSpec& layer : a.layers) {
    const std::string feature = "the RoPE scaling " + layer.rope.type;
    if (!is_implemented(layer.rope) && !is_one_of(feature, features)) features.push_back(feature);
  }
  return features;
}

void RealBackend::feed(Tokens tokens) {
  if (caches_) earlier_tokens_.insert(earlier_tokens_.end(), tokens_.begin(), tokens_.end());
  position_ = std::ssize(earlier_tokens_);
  tokens_ = std::move(tokens);
}

void RealBackend::over_tokens(const Value& x,
                              const std::function<void(int64_t, int64_t)>& work) const {
  constexpr int64_t kWorthAThread = 65536;
  const int64_t step = ceil_div(kWorthAThread, x.width());
  store_.pool().parallel_for(ceil_div(x.tokens(), step), [&](int64_t item, int) {
    work(item * step, std::min(x.tokens(), (item + 1) * step));
  });
}

Value RealBackend::embed(const Param& table, double scale) {
  if (const int64_t last = *std::max_element(tokens_.begin(), tokens_.end());
      last >= table.outputs[0]) {
    throw ShapeError("shape-mismatch",
                     fmt::format("{} has {} rows, and so none for token {}", table.tensor->name,
                                 table.outputs[0], last),
                     "Give ids below that with --tokens.", table.tensor->name);
  }
  const Value out = make_value(std::ssize(tokens_), table.inputs);
  const int64_t width = out.width();
  const DType dtype = table.tensor->dtype;
  store_.for_each_tile(table, [&](const ParamStore::Tile& tile) {
    const std::byte* rows = nullptr;
    for (int64_t i = 0; i < out.tokens(); ++i) {
      const int64_t row = tokens_[i] - tile.first;
      if (row < 0 || row >= tile.count) continue;
      if (rows == nullptr) rows = tile.load_stored();
      widen(rows + row * width * size_of(dtype), dtype, out.data() + i * width, width);
    }
  });
  return scale_and_cap(out, scale, 0);
}

Value RealBackend::rms_norm(const Value& x, const std::optional<Param>& scale, double epsilon,
                            double offset) {
  std::vector<float> gains =
      scale ? store_.read_vector(*scale) : std::vector<float>(x.shape.back(), 1);
  for (float& gain : gains) gain += static_cast<float>(offset);
  const int64_t size = std::ssize(gains);
  const int64_t width = x.width();
  Value out = make_like(x);
  over_tokens(x, [&](int64_t first, int64_t end) {
    for (int64_t at = first * width; at < end * width; at += size) {
      rms_normalize(x.data() + at, gains.data(), out.data() + at, size, epsilon);
    }
  });
  return out;
}

Value RealBackend::compute(const Product& product) {
  Value out = make_value(product.x.tokens(), product.matrices[0].outputs);
  const int64_t depth = product.x.width();
  const int64_t width = out.width();
  store_.keep(product.matrices);
  store_.for_each_tile(product.matrices, [&](const ParamStore::Tile& tile) {
    const Param& matrix = product.matrices[tile.param];
    const int64_t first = product.row_starts[tile.param];
    const int64_t rows = product.row_starts[tile.param + 1] - first;
    const float* inputs = product.x.data() + first * depth;
    float* outputs = out.data() + first * width + tile.first;
    if (rows <= kMostMatvecRows) {
      const StoredMatrix weights{tile.load_stored(), matrix.tensor->dtype, matrix.outputs_first};
      matvec(inputs, weights, outputs, width, rows, tile.count, depth);
    } else {
      const Matrix weights{tile.load(), matrix.outputs_first ? depth : tile.count,
                           matrix.outputs_first};
      matmul({inputs, depth}, weights, outputs, width, rows, tile.count, depth);
    }
  });
  return out;
}

Value RealBackend::project(const Value& x, const Param& kernel, const std::optional<Param>& bias) {
  const Value out = once(Product{x, {0, x.tokens()}, {kernel}});
  return bias ? add_bias(out, *bias) : out;
}

Value RealBackend::layer_norm(const Value& x, const Param& scale, const Param& bias,
                              double epsilon) {
  const Value centered = make_like(x);
  const int64_t size = x.shape.back();
  for (int64_t at = 0; at < element_count(x.shape); at += size) {
    const float* row = x.data() + at;
    const auto mean =
        static_cast<float>(std::accumulate(row, row + size, 0.0) / static_cast<double>(size));
    std::transform(row, row + size, centered.data() + at,
                   [&](float value) { return value - mean; });
  }
  return add_bias(rms_norm(centered, scale, epsilon, 0), bias);
}

Value RealBackend::add_bias(const Value& x, const Param& bias) {
  const std::vector<float> offsets = store_.read_vector(bias);
  Value out = make_like(x);
  for (int64_t at = 0; at < element_count(x.shape); at += std::ssize(offsets))
    std::transform(offsets.begin(), offsets.end(), x.data() + at, out.data() + at, std::plus<>());
  return out;
}

Value RealBackend::clamp(const Value& x, double low, double high) {
  Value out = make_like(x);
  std::transform(x.data(), x.data() + element_count(x.shape), out.data(), [&](float value) {
    return std::clamp(value, static_cast<float>(low), static_cast<float>(high));
  });
  return out;
}

Value RealBackend::gate(const Value& gate, const Value& up, const std::string& activation) {
  const Activation activate = find_activation(activation);
  const int64_t width = gate.width();
  Value out = make_like(gate);
  over_tokens(gate, [&](int64_t first, int64_t end) {
    const int64_t at = first * width;
    activate(gate.data() + at, up.data() + at, out.data() + at, (end - first) * width);
  });
  return out;
}

Value RealBackend::add(const Value& a, const Value& b) {
  Value out = make_like(a);
  const int64_t width = a.width();
  over_tokens(a, [&](int64_t first, int64_t end) {
    const int64_t at = first * width;
    std::transform(a.data() + at, a.data() + end * width, b.data() + at, out.data() + at,
                   std::plus<>());
  });
  return out;
}

Value RealBackend::multiply(const Value& x, const Param& factors) {
  const int64_t width = x.width();
  std::vector<float> row = store_.read_vector(factors);
  row.resize(width, float{row[0]});
  Value out = make_like(x);
  over_tokens(x, [&](int64_t first, int64_t end) {
    for (int64_t at = first * width; at < end * width; at += width)
      std::transform(row.begin(), row.end(), x.data() + at, out.data() + at, std::multiplies<>());
  });
  return out;
}

Value RealBackend::scale_by_sigmoid(const Value& x, const Value& gate) {
  Value out = make_like(x);
  const int64_t width = x.width();
  const int64_t repeats = width / gate.width();
  over_tokens(x, [&](int64_t first, int64_t end) {
    for (int64_t i = first * width; i < end * width; i += repeats) {
      const float factor = sigmoid(gate.data()[i / repeats]);
      for (int64_t j = i; j < i + repeats; ++j) out.data()[j] = x.data()[j] * factor;
    }
  });
  return out;
}

Value RealBackend::slice(const Value& x, int64_t first, int64_t count) {
  Shape features = x.features();
  const int64_t size = std::exchange(features.back(), count);
  Value out = make_value(x.tokens(), features);
  for (int64_t row = 0, rows = element_count(x.shape) / size; row < rows; ++row) {
    std::copy_n(x.data() + row * size + first, count, out.data() + row * count);
  }
  return out;
}

Value RealBackend::join(const Value& a, const Value& b) {
  const int64_t left = a.shape.back();
  const int64_t right = b.shape.back();
  Shape features = a.features();
  features.back() = left + right;
  Value out = make_value(a.tokens(), features);
  const int64_t rows = element_count(out.shape) / (left + right);
  const int64_t repeats = rows * right / element_count(b.shape);
  for (int64_t row = 0; row < rows; ++row) {
    float* rest = std::copy_n(a.data() + row * left, left, out.data() + row * (left + right));
    std::copy_n(b.data() + row / repeats * right, right, rest);
  }
  return out;
}

Value RealBackend::scale_and_cap(const Value& x, double scale, double cap) {
  const auto factor = static_cast<float>(cap == 0 ? scale : scale / cap);
  const auto limit = static_cast<float>(cap);
  const int64_t width = x.width();
  Value out = make_like(x);
  over_tokens(x, [&](int64_t first, int64_t end) {
    for (int64_t i = first * width; i < end * width; ++i) {
      const float scaled = x.data()[i] * factor;
      out.data()[i] = cap == 0 ? scaled : limit * std::tanh(scaled);
    }
  });
  return out;
}

}  // namespace tensorferry

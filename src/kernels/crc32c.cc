#include "kernels/crc32c.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>

#include "base/units.h"

namespace tensorferry {
namespace {

// Polynomials over GF(2), modulo Castagnoli's, with x^0 in the highest bit.
constexpr uint32_t multiply(uint32_t a, uint32_t b) {
  constexpr uint32_t kPolynomial = 0x82F63B78;
  uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    if ((a >> 31) != 0) product ^= b;
    b = (b >> 1) ^ ((b & 1) != 0 ? kPolynomial : 0);
  }
  return product;
}

// What a shift by 2^k bytes multiplies with.
constexpr std::array<uint32_t, 63> kShifts = [] {
  std::array<uint32_t, 63> powers{uint32_t{1} << (31 - 8)};
  for (size_t k = 1; k < powers.size(); ++k) powers[k] = multiply(powers[k - 1], powers[k - 1]);
  return powers;
}();

}  // namespace

uint32_t crc32c_shift(uint32_t crc, int64_t bytes) {
  for (size_t k = 0; bytes > 0; ++k, bytes >>= 1) {
    if ((bytes & 1) != 0) crc = multiply(crc, kShifts[k]);
  }
  return crc;
}

uint32_t crc32c(const void* data, int64_t bytes, uint32_t before) {
  // ISA-L only reads the bytes, takes an int length, and leaves both inversions to the caller.
  auto* start = static_cast<unsigned char*>(const_cast<void*>(data));
  uint32_t state = ~before;
  for (int64_t done = 0; done < bytes; done += kGiB) {
    state = crc32_iscsi(start + done, static_cast<int>(std::min(bytes - done, kGiB)), state);
  }
  return ~state;
}

}  // namespace tensorferry

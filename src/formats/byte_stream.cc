#include "formats/byte_stream.h"

#include <zlib.h>
#define ZSTD_STATIC_LINKING_ONLY  // For the name of the stable-output parameter.
#include <zstd.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/units.h"
#include "kernels/crc32c.h"

namespace tensorferry {
namespace {

// Small enough to be still in cache when the next stage reads it.
constexpr int64_t kStepBytes = 256 * kKiB;

class ExtentStream : public ByteStream {
 public:
  explicit ExtentStream(const Extent& extent)
      : reader_(extent, /*is_read_through=*/true), length_(extent.length) {}

  int64_t read(std::byte* data, int64_t bytes) override {
    throw_if_interrupted();
    bytes = std::min(bytes, length_ - position_);
    reader_.read(position_, data, bytes);
    position_ += bytes;
    return bytes;
  }

 private:
  ExtentReader reader_;
  int64_t length_;
  int64_t position_ = 0;
};

class CheckedStream : public ByteStream {
 public:
  CheckedStream(StreamPtr input, int64_t payload, std::string label)
      : input_(std::move(input)), left_(payload), label_(std::move(label)) {}

  int64_t read(std::byte* data, int64_t bytes) override {
    int64_t done = 0;
    while (done < bytes && left_ > 0) {
      const int64_t got = input_->read(data + done, std::min({bytes - done, left_, kStepBytes}));
      if (got == 0) break;
      crc_ = crc32c(data + done, got, crc_);
      done += got;
      left_ -= got;
    }
    if (done < bytes && !verified_) verify();
    return done;
  }

 private:
  void verify() {
    std::array<uint32_t, 2> stored{};
    const int64_t got = input_->read(reinterpret_cast<std::byte*>(stored.data()), sizeof stored);
    if (left_ != 0 || got != kCrcBytes || stored[0] != crc_) {
      fail_damaged("{} fails its CRC-32C checksum", label_);
    }
    verified_ = true;
  }

  StreamPtr input_;
  int64_t left_;
  std::string label_;
  uint32_t crc_ = 0;
  bool verified_ = false;
};

// What the two decompressors share: a window on the compressed bytes.
class Decompressor : public ByteStream {
 protected:
  Decompressor(StreamPtr input, std::string label)
      : input_(std::move(input)), label_(std::move(label)) {}

  size_t refill() { return input_->read(window(), kStepBytes); }
  std::byte* window() { return window_->data(); }
  [[noreturn]] void fail_decoding(std::string_view reason) const {
    fail_damaged("{} cannot be decompressed ({})", label_, reason);
  }
  void require_end(size_t unread) {
    if (unread != 0 || refill() != 0) fail_decoding("bytes follow the end of its data");
  }

 private:
  using Window = std::array<std::byte, kStepBytes>;
  StreamPtr input_;
  std::string label_;
  std::unique_ptr<Window> window_ = std::make_unique_for_overwrite<Window>();
};

class ZstdStream : public Decompressor {
 public:
  ZstdStream(StreamPtr input, bool single_read, std::string label)
      : Decompressor(std::move(input), std::move(label)) {
    if (!context_) throw std::bad_alloc();
    if (single_read) ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_stableOutBuffer, 1);
    single_read_ = single_read;
  }

  int64_t read(std::byte* data, int64_t bytes) override {
    ZSTD_outBuffer out{data, static_cast<size_t>(bytes), 0};
    while (!ended_ && (single_read_ || out.pos < out.size)) {
      if (in_.pos == in_.size) in_ = {window(), refill(), 0};
      const size_t before = out.pos;
      const size_t status = ZSTD_decompressStream(context_.get(), &out, &in_);
      if (ZSTD_isError(status) != 0) fail_decoding(ZSTD_getErrorName(status));
      ended_ = status == 0;
      if (ended_) {
        require_end(in_.size - in_.pos);
      } else if (in_.size == 0 && out.pos == before) {
        fail_decoding("it ends too early");
      }
    }
    return static_cast<int64_t>(out.pos);
  }

 private:
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  ZSTD_inBuffer in_{nullptr, 0, 0};
  bool single_read_ = false;
  bool ended_ = false;
};

class DeflateStream : public Decompressor {
 public:
  DeflateStream(StreamPtr input, std::string label)
      : Decompressor(std::move(input), std::move(label)) {
    constexpr int kDetectHeader = 32;
    if (inflateInit2(&state_, MAX_WBITS + kDetectHeader) != Z_OK) throw std::bad_alloc();
  }
  ~DeflateStream() override { inflateEnd(&state_); }

  int64_t read(std::byte* data, int64_t bytes) override {
    int64_t done = 0;
    while (!ended_ && done < bytes) {
      if (state_.avail_in == 0) {
        state_.avail_in = static_cast<uInt>(refill());
        state_.next_in = reinterpret_cast<Bytef*>(window());
      }
      const int64_t room = std::min(bytes - done, kGiB);
      state_.next_out = reinterpret_cast<Bytef*>(data + done);
      state_.avail_out = static_cast<uInt>(room);
      const int status = inflate(&state_, Z_NO_FLUSH);
      done += room - state_.avail_out;
      ended_ = status == Z_STREAM_END;
      if (ended_) {
        require_end(state_.avail_in);
      } else if (status != Z_OK) {
        fail_decoding(zError(status));
      }
    }
    return done;
  }

 private:
  z_stream state_{};
  bool ended_ = false;
};

}  // namespace

StreamPtr stream_extent(const Extent& extent) { return std::make_unique<ExtentStream>(extent); }

StreamPtr stream_checked(StreamPtr input, int64_t payload, std::string label) {
  return std::make_unique<CheckedStream>(std::move(input), payload, std::move(label));
}

StreamPtr stream_zstd(StreamPtr input, bool single_read, std::string label) {
  return std::make_unique<ZstdStream>(std::move(input), single_read, std::move(label));
}

int64_t zstd_stream_bytes(int level, int64_t decoded_bytes) {
  const unsigned window_log = ZSTD_getCParams(level, ZSTD_CONTENTSIZE_UNKNOWN, 0).windowLog;
  const size_t window = std::min<int64_t>(int64_t{1} << window_log, decoded_bytes);
  return static_cast<int64_t>(ZSTD_estimateDStreamSize(window)) + kStepBytes;
}

StreamPtr stream_deflate(StreamPtr input, std::string label) {
  return std::make_unique<DeflateStream>(std::move(input), std::move(label));
}

}  // namespace tensorferry

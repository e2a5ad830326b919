#include "runs/event_file.h"

#include <bit>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "kernels/crc32c.h"

namespace tensorferry {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

// MaxText 0.2.7's settings take 120 kB, so one read is the rule.
constexpr int64_t kFirstReadBytes = 256 * kKiB;
constexpr int64_t kMaxHeadBytes = 8 * kMiB;
// After this many other events in a row, no setting is expected any more.
constexpr int kMaxOtherEvents = 64;
constexpr std::string_view kTextSuffix = "/text_summary";

// A TFRecord is a length of 8 bytes and the data, each followed by a masked CRC-32C.
class RecordReader {
 public:
  explicit RecordReader(const Path& path)
      : file_(File::open(path)), size_(std::min(file_.size(), kMaxHeadBytes)) {}

  bool is_at_end() const { return offset_ == file_.size(); }

  // Nothing at the end of the file, and at a record that is cut short or damaged.
  std::optional<std::string_view> next() {
    uint64_t length = 0;
    if (!is_sound(offset_, sizeof length)) return std::nullopt;
    std::memcpy(&length, &head_[offset_], sizeof length);
    const int64_t start = offset_ + static_cast<int64_t>(sizeof length) + kCrcBytes;
    if (length > kMaxHeadBytes || !is_sound(start, static_cast<int64_t>(length)))
      return std::nullopt;
    offset_ = start + static_cast<int64_t>(length) + kCrcBytes;
    return std::string_view(head_).substr(start, length);
  }

 private:
  bool is_sound(int64_t start, int64_t bytes) {
    const int64_t end = start + bytes + kCrcBytes;
    if (end > size_) return false;
    if (const int64_t held = std::ssize(head_); end > held) {
      head_.resize(std::min(size_, std::max({end, 2 * held, kFirstReadBytes})));
      file_.read(held, &head_[held], std::ssize(head_) - held);
    }
    uint32_t stored = 0;
    std::memcpy(&stored, &head_[start + bytes], sizeof stored);
    return stored == std::rotr(crc32c(&head_[start], bytes), 15) + 0xa282ead8U;
  }

  File file_;
  int64_t size_;
  std::string head_;
  int64_t offset_ = 0;
};

// What is needed of TensorFlow's Event message.
struct Event {
  double wall_time = 0;
  int64_t step = 0;
  bool has_summary = false;
  std::vector<std::pair<std::string_view, std::string_view>> texts;
};

constexpr uint32_t nested(uint32_t field) {
  return protozero::tag_and_type(field, pbf_wire_type::length_delimited);
}

// The contents of each occurrence of a field that holds bytes or a message.
std::vector<std::string_view> fields_of(std::string_view message, uint32_t field) {
  std::vector<std::string_view> found;
  for (pbf_reader reader(message.data(), message.size()); reader.next();) {
    if (reader.tag_and_type() != nested(field)) {
      reader.skip();
      continue;
    }
    const protozero::data_view view = reader.get_view();
    found.emplace_back(view.data(), view.size());
  }
  return found;
}

void read_texts(std::string_view summary, Event& event) {
  constexpr uint32_t kValue = 1;
  constexpr uint32_t kTag = 1;
  constexpr uint32_t kTensor = 8;
  constexpr uint32_t kStringVal = 8;
  for (const std::string_view value : fields_of(summary, kValue)) {
    const auto tags = fields_of(value, kTag);
    const auto tensors = fields_of(value, kTensor);
    if (tags.size() != 1 || tensors.size() != 1 || !tags[0].ends_with(kTextSuffix)) continue;
    if (const auto strings = fields_of(tensors[0], kStringVal); strings.size() == 1)
      event.texts.emplace_back(tags[0].substr(0, tags[0].size() - kTextSuffix.size()), strings[0]);
  }
}

Event parse_event(std::string_view record) {
  constexpr uint32_t kSummary = 5;
  Event event;
  for (pbf_reader reader(record.data(), record.size()); reader.next();) {
    if (reader.tag_and_type() == protozero::tag_and_type(1U, pbf_wire_type::fixed64)) {
      event.wall_time = reader.get_double();
    } else if (reader.tag_and_type() == protozero::tag_and_type(2U, pbf_wire_type::varint)) {
      event.step = reader.get_int64();
    } else {
      reader.skip();
    }
  }
  for (const std::string_view summary : fields_of(record, kSummary)) {
    event.has_summary = true;
    read_texts(summary, event);
  }
  return event;
}

}  // namespace

EventHead read_event_head(const Path& file,
                          const std::function<bool(const std::string& key)>& is_wanted) {
  EventHead head;
  RecordReader records(file);
  int others = 0;
  try {
    while (others < kMaxOtherEvents) {
      const std::optional<std::string_view> record = records.next();
      if (!record) break;
      const Event event = parse_event(*record);
      if (head.start_time == 0) head.start_time = event.wall_time;
      others = event.texts.empty() ? others + 1 : 0;
      if (!event.texts.empty()) head.first_step.reset();
      if (others == 1 && event.has_summary) head.first_step = event.step;
      for (const auto& [key, text] : event.texts) {
        if (is_wanted(std::string(key))) head.texts[std::string(key)] = text;
      }
    }
    head.is_damaged = !head.first_step && others < kMaxOtherEvents && !records.is_at_end();
  } catch (const protozero::exception&) {
    head.is_damaged = !head.first_step;
  }
  return head;
}

}  // namespace tensorferry

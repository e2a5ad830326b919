// Upstream's golden files: one JSON record to a line, with `tokens` and `logits`.

#include <cmath>
#include <fstream>
#include <set>

#include "base/json.h"
#include "config/settings/schema.h"
#include "storage/local/local_copy.h"
#include "validate/forward/forward_parts.h"

namespace tensorferry {
namespace {

// The file does not say what precision made it, so these are upstream's limit and its like.
constexpr double kDefaultMaxKl = 0.1;
constexpr double kLogitsLimit = 0.1;

// A record can be hundreds of megabytes of text, so its logits go to scratch as they are parsed.
class GoldenRecord : public Json::json_sax_t {
 public:
  explicit GoldenRecord(std::string origin) : origin_(std::move(origin)) {}

  Tokens tokens;
  int64_t rows = 0;
  int64_t width = 0;

  Value logits(int64_t first, int64_t count) const {
    Value range = make_value(rows, {count});
    for (int64_t row = 0; row < rows; ++row) {
      file_.read((row * width + first) * kFloat, range.data() + row * count, count * kFloat);
    }
    return range;
  }

  bool number_float(double value, const std::string& /*text*/) override {
    if (key_ == "tokens") {
      if (!(value >= 0 && value < 0x1p31) || value != std::floor(value))
        fail("{} has {} among its tokens, which is no token id.", origin_, value);
      tokens.push_back(static_cast<int64_t>(value));
    }
    if (key_ == "logits") row_.push_back(static_cast<float>(value));
    return true;
  }
  bool number_integer(int64_t value) override {
    return number_float(static_cast<double>(value), "");
  }
  bool number_unsigned(uint64_t value) override {
    return number_float(static_cast<double>(value), "");
  }
  bool key(std::string& name) override {
    key_ = depth_ == 1 && is_one_of(name, {"tokens", "logits"}) ? name : "";
    if (!key_.empty() && !seen_.insert(key_).second)
      fail("{} has {} twice. Write one record to a line, with no list around them.", origin_, key_);
    return true;
  }
  bool end_array() override {
    if (row_.empty()) return true;
    if (rows > 0 && std::ssize(row_) != width)
      fail("{} has rows of logits of different lengths.", origin_);
    width = std::ssize(row_);
    file_.write(rows++ * width * kFloat, row_.data(), width * kFloat);
    row_.clear();
    return true;
  }
  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::detail::exception& /*error*/) override {
    fail("{} is not valid JSON at byte {}. Golden logits must be a .jsonl file in UTF-8.", origin_,
         position);
  }
  bool null() override { return no_number("null"); }
  bool boolean(bool value) override { return no_number(value ? "true" : "false"); }
  bool string(std::string& value) override {
    const std::optional<double> number = python_number(value);
    return number ? number_float(*number, value) : no_number("text");
  }
  bool binary(Json::binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override {
    ++depth_;
    return true;
  }
  bool end_object() override {
    --depth_;
    return true;
  }
  bool start_array(size_t /*size*/) override { return true; }

 private:
  bool no_number(std::string_view found) const {
    if (!key_.empty()) fail("{} has {} among its {}, which must be numbers.", origin_, found, key_);
    return true;
  }

  static constexpr int64_t kFloat = sizeof(float);
  std::string origin_;
  File file_ = File::scratch(scratch_folder());
  int depth_ = 0;
  std::string key_;  // Empty within a member that is not read.
  std::set<std::string> seen_;
  std::vector<float> row_;
};

void compare_record(const Subject& subject, const GoldenRecord& record, const std::string& name,
                    double max_kl, const Resources& resources, CheckResult& result) {
  ParamStore store = store_for(subject.architecture(), record.rows, 2, resources);
  Evaluation evaluation(subject.known, store, false);
  evaluation.feed(record.tokens);
  const Value hidden = evaluation.model().hidden_states();
  const int64_t rows = evaluation.model().vocabulary();
  LogitMetrics metrics(record.rows, store.pool());
  evaluation.for_each_logits(hidden, std::min(rows, record.width),
                             [&](int64_t first, const Value& logits) {
                               metrics.add(first, logits, record.logits(first, logits.width()));
                             });
  result.tables["golden"].push_back(metrics.facts());
  gate_on_max_kl(metrics, max_kl, name, result);
  // KL is blind to a constant added to a token's logits.
  if (const double error = metrics.distance().relative_error;
      !(error <= kLogitsLimit) && metrics.max_kl() < max_kl) {
    result.error(
        "logits-differ",
        fmt::format("the logits differ from {} by a relative error of {:.3g}", name, error),
        "Check that the golden logits were made from these weights.");
  }
  if (rows != record.width) {
    result
        .error("vocab-padding",
               fmt::format("the model gives {} logits, and {} has {}", rows, name, record.width),
               "Only the ids that both have were compared.")
        .severity = rows > record.width && subject.tree().side == Side::kMaxText
                        ? Severity::kWarning
                        : Severity::kError;
  }
}

}  // namespace

void compare_with_golden(const Subject& subject, const Path& file, std::optional<double> max_kl,
                         const Resources& resources, CheckResult& result) {
  const LocalCopy copy(file);
  std::ifstream input(copy.path());
  size_t records = 0;
  while (input >> std::ws && !input.eof()) {
    const std::string name = fmt::format("record {} of {}", ++records, file.string());
    GoldenRecord record(name);
    Json::sax_parse(input, &record, Json::input_format_t::json, /*strict=*/false);
    if (record.rows == 0 || record.rows != std::ssize(record.tokens)) {
      fail("{} has {} and {} rows of logits. It needs one row for each token.", name,
           count_of(record.tokens.size(), "token"), record.rows);
    }
    compare_record(subject, record, name, max_kl.value_or(kDefaultMaxKl), resources, result);
  }
  if (records == 0)
    fail("{} has no records, so it can prove nothing. Generate the golden logits again.",
         file.string());
  double worst = 0;
  for (const Facts& facts : result.tables["golden"])
    worst = std::max(worst, std::get<double>(facts.at("max_kl")));
  result.facts.emplace("max_kl", worst);
  result.summary += fmt::format("{}{}: KL at most {:.2g}", result.summary.empty() ? "" : "; ",
                                count_of(records, "golden record"), worst);
}

}  // namespace tensorferry

#include "validate/measurements.h"

#include "base/crypto.h"
#include "base/encoding.h"
#include "base/json.h"

template <>
struct nlohmann::adl_serializer<tensorferry::Fact> {
  static void to_json(json& stored, const tensorferry::Fact& fact) {
    stored = json::array({fact.index(), std::visit([](const auto& v) { return json(v); }, fact)});
  }

  template <size_t kKind = 0>
  static void from_json(const json& stored, tensorferry::Fact& fact) {
    if constexpr (kKind < std::variant_size_v<tensorferry::Fact>) {
      if (stored.at(0) != kKind) return from_json<kKind + 1>(stored, fact);
      stored.at(1).get_to(fact.emplace<kKind>());
    }
  }
};

namespace tensorferry {

// NOLINTBEGIN(misc-use-internal-linkage): they are found by their arguments' namespace.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, severity, code, message, fix, tensor, layer, role,
                                   facts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cell, role, layer, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CheckResult, name, summary, skipped, findings, facts, cells,
                                   tables, seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Statistics, count, zeros, nans, infinities, sum, squares,
                                   largest, checksum)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Unit, stats, in_zero_chunks, first_zero_chunk_row,
                                   last_filled_chunk_row)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tally, differing, equal_once_rounded, zero_in_subject,
                                   zero_in_reference, non_finite, squared_error, largest_error)
// NOLINTEND(misc-use-internal-linkage)

namespace {

std::string encode(const Json& value) {
  std::string bytes;
  Json::to_cbor(value, bytes);
  return bytes;
}

// Units are known by their number, and tensors by the number of a unit of theirs.
Json json_of(const Survey& found) {
  std::map<size_t, Unit> units;
  std::map<size_t, std::string> damaged;
  std::map<size_t, std::string> failed_digests;
  std::vector<size_t> absent;
  for (size_t i = 0; i < found.units.size(); ++i) {
    const Tensor* tensor = found.units[i].tensor;
    if (found.units[i].stats.count > 0) units[i] = found.units[i];
    if (i > 0 && found.units[i - 1].tensor == tensor) continue;
    if (found.damaged.contains(tensor)) damaged[i] = found.damaged.at(tensor);
    if (found.absent.contains(tensor)) absent.push_back(i);
    if (found.failed_digests.contains(tensor)) failed_digests[i] = found.failed_digests.at(tensor);
  }
  return {{"units", units},       {"damaged", damaged},
          {"absent", absent},     {"failed_digests", failed_digests},
          {"bytes", found.bytes}, {"unprotected", found.unprotected}};
}

void add_part(const Json& part, Survey& whole) {
  for (const auto& [number, unit] : part.at("units").get<std::map<size_t, Unit>>())
    whole.units.at(number).merge(unit);
  using Problems = std::map<size_t, std::string>;
  for (const auto& [number, problem] : part.at("damaged").get<Problems>())
    whole.damaged.emplace(whole.units.at(number).tensor, problem);
  for (const auto& [number, problem] : part.at("failed_digests").get<Problems>())
    whole.failed_digests.emplace(whole.units.at(number).tensor, problem);
  for (const size_t number : part.value("absent", std::vector<size_t>()))
    whole.absent.insert(whole.units.at(number).tensor);
  whole.bytes = part.at("bytes");
  whole.unprotected = part.at("unprotected");
}

}  // namespace

std::string Measurements::text() const {
  std::string lines;
  for (const auto& [check, record] : records_) {
    for (const auto& [part, data] : record.data) {
      const Json line = {{"subject", subject_},   {"check", check},       {"part", part},
                         {"parts", record.parts}, {"data", base64(data)}, {"sha256", sha256(data)}};
      lines += line.dump() + "\n";
    }
  }
  return lines;
}

void Measurements::read(const Path& file) {
  const std::string origin = file.string();
  for (const std::string& text : split(to_utf8(read_file(file), file.native()), '\n')) {
    if (trimmed(text).empty()) continue;
    const Json line = parse_json_object(text, origin);
    reading_json(origin, [&] {
      if (line.at("subject") != subject_) {
        fail(
            "{} has a part for other checkpoints or other options, or they have changed since. "
            "Run the parts again.",
            origin);
      }
      const std::string data = from_base64(line.at("data"));
      const Portion portion{line.at("part"), line.at("parts")};
      Record& record = records_.try_emplace(line.at("check"), Record{portion.parts}).first->second;
      if (line.at("sha256") != sha256(data) || portion.part < 0 || portion.part >= portion.parts)
        fail("{} is damaged. Run the parts again.", origin);
      if (record.parts != portion.parts)
        fail("{} mixes parts of {} and of {}. Give one set.", origin, record.parts, portion.parts);
      record.data[portion.part] = data;
    });
  }
  for (const auto& [check, record] : records_) {
    Strings missing;
    for (int64_t part = 0; part < record.parts; ++part) {
      if (!record.data.contains(part)) missing.push_back(fmt::format("{}/{}", part, record.parts));
    }
    if (missing.empty()) continue;
    fail("{} lacks {} of the {} check ({}). Run what is missing with --part, and add its output.",
         origin, count_of(missing.size(), "part"), check, list_some(missing, 16));
  }
}

void Measurements::keep(const CheckResult& result) {
  records_.try_emplace(result.name, Record{1, {{0, encode(result)}}});
}

std::optional<CheckResult> Measurements::result_of(const std::string& check) const {
  const auto found = records_.find(check);
  if (found == records_.end() || found->second.parts > 1) return std::nullopt;
  return Json::from_cbor(found->second.data.at(0)).get<CheckResult>();
}

CheckResult Measurements::values(const Subject& subject, const Resources& resources) {
  if (portion_.parts > 1) {
    const Json found = json_of(survey(subject, resources, portion_));
    records_["values"] = {portion_.parts, {{portion_.part, encode(found)}}};
    return {};
  }
  if (!records_.contains("values")) return check_values(subject, survey(subject, resources));
  Survey whole = blank_survey(subject);
  for (const auto& [part, data] : records_["values"].data) add_part(Json::from_cbor(data), whole);
  return check_values(subject, whole);
}

CheckResult Measurements::compare(const Subject& subject, const Subject& reference,
                                  const Resources& resources) {
  if (portion_.parts > 1) {
    const std::optional<Tallies> found = tally_portion(subject, reference, resources, portion_);
    records_["compare"] = {portion_.parts,
                           {{portion_.part, encode(found ? Json(*found) : Json())}}};
    return {};
  }
  if (!records_.contains("compare")) return check_compare(subject, reference, resources);
  Tallies whole;
  for (const auto& [part, data] : records_["compare"].data) {
    const Json found = Json::from_cbor(data);
    // That part met damage, and so will this run.
    if (found.is_null()) return check_compare(subject, reference, resources);
    whole.merge(found.get<Tallies>());
  }
  return check_compare(subject, reference, resources, &whole);
}

}  // namespace tensorferry

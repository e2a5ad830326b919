#include "storage/gcs/join_record.h"

#include "base/json.h"

namespace tensorferry {
namespace {

// Returns the receipts of the pieces in it.
Strings add_joins(const Composite& made, const Path& pieces, Json& joins) {
  const Path url = made.object.url;
  if (made.parts.empty()) return url.parent_path() == pieces ? Strings{url.filename()} : Strings();
  Strings receipts;
  for (const Composite& part : made.parts) {
    for (std::string& each : add_joins(part, pieces, joins)) receipts.push_back(std::move(each));
  }
  joins[made.object.url] = {{"mark", made.object.mark}, {"receipts", receipts}};
  return receipts;
}

}  // namespace

std::string format_joins(const std::vector<const Composite*>& files, const Path& pieces) {
  Json joins = Json::object();
  for (const Composite* file : files) add_joins(*file, pieces, joins);
  return format_json(joins);
}

std::vector<Joined> find_joins(const std::string& record, const Parts& listed) {
  // One that cannot be read costs only the work that it would have saved.
  const Json joins = Json::parse(record, nullptr, /*allow_exceptions=*/false);
  std::vector<Joined> found;
  for (const BucketObject& object : listed) {
    const Json& planned = member(joins, object.url);
    if (member(planned, "mark") == object.mark)
      found.push_back({object, member(planned, "receipts").get<Strings>()});
  }
  return found;
}

}  // namespace tensorferry

#include "storage/gcs/bucket.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "base/crypto.h"
#include "base/environment.h"
#include "base/json.h"
#include "kernels/crc32c.h"
#include "storage/gcs/google_credentials.h"

namespace tensorferry {
namespace {

constexpr const char* kFields =
    "name,size,generation,crc32c,contentEncoding,temporaryHold,eventBasedHold,"
    "retentionExpirationTime,retention,metadata";
constexpr const char* kMarkKey = "tensorferry-content";
constexpr const char* kBinary = "application/octet-stream";

struct Address {
  explicit Address(const std::string& url) {
    const size_t slash = std::min(url.find('/', kBucketScheme.size()), url.size());
    bucket = url.substr(kBucketScheme.size(), slash - kBucketScheme.size());
    name = url.substr(std::min(slash + 1, url.size()));
  }
  std::string url_of(const std::string& other) const {
    return fmt::format("{}{}/{}", kBucketScheme, bucket, other);
  }
  std::string whole(std::string_view api = "") const {
    return fmt::format("{}{}/storage/v1/b/{}", storage_endpoint(), api, url_encode(bucket));
  }
  std::string objects(std::string_view api = "") const { return whole(api) + "/o"; }
  std::string object(std::string_view api = "") const {
    return objects(api) + "/" + url_encode(name);
  }

  std::string bucket;
  std::string name;
};

// Big-endian, in base64.
std::string format_crc(uint32_t crc) {
  std::string bytes;
  for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(crc >> shift);
  return base64(bytes);
}

std::optional<uint32_t> parse_crc(const Json& text) {
  const std::string bytes = text.is_string() ? from_base64(text) : "";
  if (std::ssize(bytes) != kCrcBytes) return std::nullopt;
  uint32_t crc = 0;
  for (const char byte : bytes) crc = crc << 8 | static_cast<uint8_t>(byte);
  return crc;
}

std::optional<uint32_t> crc_in(const HttpResponse& response) {
  constexpr std::string_view kKey = "crc32c=";
  for (const std::string& hash : split(response.header("x-goog-hash"), ',')) {
    if (trimmed(hash).starts_with(kKey)) return parse_crc(trimmed(hash).substr(kKey.size()));
  }
  return std::nullopt;
}

// The API spells large numbers as text, and emulators may not.
std::string digits_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

// Times in UTC sort as their text does.
bool is_future(const Json& time) {
  if (!time.is_string()) return false;
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", gmtime_r(&now, &parts));
  return time.get<std::string>() > text.data();
}

bool is_retained(const Json& resource) {
  return member(resource, "temporaryHold") == true || member(resource, "eventBasedHold") == true ||
         is_future(member(resource, "retentionExpirationTime")) ||
         is_future(member(member(resource, "retention"), "retainUntilTime"));
}

BucketObject object_from(const Json& resource, const Address& address) {
  const std::string size = digits_of(member(resource, "size"));
  const Json& name = member(resource, "name");
  const Json& mark = member(member(resource, "metadata"), kMarkKey);
  if (!name.is_string() || !is_digits(size) || size.size() > 18) {
    throw EnvironmentError(fmt::format("{} does not answer as Cloud Storage does. Check the proxy.",
                                       origin_of(storage_endpoint())));
  }
  return {address.url_of(name),
          std::stoll(size),
          digits_of(member(resource, "generation")),
          parse_crc(member(resource, "crc32c")),
          member(resource, "contentEncoding") == "gzip",
          is_retained(resource),
          mark.is_string() ? mark.get<std::string>() : ""};
}

Json answer_of(const HttpResponse& response, const HttpRequest& request) {
  if (!response.ok())
    throw EnvironmentError(fmt::format("cannot {} ({}).", request.action, response.summary()));
  try {
    return parse_json_object(response.body, "the answer");
  } catch (const InputError& error) {
    throw EnvironmentError(fmt::format("cannot {}: {}", request.action, error.what()));
  }
}

HttpResponse send_signed(HttpRequest request) {
  const Strings own = request.headers;
  // Nobody can be billed for an anonymous request.
  if (const std::string project = first_variable({kQuotaProjectVariable});
      !project.empty() && !authorization_headers().empty()) {
    request.url += fmt::format("{}userProject={}", contains(request.url, "?") ? '&' : '?',
                               url_encode(project));
  }
  for (int attempt = 0;; ++attempt) {
    const Strings authorization = authorization_headers();
    request.headers = own;
    request.headers.insert(request.headers.end(), authorization.begin(), authorization.end());
    HttpResponse response = send(request);
    if (response.status != 401 || attempt == 2 || !discard_token(authorization)) return response;
  }
}

// The API's own code for an error.
std::string reason_of(const HttpResponse& response) {
  const Json answer = Json::parse(response.body, nullptr, /*allow_exceptions=*/false);
  for (const Json& error : member(member(answer, "error"), "errors")) {
    if (member(error, "reason").is_string()) return error["reason"];
  }
  return "";
}

HttpResponse call(const HttpRequest& request, std::string_view permission) {
  HttpResponse response = send_signed(request);
  if (response.status != 400 && response.status != 401 && response.status != 403) return response;
  const std::string reason = lowercase(reason_of(response));
  if (is_one_of(reason, {"retentionpolicynotmet", "objectunderactivehold"})) {
    throw RefusalError(fmt::format(
        "cannot {}: a retention policy or a hold protects it ({}). Write where there is neither.",
        request.action, response.summary()));
  }
  if (response.status == 400) {
    if (!is_one_of(reason, {"required", "userprojectmissing"})) return response;
    throw RefusalError(fmt::format(
        "cannot {} ({}). If the requester pays for this bucket, set {} to your project.",
        request.action, response.summary(), kQuotaProjectVariable));
  }
  throw RefusalError(fmt::format(
      "cannot {}: {} lacks {} ({}). Grant it, or use other credentials, as with `gcloud auth "
      "application-default login`.",
      request.action, google_identity(), permission, response.summary()));
}

void require_bucket(const HttpResponse& response, const Address& address) {
  if (response.status == 404)
    fail("the bucket {}{} does not exist. Check its name.", kBucketScheme, address.bucket);
}

// What the service says of bytes that changed on the way.
bool is_crc_refusal(const HttpResponse& response) {
  return response.status == 400 && contains(lowercase(response.body), "crc32c");
}

std::optional<BucketObject> upload(const std::string& url,
                                   const std::vector<std::string_view>& parts, uint32_t crc,
                                   const std::string& generation) {
  const Address address(url);
  const HttpRequest request{
      .action = "write " + url,
      .url = fmt::format("{}?uploadType=media&name={}{}", address.objects("/upload"),
                         url_encode(address.name),
                         generation.empty() ? "" : "&ifGenerationMatch=" + url_encode(generation)),
      .method = "POST",
      .headers = {std::string("Content-Type: ") + kBinary,
                  "X-Goog-Hash: crc32c=" + format_crc(crc)},
      .body = parts};
  for (int attempt = 0; attempt < most_attempts(); ++attempt) {
    const HttpResponse response = call(request, "storage.objects.create");
    if (response.status == 412 && !generation.empty()) return std::nullopt;
    if (is_crc_refusal(response)) continue;
    require_bucket(response, address);
    BucketObject object = object_from(answer_of(response, request), address);
    if (object.crc == crc) return object;
    delete_object(url, object.generation);
  }
  throw EnvironmentError(
      fmt::format("cannot write {}: it never arrived with the right CRC-32C. Check the network and "
                  "this machine's memory.",
                  url));
}

}  // namespace

// Those who may only use objects are told the layout, but not the rest.
BucketKind kind_of_bucket(const std::string& url) {
  const Address address(url);
  for (const char* what :
       {"?fields=locationType,retentionPolicy,defaultEventBasedHold", "/storageLayout"}) {
    const HttpRequest request{"look up " + url, address.whole() + what};
    const HttpResponse response = send_signed(request);
    if (response.status == 403) continue;
    if (!response.ok()) break;
    const Json answer = answer_of(response, request);
    return {member(answer, "locationType") == "zone",
            member(answer, "retentionPolicy").is_object() ||
                member(answer, "defaultEventBasedHold") == true};
  }
  return {};
}

BucketListing list_objects(const std::string& folder, bool is_recursive) {
  const Address address(folder);
  const std::string query =
      fmt::format("{}?prefix={}{}&maxResults=5000&fields={}", address.objects(),
                  url_encode(address.name.empty() ? "" : address.name + "/"),
                  is_recursive ? "" : "&delimiter=%2F",
                  url_encode(fmt::format("nextPageToken,prefixes,items({})", kFields)));
  BucketListing listing;
  std::string page;
  do {
    const HttpRequest request{"list " + folder,
                              page.empty() ? query : query + "&pageToken=" + url_encode(page)};
    const HttpResponse response = call(request, "storage.objects.list");
    require_bucket(response, address);
    const Json answer = answer_of(response, request);
    for (const Json& item : member(answer, "items"))
      listing.objects.push_back(object_from(item, address));
    reading_json("the listing of " + folder, [&] {
      for (const Json& prefix : member(answer, "prefixes"))
        listing.folders.push_back(address.url_of(prefix));
      page = member(answer, "nextPageToken").is_null() ? "" : answer["nextPageToken"];
    });
  } while (!page.empty());
  return listing;
}

std::optional<BucketObject> find_object(const std::string& url) {
  const Address address(url);
  if (address.name.empty()) return std::nullopt;
  const HttpRequest request{"read " + url, address.object() + "?fields=" + url_encode(kFields)};
  const HttpResponse response = call(request, "storage.objects.get");
  if (response.status == 404) return std::nullopt;
  return object_from(answer_of(response, request), address);
}

bool read_object(const BucketObject& object, const ByteRange& range) {
  if (object.is_transcoded) {
    fail("{} is stored with Content-Encoding: gzip, which has no ranges. Upload it without -z.",
         object.url);
  }
  if (range.length == 0) return true;
  const HttpRequest request{.action = "read " + object.url,
                            .url = Address(object.url).object("/download") +
                                   "?alt=media&generation=" + url_encode(object.generation),
                            .range = range};
  for (int attempt = 0; attempt < most_attempts(); ++attempt) {
    const HttpResponse response = call(request, "storage.objects.get");
    if (response.status == 404 || response.status == 412 || response.status == 416) return false;
    if (response.status != 200 && response.status != 206)
      throw EnvironmentError(fmt::format("cannot {} ({}).", request.action, response.summary()));
    if (!is_one_of(response.header("x-goog-generation"), {"", object.generation})) return false;
    const std::optional<uint32_t> crc = object.crc ? object.crc : crc_in(response);
    if (range.length != object.size || !crc || crc32c(range.target, range.length) == crc)
      return true;
  }
  throw EnvironmentError(fmt::format(
      "cannot read {}: it never arrived with the right CRC-32C. Check the network.", object.url));
}

std::string read_text(const BucketObject& object, int64_t most_bytes) {
  std::string text(std::min(object.size, most_bytes), '\0');
  return read_object(object, {0, std::ssize(text), text.data()}) ? text : "";
}

BucketObject upload_object(const std::string& url, const std::vector<std::string_view>& parts,
                           uint32_t crc) {
  return upload(url, parts, crc, "").value();
}

BucketObject upload_text(const std::string& url, std::string_view text) {
  return replace_text(url, text, "").value();
}

std::optional<BucketObject> replace_text(const std::string& url, std::string_view text,
                                         const std::string& generation) {
  return upload(url, {text}, crc32c(text.data(), std::ssize(text)), generation);
}

BucketObject compose_object(const BucketObject& whole, const std::vector<BucketObject>& parts) {
  const std::string& url = whole.url;
  const Address address(url);
  const uint32_t crc = whole.crc.value();
  Json sources = Json::array();
  for (const BucketObject& part : parts) sources.push_back({{"name", Address(part.url).name}});
  const Json described = {{"contentType", kBinary},
                          {"crc32c", format_crc(crc)},
                          {"metadata", {{kMarkKey, whole.mark}}}};
  const std::string body = format_json(
      {{"sourceObjects", sources}, {"deleteSourceObjects", true}, {"destination", described}});
  const HttpRequest request{.action = "write " + url,
                            .url = address.object() + "/compose",
                            .method = "POST",
                            .headers = {"Content-Type: application/json"},
                            .body = {body}};
  const HttpResponse response = call(request, "storage.objects.create, .get and .delete");
  if (response.status == 404) {
    // An attempt whose answer was lost has used the parts up.
    std::optional<BucketObject> made = find_object(url);
    if (made && made->mark == whole.mark && made->crc == crc) return *std::move(made);
    throw EnvironmentError(
        fmt::format("cannot write {}: some of its pieces are gone. Run it again.", url));
  }
  if (!is_crc_refusal(response)) {
    BucketObject object = object_from(answer_of(response, request), address);
    if (object.crc == crc) return object;
    delete_object(url, object.generation);
  }
  // A listing without CRCs would offer a damaged piece again.
  for (const BucketObject& part : parts) {
    const std::optional<BucketObject> stored = find_object(part.url);
    if (stored && stored->crc != part.crc) delete_object(part.url, stored->generation);
  }
  throw EnvironmentError(
      fmt::format("cannot write {}: its pieces do not give the right CRC-32C. Run it again.", url));
}

void delete_object(const std::string& url, const std::string& generation) {
  const HttpRequest request{
      "delete " + url,
      Address(url).object() +
          (generation.empty() ? "" : "?ifGenerationMatch=" + url_encode(generation)),
      "DELETE"};
  const HttpResponse response = call(request, "storage.objects.delete");
  if (!response.ok() && response.status != 404 && response.status != 412)
    throw EnvironmentError(fmt::format("cannot {} ({}).", request.action, response.summary()));
}

}  // namespace tensorferry

#include "storage/cloud/bucket.h"

#include <algorithm>

#include "base/crypto.h"
#include "base/json.h"
#include "kernels/crc32c.h"
#include "storage/cloud/google_credentials.h"

namespace tensorferry {
namespace {

constexpr const char* kFields = "name,size,generation,crc32c,contentEncoding";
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
  std::string objects(std::string_view api = "") const {
    return fmt::format("{}{}/storage/v1/b/{}/o", storage_endpoint(), api, url_encode(bucket));
  }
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

// The API spells large numbers as text, and emulators may not.
std::string digits_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

BucketObject object_from(const Json& resource, const Address& address) {
  const std::string size = digits_of(member(resource, "size"));
  const Json& name = member(resource, "name");
  if (!name.is_string() || !is_digits(size) || size.size() > 18) {
    throw EnvironmentError(fmt::format("{} does not answer as Cloud Storage does. Check the proxy.",
                                       origin_of(storage_endpoint())));
  }
  return {address.url_of(name), std::stoll(size), digits_of(member(resource, "generation")),
          parse_crc(member(resource, "crc32c")), member(resource, "contentEncoding") == "gzip"};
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

HttpResponse call(HttpRequest request, std::string_view permission) {
  const Strings own = request.headers;
  for (int attempt = 0;; ++attempt) {
    const Strings authorization = authorization_headers();
    request.headers = own;
    request.headers.insert(request.headers.end(), authorization.begin(), authorization.end());
    HttpResponse response = send(request);
    if (response.status == 401 && attempt < 2 && discard_token(authorization)) continue;
    if (response.status != 401 && response.status != 403) return response;
    throw EnvironmentError(fmt::format(
        "cannot {}: {} lacks {} ({}). Grant it, or use other credentials, as with `gcloud auth "
        "application-default login`.",
        request.action, google_identity(), permission, response.summary()));
  }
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
    const bool is_checkable = range.length == object.size && object.crc;
    if (!is_checkable || crc32c(range.target, range.length) == object.crc) return true;
  }
  throw EnvironmentError(fmt::format(
      "cannot read {}: it never arrived with the right CRC-32C. Check the network.", object.url));
}

std::string read_text(const BucketObject& object) {
  constexpr int64_t kLongestText = 4096;
  std::string text(std::min(object.size, kLongestText), '\0');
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

BucketObject compose_object(const std::string& url, const std::vector<BucketObject>& parts) {
  const Address address(url);
  uint32_t crc = 0;
  Json sources = Json::array();
  for (const BucketObject& part : parts) {
    crc = crc32c_shift(crc, part.size) ^ part.crc.value();
    sources.push_back({{"name", Address(part.url).name}});
  }
  const std::string body =
      format_json({{"sourceObjects", sources},
                   {"destination", {{"contentType", kBinary}, {"crc32c", format_crc(crc)}}}});
  const HttpRequest request{.action = "write " + url,
                            .url = address.object() + "/compose",
                            .method = "POST",
                            .headers = {"Content-Type: application/json"},
                            .body = {body}};
  BucketObject object =
      object_from(answer_of(call(request, "storage.objects.create and .get"), request), address);
  if (object.crc == crc) return object;
  delete_object(url, object.generation);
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

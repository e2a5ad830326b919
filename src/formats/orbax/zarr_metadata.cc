#include "formats/orbax/zarr_metadata.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/json.h"
#include "kernels/cast.h"

namespace tensorferry {
namespace {

bool is_complex(DType dtype) { return dtype == DType::kComplex64 || dtype == DType::kComplex128; }

class Parser {
 public:
  explicit Parser(const std::string& origin) : origin_(origin) {}

  ZarrMetadata parse_v2(const Json& json) {
    std::string type = json.at("dtype").get<std::string>();
    const bool big_endian = type.starts_with('>');
    if (type.find_first_of("<>|") == 0) type.erase(0, 1);
    read_type(type);
    read_shapes(json.at("shape"), json.at("chunks"));
    set_byte_order(big_endian);
    read_fill(member(json, "fill_value"));
    if (is_chosen(json, "order", "F", "C")) std::reverse(array_.order.begin(), array_.order.end());
    if (!member(json, "filters").empty()) refuse("filters", json["filters"].dump());
    if (!member(json, "compressor").is_null())
      read_compressor(json["compressor"].at("id"), json["compressor"]);
    array_.keys_start_with_c = false;
    read_separator(json, "dimension_separator");
    return array_;
  }

  ZarrMetadata parse_v3(const Json& json) {
    const Json& grid = json.at("chunk_grid");
    if (grid.at("name") != "regular") refuse("chunk grid", grid["name"].dump());
    if (!member(json, "storage_transformers").empty()) refuse("feature", "storage_transformers");
    read_type(json.at("data_type"));
    read_shapes(json.at("shape"), grid.at("configuration").at("chunk_shape"));
    read_fill(member(json, "fill_value"));
    const Json& keys = json.at("chunk_key_encoding");
    array_.keys_start_with_c = !is_chosen(keys, "name", "v2", "default");
    read_separator(member(keys, "configuration"), "separator");
    read_codecs(json.at("codecs"));
    return array_;
  }

 private:
  [[noreturn]] void refuse(std::string_view what, std::string_view value) const {
    fail("{} uses the unsupported {} {}. Save it again with Orbax's default settings.", origin_,
         what, value);
  }

  // A damaged word must not pass for the default.
  bool is_chosen(const Json& object, const std::string& key, const char* choice,
                 const char* usual) const {
    const Json& value = member(object, key);
    if (!value.is_null() && value != choice && value != usual) refuse(key, value.dump());
    return value == choice;
  }
  bool is_big_endian(const Json& codec) const {
    return is_chosen(member(codec, "configuration"), "endian", "big", "little");
  }

  void read_separator(const Json& object, const std::string& key) {
    const char* usual = array_.keys_start_with_c ? "/" : ".";
    const char* other = array_.keys_start_with_c ? "." : "/";
    array_.key_separator = is_chosen(object, key, other, usual) ? other : usual;
  }

  void require_sound(const Shape& chunk) const {
    const int64_t size = size_of(array_.dtype);
    if (chunk.size() != array_.shape.size() || checked_bytes(chunk, size, origin_) == 0) {
      refuse("chunk shape", format_shape(chunk));
    }
    require_at_most(Grid(array_.shape, chunk).size(), kMaxChunks, "chunks", origin_);
  }

  void read_shapes(const Json& shape, const Json& cell) {
    array_.shape = json_shape(shape, origin_);
    checked_bytes(array_.shape, size_of(array_.dtype), origin_);
    array_.chunk = array_.cell = json_shape(cell, origin_);
    require_sound(array_.cell);
    // A chunk is decoded to its end, however little of it the array covers.
    constexpr int64_t kUnevenEdges = 8;
    const int64_t cells = Grid(array_.shape, array_.cell).size();
    const int64_t allowed =
        kUnevenEdges * element_count(array_.shape) + kMaxPaddingBytes / size_of(array_.dtype);
    if (element_count(array_.cell) > allowed / std::max<int64_t>(cells, 1))
      refuse("chunk shape", format_shape(array_.cell) + ", which reaches far outside the array");
    array_.order.resize(array_.shape.size());
    std::iota(array_.order.begin(), array_.order.end(), 0);
  }

  void read_type(const std::string& name) {
    std::optional<DType> dtype = dtype_from_name(name);
    if (!dtype) dtype = dtype_from_code(name);
    if (name == "int4" || name == "int2") {
      dtype = DType::kInt8;
      array_.encoding.signed_bits = name.back() - '0';
    }
    if (!dtype) refuse("type", name);
    array_.dtype = *dtype;
  }

  void set_byte_order(bool big_endian) {
    if (big_endian) {
      array_.encoding.swap_bytes = size_of(array_.dtype) / (is_complex(array_.dtype) ? 2 : 1);
    }
  }

  void read_fill(const Json& fill) {
    if (fill.is_null()) return;
    if (!is_complex(array_.dtype)) return read_number(fill, array_.dtype, array_.fill.data());
    const DType half = array_.dtype == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
    read_number(fill.at(0), half, array_.fill.data());
    read_number(fill.at(1), half, array_.fill.data() + size_of(half));
  }

  void read_number(const Json& json, DType dtype, std::byte* out) const {
    const std::string text = json.is_string() ? json.get<std::string>() : json.dump();
    char* end = nullptr;
    const auto require_read = [&] {
      if (text.empty() || *end != '\0') refuse("fill value", json.dump());
    };
    if (!is_float(dtype) || text.starts_with("0x")) {
      uint64_t bits = json == true ? 1 : 0;
      if (!json.is_boolean()) {
        bits = std::strtoull(text.c_str(), &end, 0);
        if (std::string_view(end) != ".0") require_read();
      }
      std::memcpy(out, &bits, size_of(dtype));
      return;
    }
    // strtod knows zarr's "NaN" and "Infinity".
    const double value = json.is_number() ? json.get<double>() : std::strtod(text.c_str(), &end);
    if (!json.is_number()) require_read();
    if (dtype == DType::kFloat64) {
      std::memcpy(out, &value, sizeof value);
    } else if (size_of(dtype) > 1) {
      cast(reinterpret_cast<const std::byte*>(&value), DType::kFloat64, out, dtype, 1);
    } else if (value != 0) {
      refuse("fill value", json.dump());
    }
  }

  void read_compressor(const std::string& name, const Json& configuration) {
    Encoding& encoding = array_.encoding;
    if (const Json& level = member(configuration, "level"); level.is_number_integer())
      encoding.level = level;
    if (encoding.compression != Compression::kNone || !is_one_of(name, {"zstd", "gzip", "zlib"})) {
      refuse("codec", name);
    }
    encoding.compression = name == "zstd" ? Compression::kZstd : Compression::kDeflate;
    encoding.has_own_checksum = name != "zstd";
    encoding.inner_crc = std::exchange(encoding.crc, false);
  }

  void read_transpose(const Json& configuration) {
    const Shape axes = json_shape(configuration.at("order"), origin_);
    const std::vector<size_t> before = array_.order;
    if (!std::is_permutation(axes.begin(), axes.end(), before.begin(), before.end(),
                             [](auto a, auto b) { return std::cmp_equal(a, b); })) {
      refuse("axis order", format_shape(axes));
    }
    for (size_t k = 0; k < axes.size(); ++k) array_.order[k] = before[axes[k]];
  }

  void read_sharding(const Json& configuration) {
    ZarrMetadata::Sharding sharding{array_.order,
                                    is_chosen(configuration, "index_location", "start", "end")};
    for (const Json& codec : configuration.at("index_codecs")) {
      if (codec.at("name") == "crc32c" && !sharding.index_has_crc) {
        sharding.index_has_crc = true;
      } else if (codec.at("name") != "bytes" || is_big_endian(codec)) {
        refuse("index codec", codec.dump());
      }
    }
    const Shape inner = json_shape(configuration.at("chunk_shape"), origin_);
    if (inner.size() != array_.order.size()) refuse("chunk shape", format_shape(inner));
    for (size_t k = 0; k < inner.size(); ++k) {
      const size_t axis = array_.order[k];
      if (inner[k] == 0 || array_.cell[axis] % inner[k] != 0)
        refuse("chunk shape", format_shape(inner));
      array_.chunk[axis] = inner[k];
    }
    require_sound(array_.chunk);
    array_.sharding = sharding;
    read_codecs(configuration.at("codecs"));
  }

  void read_codecs(const Json& codecs) {
    for (const Json& codec : codecs) {
      const std::string name = codec.is_string() ? codec : codec.at("name");
      const Json& configuration = member(codec, "configuration");
      if (name == "transpose") {
        read_transpose(configuration);
      } else if (name == "bytes") {
        set_byte_order(is_big_endian(codec));
      } else if (name == "sharding_indexed" && !array_.sharding && &codec == &codecs.back()) {
        read_sharding(configuration);
      } else if (name == "crc32c" && !array_.encoding.crc) {
        array_.encoding.crc = true;
      } else {
        read_compressor(name, configuration);
        array_.encoding.has_own_checksum |= member(configuration, "checksum") == true;
      }
    }
  }

  const std::string& origin_;
  ZarrMetadata array_;
};

}  // namespace

std::string ZarrMetadata::key(const Shape& position) const {
  std::string text = keys_start_with_c ? "c" : "";
  for (const int64_t index : position) {
    if (!text.empty()) text += key_separator;
    text += std::to_string(index);
  }
  return text.empty() ? "0" : text;
}

std::string zarr_metadata_key(bool zarr3) { return zarr3 ? "zarr.json" : ".zarray"; }

ZarrMetadata parse_zarr_metadata(const std::string& text, bool zarr3, const std::string& origin) {
  const Json json = parse_json_object(text, origin);
  return reading_json(origin, [&] {
    return zarr3 ? Parser(origin).parse_v3(json) : Parser(origin).parse_v2(json);
  });
}

std::string format_zarr_metadata(const TensorInfo& tensor, const Shape& cell, const Shape& chunk,
                                 bool compressed) {
  const Json bytes = {{"name", "bytes"}, {"configuration", {{"endian", "little"}}}};
  const Json zstd = {{"name", "zstd"}, {"configuration", {{"level", 1}, {"checksum", true}}}};
  const Json crc = {{"name", "crc32c"}};
  Json codecs = Json::array({bytes, compressed ? zstd : crc});
  if (chunk != cell) {
    const Json sharding = {{"chunk_shape", chunk},
                           {"codecs", codecs},
                           {"index_codecs", Json::array({bytes, crc})},
                           {"index_location", "end"}};
    codecs = Json::array({{{"name", "sharding_indexed"}, {"configuration", sharding}}});
  }
  Json fill = 0;
  if (tensor.dtype == DType::kBool) fill = false;
  if (is_complex(tensor.dtype)) fill = {0, 0};
  const Json json = {
      {"zarr_format", 3},
      {"node_type", "array"},
      {"shape", tensor.shape},
      {"data_type", name_of(tensor.dtype)},
      {"fill_value", fill},
      {"chunk_grid", {{"name", "regular"}, {"configuration", {{"chunk_shape", cell}}}}},
      {"chunk_key_encoding", {{"name", "default"}}},
      {"codecs", codecs}};
  return json.dump();
}

}  // namespace tensorferry

#include "formats/orbax/aggregate.h"

#include <msgpack.h>

#include <array>

#include "base/error.h"

namespace tensorferry {
namespace {

enum Extension : int8_t { kArray = 1, kComplex = 2, kScalar = 3, kTuple = 4 };

class Unpacked {
 public:
  Unpacked(std::string_view bytes, const Path& origin) {
    msgpack_unpacked_init(&unpacked_);
    size_t used = 0;
    if (msgpack_unpack_next(&unpacked_, bytes.data(), bytes.size(), &used) !=
            MSGPACK_UNPACK_SUCCESS ||
        used != bytes.size()) {
      msgpack_unpacked_destroy(&unpacked_);
      fail_damaged("{} is truncated, or is not msgpack", origin.string());
    }
  }
  Unpacked(const Unpacked&) = delete;
  Unpacked& operator=(const Unpacked&) = delete;
  ~Unpacked() { msgpack_unpacked_destroy(&unpacked_); }

  const msgpack_object& root() const { return unpacked_.data; }

 private:
  msgpack_unpacked unpacked_{};
};

class Walker {
 public:
  explicit Walker(const Path& file)
      : file_(Extent::in_memory(file, read_file(file, kMaxAggregateBytes))) {}

  Aggregate read() {
    walk(Unpacked(*file_.blob->bytes, file_.blob->path).root());
    return std::move(aggregate_);
  }

 private:
  std::string name() const { return join(path_, "."); }

  void require(bool condition) const {
    if (!condition) fail_damaged("{} in {} cannot be read", name(), file_.blob->path.string());
  }

  std::string text(const msgpack_object& object) const {
    if (object.type == MSGPACK_OBJECT_POSITIVE_INTEGER ||
        object.type == MSGPACK_OBJECT_NEGATIVE_INTEGER) {
      return std::to_string(object.via.i64);
    }
    require(object.type == MSGPACK_OBJECT_STR);
    return {object.via.str.ptr, object.via.str.size};
  }

  double real(const msgpack_object& object) const {
    require(object.type == MSGPACK_OBJECT_FLOAT32 || object.type == MSGPACK_OBJECT_FLOAT64);
    return object.via.f64;
  }

  const msgpack_object& item(const msgpack_object& list, size_t index) const {
    require(list.type == MSGPACK_OBJECT_ARRAY && index < list.via.array.size);
    return list.via.array.ptr[index];
  }

  void add(DType dtype, const Shape& shape, const Extent& bytes) {
    require(checked_bytes(shape, size_of(dtype), name()) == bytes.length);
    require(aggregate_.values.emplace(name(), plain_tensor({name(), dtype, shape}, bytes)).second);
  }

  void add_number(DType dtype, const void* value) {
    const std::string bytes(static_cast<const char*>(value), size_of(dtype));
    add(dtype, {}, Extent::in_memory(file_.blob->path, bytes));
  }

  void add_array(const msgpack_object& triple) {
    const msgpack_object& extents = item(triple, 0);
    const msgpack_object& data = item(triple, 2);
    const std::optional<DType> dtype = dtype_from_name(text(item(triple, 1)));
    require(dtype && extents.type == MSGPACK_OBJECT_ARRAY && data.type == MSGPACK_OBJECT_BIN);
    Shape shape;
    for (size_t axis = 0; axis < extents.via.array.size; ++axis) {
      require(item(extents, axis).type == MSGPACK_OBJECT_POSITIVE_INTEGER);
      shape.push_back(item(extents, axis).via.i64);
    }
    // The unpacker points into the file's bytes.
    const int64_t offset =
        data.via.bin.size == 0 ? 0 : data.via.bin.ptr - file_.blob->bytes->data();
    add(*dtype, shape, file_.part(offset, data.via.bin.size));
  }

  void add_text(const std::string& value) {
    for (const std::string_view marker : {"PLACEHOLDER://", "AGGREGATED://"}) {
      if (!value.starts_with(marker)) continue;
      aggregate_.stored[name()] = value.substr(marker.size());
      return;
    }
    aggregate_.texts.push_back(name());
  }

  void walk_extension(const msgpack_object_ext& extension) {
    const Unpacked payload({extension.ptr, extension.size}, file_.blob->path);
    if (extension.type == kTuple) {
      require(payload.root().type == MSGPACK_OBJECT_ARRAY);
      walk(payload.root());
    } else if (extension.type == kComplex) {
      const std::array parts{real(item(payload.root(), 0)), real(item(payload.root(), 1))};
      add_number(DType::kComplex128, parts.data());
    } else {
      require(extension.type == kArray || extension.type == kScalar);
      add_array(payload.root());
    }
  }

  void walk_child(std::string key, const msgpack_object& child) {
    if (key == "__msgpack_chunked_array__") {
      fail(
          "{} in {} is an array of over 1 GiB inside the old msgpack file. Restore it with Orbax "
          "and save it again.",
          name(), file_.blob->path.string());
    }
    path_.push_back(std::move(key));
    const std::string& origin = file_.blob->path.native();
    require_at_most(std::ssize(path_), kMaxTreeDepth, "nested levels", origin);
    require_at_most(std::ssize(name()), kMaxNameBytes, "bytes in a name", origin);
    require_at_most(++children_, kMaxTensors, "leaves", origin);
    walk(child);
    path_.pop_back();
  }

  void walk(const msgpack_object& object) {
    const msgpack_object_union& via = object.via;
    switch (object.type) {
      case MSGPACK_OBJECT_MAP:
        for (size_t i = 0; i < via.map.size; ++i)
          walk_child(text(via.map.ptr[i].key), via.map.ptr[i].val);
        return;
      case MSGPACK_OBJECT_ARRAY:
        for (size_t i = 0; i < via.array.size; ++i) walk_child(std::to_string(i), via.array.ptr[i]);
        return;
      case MSGPACK_OBJECT_EXT:
        return walk_extension(via.ext);
      case MSGPACK_OBJECT_STR:
        return add_text(text(object));
      case MSGPACK_OBJECT_BOOLEAN:
        return add_number(DType::kBool, &via.boolean);
      case MSGPACK_OBJECT_POSITIVE_INTEGER:
      case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return add_number(DType::kInt64, &via.i64);
      case MSGPACK_OBJECT_FLOAT32:
      case MSGPACK_OBJECT_FLOAT64:
        return add_number(DType::kFloat64, &via.f64);
      case MSGPACK_OBJECT_BIN:
        return aggregate_.texts.push_back(name());
      case MSGPACK_OBJECT_NIL:
        return;
    }
  }

  Extent file_;
  Strings path_;
  int64_t children_ = 0;
  Aggregate aggregate_;
};

}  // namespace

Aggregate read_aggregate(const Path& file) { return Walker(file).read(); }

}  // namespace tensorferry

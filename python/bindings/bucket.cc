// Whole objects of a bucket, for syncs that go through one. Nothing is remembered between calls.

#include "storage/gcs/bucket.h"

#include "bindings/array.h"
#include "kernels/crc32c.h"

namespace tensorferry::python {
namespace {

nb::list list_below(nb::handle url) {
  const std::string folder = text_from(url);
  BucketListing listing;
  run_with_notes([&](Notes& /*notes*/) { listing = list_objects(folder, false); });
  nb::list urls;
  for (const BucketObject& object : listing.objects) urls.append(to_python(object.url));
  return urls;
}

nb::object read_whole(nb::handle url, int64_t most_bytes) {
  const std::string name = text_from(url);
  std::optional<BucketObject> object;
  run_with_notes([&](Notes& /*notes*/) { object = find_object(name); });
  if (!object) return nb::none();
  const Array array = new_array(DType::kUInt8, {std::min(object->size, most_bytes)});
  bool is_there = true;
  run_with_notes([&](Notes& /*notes*/) {
    if (array.bytes() > 0) is_there = read_object(*object, {0, array.bytes(), array.data});
  });
  return is_there ? array.numpy : nb::none();
}

void write_whole(nb::handle url, nb::handle data) {
  const std::string name = text_from(url);
  const Array array = array_from(data, "the object");
  const std::string_view bytes(reinterpret_cast<const char*>(array.data), array.bytes());
  run_with_notes(
      [&](Notes& /*notes*/) { upload_object(name, {bytes}, crc32c(array.data, array.bytes())); });
}

void remove_object(nb::handle url) {
  const std::string name = text_from(url);
  run_with_notes([&](Notes& /*notes*/) { delete_object(name); });
}

const Submodule kBucket("bucket", [](nb::module_& module) {
  module.def("urls_in", &list_below, nb::arg("url"),
             "The objects in a folder, without its folders.");
  module.def("read", &read_whole, nb::arg("url"), nb::arg("most_bytes"), "None if it is absent.");
  module.def("write", &write_whole, nb::arg("url"), nb::arg("data"));
  module.def("remove", &remove_object, nb::arg("url"));
});

}  // namespace
}  // namespace tensorferry::python

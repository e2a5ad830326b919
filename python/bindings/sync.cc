#include "base/error.h"
#include "bindings/array.h"
#include "kernels/block_checksums.h"

namespace tensorferry::python {
namespace {

std::byte* room_for(const Array& source, nb::handle copy_to) {
  if (copy_to.is_none()) return nullptr;
  const Array target = array_from(copy_to, "copy_to");
  if (!target.numpy.is(copy_to) || target.bytes() != source.bytes() ||
      !nb::cast<bool>(copy_to.attr("flags").attr("writeable"))) {
    fail("copy_to must be a writable NumPy array of {} bytes, in C order.", source.bytes());
  }
  return target.data;
}

nb::bytes checksums_of(nb::handle array, nb::handle copy_to, nb::handle threads) {
  static const int cores = available_cores();
  const int workers = threads.is_none() ? cores : resources_from(nb::none(), threads).threads;
  const Array source = array_from(array, "the array");
  std::byte* copy = room_for(source, copy_to);
  std::vector<uint32_t> checksums;
  {
    const nb::gil_scoped_release released;
    checksums = checksum_blocks(source.data, source.bytes(), copy, workers);
  }
  return nb::bytes(checksums.data(), checksums.size() * sizeof(uint32_t));
}

const Submodule kSync("sync", [](nb::module_& module) {
  module.def("checksum_blocks", &checksums_of, nb::arg("array"), nb::arg("copy_to").none(),
             nb::arg("threads").none(), "The CRC-32C of each block, which it can also copy.");
});

}  // namespace
}  // namespace tensorferry::python

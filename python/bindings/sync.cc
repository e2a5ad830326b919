#include <sys/mman.h>

#include "base/error.h"
#include "bindings/array.h"
#include "kernels/block_checksums.h"
#include "kernels/delta.h"
#include "storage/file.h"

namespace tensorferry::python {
namespace {

Array writable(nb::handle array, const char* name, std::optional<int64_t> bytes = std::nullopt) {
  Array target = array_from(array, name);
  if (!target.numpy.is(array) || target.bytes() != bytes.value_or(target.bytes()) ||
      !nb::cast<bool>(array.attr("flags").attr("writeable"))) {
    fail("{} must be a writable NumPy array of {} bytes, in C order.", name,
         bytes.value_or(target.bytes()));
  }
  return target;
}

int workers_of(nb::handle threads) {
  static const int cores = available_cores();
  return threads.is_none() ? cores : resources_from(nb::none(), threads).threads;
}

std::span<std::byte> span_of(const Array& array) {
  return {array.data, static_cast<size_t>(array.bytes())};
}

// A complex number of 16 bytes counts as two.
int64_t element_size_of(const Array& array) { return std::min<int64_t>(size_of(array.dtype), 8); }

nb::bytes checksums_of(nb::handle array, nb::handle copy_to, nb::handle threads) {
  const int workers = workers_of(threads);
  const Array source = array_from(array, "the array");
  std::byte* copy = copy_to.is_none() ? nullptr : writable(copy_to, "copy_to", source.bytes()).data;
  std::vector<uint32_t> checksums;
  {
    const nb::gil_scoped_release released;
    checksums = checksum_blocks(source.data, source.bytes(), copy, workers);
  }
  return nb::bytes(checksums.data(), checksums.size() * sizeof(uint32_t));
}

nb::object delta_of(nb::handle array, nb::handle base, nb::handle threads) {
  const int workers = workers_of(threads);
  const Array source = array_from(array, "the array");
  const Array old = writable(base, "the base", source.bytes());
  std::optional<std::vector<std::byte>> delta;
  {
    const nb::gil_scoped_release released;
    delta = take_delta(span_of(source), old.data, element_size_of(source), workers);
  }
  if (!delta || delta->empty()) return nb::none();
  const auto owner = std::make_shared<std::vector<std::byte>>(std::move(*delta));
  return wrap_array(owner->data(), DType::kUInt8, {std::ssize(*owner)}, owner);
}

bool patch(nb::handle delta, nb::handle base) {
  const Array changes = array_from(delta, "the delta");
  const Array target = writable(base, "the base");
  const nb::gil_scoped_release released;
  return apply_delta(span_of(changes), span_of(target), element_size_of(target));
}

// conda's Pythons are built for a glibc so old that they lack os.memfd_create.
int memory_file() {
  const int descriptor = memfd_create("tensorferry-sync", MFD_CLOEXEC);
  if (descriptor < 0) fail_system("create", "a file in memory", errno);
  return descriptor;
}

const Submodule kSync("sync", [](nb::module_& module) {
  module.def("checksum_blocks", &checksums_of, nb::arg("array"), nb::arg("copy_to").none(),
             nb::arg("threads").none(), "The CRC-32C of each block, which it can also copy.");
  module.def("memory_file", &memory_file, "The descriptor of a new file that has no name.");
  module.def("take_delta", &delta_of, nb::arg("array"), nb::arg("base"), nb::arg("threads").none(),
             "Makes the base equal to the array, and gives what changed; None if that is no gain.");
  module.def("apply_delta", &patch, nb::arg("delta"), nb::arg("base"),
             "False if the delta does not fit the base.");
});

}  // namespace
}  // namespace tensorferry::python

#include "storage/http/libcurl.h"

#include <dlfcn.h>

#include "base/error.h"

namespace tensorferry {

// The Python extension is linked to libcurl, so that a wheel carries it, and finds that one.
Libcurl::Symbol Libcurl::find(const char* name) {
  void* address = dlsym(RTLD_DEFAULT, name);
  if (address == nullptr) {
    void* library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
    if (library != nullptr) address = dlsym(library, name);
  }
  if (address != nullptr) return {address};
  throw EnvironmentError(
      fmt::format("gs:// and hf:// need libcurl 7.66 or later ({}). Install it.", dlerror()));
}

const Libcurl& curl() {
  static const Libcurl kLoaded;
  return kLoaded;
}

}  // namespace tensorferry

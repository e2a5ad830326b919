#pragma once

#include <functional>

#include "formats/orbax/key_value_store.h"

namespace tensorferry {

// Lists the latest version of the database in `folder`, keeping the keys that are `wanted`.
std::shared_ptr<const KeyValueStore> open_ocdbt_store(
    const Path& folder, const std::function<bool(const std::string& key)>& wanted);

}  // namespace tensorferry

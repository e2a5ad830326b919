#pragma once

#include <optional>

#include "base/resources.h"
#include "plan/chunk_parts.h"
#include "plan/demand.h"

// The one-pass route for experts. They are stacked on the first axes, so a chunk decodes one whole
// matrix after another. A window is a few such matrices. A band is the windows that share chunks:
// its decoders stay open from one window to the next.
namespace tensorferry {

// Windows of about `bytes`, none across two bands, so that each request lies in one. Nothing if the
// requests do not allow it.
std::optional<Grid> cut_into_windows(const Demand& demand, int64_t bytes);

// The window's band, and the run that it takes of each chunk there.
ChunkParts parts_of_window(const Grid& chunks, const Grid& windows, int64_t window);

// Of all jobs in flight. Each decoder holds a file open.
inline int64_t most_open_decoders() { return most_open_files() / 2; }

}  // namespace tensorferry

#pragma once

// This folder knows how tensors are encoded, and nothing of the model that they make. Each format
// is opened as the same thing: named, lazy tensors, each with a table of where its chunks lie.
// Writers take tiles in any order, from any thread.

#include <tensorferry/checkpoint.h>

#include "formats/tensor.h"
#include "storage/file.h"

#pragma once

// This folder holds what every other one needs: errors, notes, dtypes, shapes, text, JSON, threads
// and working memory. It knows nothing of files, formats or models, and it starts no process.

#include <tensorferry/error.h>

#include "base/text.h"

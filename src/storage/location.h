#pragma once

#include <tensorferry/path.h>

#include "storage/file.h"

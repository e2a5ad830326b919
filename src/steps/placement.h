#pragma once

#include <tensorferry/move.h>

#include "base/shape.h"

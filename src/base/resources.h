#pragma once

#include <tensorferry/resources.h>

#include "base/threads.h"
#include "base/units.h"

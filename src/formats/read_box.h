#pragma once

#include <tensorferry/checkpoint.h>

#include "formats/tensor.h"

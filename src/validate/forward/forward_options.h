#pragma once

#include <tensorferry/validate.h>

#include "model_files/tokens.h"
#include "storage/file.h"

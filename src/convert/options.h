#pragma once

#include <tensorferry/convert.h>

#include "base/dtype.h"
#include "base/resources.h"
#include "config/settings/maxtext_version.h"
#include "formats/safetensors/writer.h"
#include "storage/staged_output.h"
#include "weight_tree/known_model.h"

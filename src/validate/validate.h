#pragma once

#include <tensorferry/validate.h>

#include "base/resources.h"
#include "report/finding.h"
#include "weight_tree/known_model.h"

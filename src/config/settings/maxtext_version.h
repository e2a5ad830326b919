#pragma once

#include <tensorferry/model_request.h>

#include "base/text.h"

#pragma once

#include <tensorferry/notes.h>

#include "base/text.h"

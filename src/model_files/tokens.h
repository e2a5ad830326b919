#pragma once

#include <tensorferry/types.h>

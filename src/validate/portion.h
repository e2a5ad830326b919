#pragma once

#include <tensorferry/validate.h>

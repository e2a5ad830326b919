#pragma once

#include <tensorferry/interrupt.h>

#pragma once

// This is release 0.1.0's path for <tensorferry/path.h>. It brought the other headers with it.
#include <tensorferry/tensorferry.h>

#pragma once

#include <tensorferry/report.h>

#include "report/finding.h"
#include "storage/file.h"

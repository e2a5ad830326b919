#pragma once

// The library's public interface. These headers are installed, with those that they include.

#include "base/error.h"          // InputError, DamageError and EnvironmentError
#include "base/interrupt.h"      // request_interrupt
#include "convert/conversion.h"  // Conversion
#include "formats/checkpoint.h"  // open_checkpoint
#include "formats/read_box.h"    // read_box
#include "report/render.h"       // A Report as text, JSON, JUnit or HTML
#include "storage/location.h"    // user_path, for what a user typed
#include "validate/validate.h"   // validate and diff

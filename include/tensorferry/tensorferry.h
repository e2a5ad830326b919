#pragma once

// The library's whole public interface. The headers of this folder are installed as they are.

#include <tensorferry/checkpoint.h>  // open_checkpoint and read_box
#include <tensorferry/convert.h>     // Conversion
#include <tensorferry/error.h>       // InputError, DamageError and EnvironmentError
#include <tensorferry/interrupt.h>   // request_interrupt
#include <tensorferry/path.h>        // user_path, for what a user typed
#include <tensorferry/report.h>      // A Report as text, JSON, JUnit or HTML
#include <tensorferry/validate.h>    // validate and diff

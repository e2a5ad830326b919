#pragma once

#include "commands/arguments.h"
#include "convert/conversion.h"

namespace tensorferry {

struct ConvertArguments : WeightsArguments {
  Given destination;
  Given to;
  Given dtype;
  Given tokenizer;
  Given shard_size;
  Given tree;
  Given maxtext_version;
  Given devices;
  Given average;
  Given quantize;
  Given unquantized_modules;
  Given part;
  bool train_state = false;
  bool commit = false;
  bool compress = false;
  bool force = false;
  bool dry_run = false;
};

// In the order of their enumerations.
Strings target_names();
Strings tree_names();

// FP8 is no cast, and asks that codes and scales be kept.
void set_dtype(const std::string& text, std::string_view option, ConvertOptions& options);

ConvertOptions convert_options(const ConvertArguments& arguments, Notes& notes);
// The same, where the source, the destination, the target and the request are already chosen, as
// MaxText's own command lines do.
ConvertOptions with_output_options(ConvertOptions options, const ConvertArguments& arguments,
                                   Notes& notes);

// Plans the conversion and, unless this is a dry run, carries it out.
Conversion run_conversion(const ConvertOptions& options, bool is_dry_run, Notes& notes);

// The outputs that do not have the dtype that was asked for.
std::vector<const OutputTensor*> kept_outputs(const Conversion& conversion);
std::string format_conversion_json(const Conversion& conversion, const ConvertOptions& options,
                                   bool is_dry_run);

}  // namespace tensorferry

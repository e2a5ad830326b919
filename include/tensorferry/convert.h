#pragma once

#include <tensorferry/model_request.h>
#include <tensorferry/plan.h>
#include <tensorferry/quantization.h>

// Converts between MaxText and Hugging Face, rescans, or flattens a tree to one safetensors file.
namespace tensorferry {

constexpr int64_t kShardBytes = 5'000'000'000;

enum class Target : uint8_t { kHf, kMaxText, kSafetensors, kPeft };

// How a MaxText output nests its weights.
enum class TreeKind : uint8_t {
  kLinen,   // 0/items, params.params.*: what load_parameters_path takes.
  kNnxSft,  // 0/model_params, *.value: what Tunix restores.
  kNnxRl,   // The same under `base`.
  kTunix,   // 0/model_params of Tunix's own models, tunix.models.
};

struct ConvertOptions {
  Path source;
  Path destination;
  std::optional<Target> target;  // By default, the format that the source is not in.
  ModelRequest request;
  std::optional<DType> dtype;
  Resources resources;
  bool force = false;
  WorkShare share;

  // For Hugging Face output.
  int64_t shard_bytes = kShardBytes;
  Path tokenizer;  // Also recorded with MaxText output.
  // Otherwise, the Hub model to try for one. If empty, the preset's, unless one was recorded.
  std::optional<std::string> hub_tokenizer;

  // For MaxText output.
  bool compress = false;
  TreeKind tree = TreeKind::kLinen;
  std::optional<MaxTextVersion> maxtext_version;  // By default, from what evidence there is.

  // MaxText's own converters write into a folder that may exist: then only step 0 is the output,
  // and for Hugging Face the folder may be an empty one.
  bool into_existing_folder = false;

  // Cuts MaxText output for the mesh that the request's *_parallelism settings make of this many.
  std::optional<int64_t> devices;

  // Also carries the optimizer's state, the step and the data iterator's state.
  bool train_state = false;
  bool keeps_tree =
      false;  // A train state stays the kind of tree that it is, whatever `tree` says.
  // The weights are the mean of this many of the run's steps, the last of which is the request's.
  std::optional<int64_t> average;

  Quantization quantization;
};

// What one direction of conversion wants written.
struct Output {
  Plan plan;
  std::string source_text;  // For people.
  std::string target_text;
  std::string maxtext_arguments;  // Empty unless MaxText is to load it.
  Destination destination;
  std::string tunix_code;  // Python that loads it, if it is one of Tunix's own models.
  int64_t step = 0;        // The folder of an Orbax output.
  // Of a Hugging Face model: its config.json, its other files by name, and the step that it is
  // from.
  std::string hf_config;
  std::map<std::string, Path> hf_files;
  std::optional<int64_t> source_step;
};

// Constructing one plans it and checks everything that can be checked without writing.
class Conversion {
 public:
  Conversion(ConvertOptions options, Notes& notes);
  Conversion(Conversion&& other) noexcept;
  ~Conversion();

  const Output& output() const;
  const Plan& plan() const;
  // What is expected, and after `run` what was followed.
  const Schedule& schedule() const;
  std::optional<DType> dtype() const;

  // Of this run's share alone. It must be asked before `begin`.
  Estimate estimate() const;

  // Stages the output, or takes over that of an interrupted run.
  void begin(Notes& notes);
  const Delivery& delivery() const;
  // Begins, if that was not done.
  void run(Notes& notes);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorferry

#pragma once

#include <tensorferry/model_request.h>
#include <tensorferry/notes.h>
#include <tensorferry/report.h>
#include <tensorferry/resources.h>

// Checks a checkpoint, alone or against the model that it came from.
namespace tensorferry {

struct ForwardOptions {
  Tokens tokens;  // By default, 512 drawn from the vocabulary.
  std::optional<double> max_kl;
  Path golden_logits;           // Upstream's .jsonl.
  std::vector<Tokens> prompts;  // To decode from; none unless asked for.
  bool decode = false;          // With no prompts, from the first of the tokens.
  int64_t new_tokens = 16;
  Strings text_prompts;
};

// One of several runs that share the reading of a check.
struct Portion {
  int64_t part = 0;  // Counts from 0.
  int64_t parts = 1;

  template <typename Item, typename Size>
  std::vector<Item> of(const std::vector<Item>& items, Size size_of_item) const {
    std::vector<int64_t> sizes;
    sizes.reserve(items.size());
    for (const Item& item : items) sizes.push_back(size_of_item(item));
    const std::vector<int64_t> owners = owners_of(sizes);
    std::vector<Item> own;
    for (size_t i = 0; i < items.size(); ++i) {
      if (owners[i] == part) own.push_back(items[i]);
    }
    return own;
  }

 private:
  std::vector<int64_t> owners_of(const std::vector<int64_t>& sizes) const;
};

struct ValidateOptions {
  Path path;  // Without one, the blueprint is traced.
  Path reference;
  ModelRequest request;
  Strings checks;  // By default the first three, and all with a reference.
  std::optional<int64_t> devices;
  Resources resources;
  ForwardOptions forward;
  // Settings that hold only for the forward check.
  Overrides forward_overrides;
  Path measured;   // A file of what `measure` gave for the parts.
  Path text;       // A file on which to measure each model's perplexity.
  Path tokenizer;  // For that text. By default, the checkpoint's.
};

const Strings& check_names();

// Fills `report` check by check, so that it is of use even if bad input then throws.
void validate(const ValidateOptions& options, Report& report, Notes& notes);

// One machine's share of the work, as text.
std::string measure(const ValidateOptions& options, Portion portion, Notes& notes);

// The compare check alone, for any two checkpoints. Those that are no models are matched by name.
Report diff(const Path& first, const Path& second, const ModelRequest& request,
            const Resources& resources, Notes& notes);

// How far each weight of `first` has moved from `second`, in the table "changes" of the one check.
Report diff_changes(const Path& first, const Path& second, const ModelRequest& request,
                    const Resources& resources, Notes& notes);

}  // namespace tensorferry

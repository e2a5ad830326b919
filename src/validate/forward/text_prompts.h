#pragma once

#include "model_files/tokens.h"
#include "validate/subject.h"

namespace tensorferry {

// Prompts given as text, with the tokenizer of tokenizer_path, the checkpoint or the reference.
class TextPrompts {
 public:
  // Where there is no tokenizer, `result` gets a warning and there are no tokens.
  TextPrompts(Strings texts, const Subject& subject, const Subject* reference, CheckResult& result);

  const std::vector<Tokens>& tokens() const { return tokens_; }
  // Puts the text beside the ids in the last rows of the result's decodes, which must be theirs.
  void add_text(CheckResult& result) const;

 private:
  Strings texts_;
  Path tokenizer_;
  std::vector<Tokens> tokens_;
};

}  // namespace tensorferry

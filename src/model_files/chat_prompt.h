#pragma once

#include "base/notes.h"
#include "storage/file.h"

namespace tensorferry {

// The text that asks the model to answer one message of the user's, by the chat template of the
// first of `folders` that has one. Jinja's sandbox renders it, in another process.
std::string apply_chat_template(const std::vector<Path>& folders, const std::string& prompt,
                                Notes& notes);

}  // namespace tensorferry

#pragma once

#include "config/settings/schema.h"

namespace tensorferry {

// The classes and type aliases in MaxText's Python source, read as text. It knows only the plain
// forms that declarations take: what it cannot read is left empty, and never guessed.
class PythonSource {
 public:
  void add(std::string_view text);

  // A pydantic class's fields, with those of its bases and sections. Empty if it is not there.
  Schema fields(const std::string& name) const;
  // The list of remat tensors in a class's methods, if it has one of its own.
  Strings remat_list(const std::string& name) const;

 private:
  struct Class {
    Strings bases;
    Strings members;  // The statements of its body.
    Strings remat_list;
  };
  using Members = std::map<std::string, std::string>;

  // An enumeration's values by name, as they are written. Empty for any other class.
  Members enum_members(const std::string& name) const;
  std::string type_of(const std::string& annotation, int depth) const;
  std::string value_of(const std::string& expression) const;
  void add_fields(const std::string& name, const std::string& prefix, int depth, Schema& out) const;

  std::map<std::string, Class> classes_;
  Members aliases_;
};

}  // namespace tensorferry

#pragma once

#include "storage/gcs/bucket_files.h"

// Composing uses pieces up, and their names were their receipts. So what is about to be composed is
// recorded first, and a later run finds its pieces inside the objects that were made.
namespace tensorferry {

struct Joined {
  BucketObject object;
  Strings receipts;  // Of the pieces in it.
};

// Of these files and all that is composed on the way to them. Pieces are the objects in `pieces`.
std::string format_joins(const std::vector<const Composite*>& files, const Path& pieces);
// Those in the record that are among `listed`, with the mark that they should have.
std::vector<Joined> find_joins(const std::string& record, const Parts& listed);

}  // namespace tensorferry

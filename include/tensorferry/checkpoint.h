#pragma once

#include <tensorferry/notes.h>
#include <tensorferry/path.h>
#include <tensorferry/types.h>

#include <cstddef>
#include <functional>
#include <memory>

// A checkpoint of any format is a set of named tensors, whose bytes are read only on demand.
namespace tensorferry {

struct ChunkTable;

// Where a tensor's bytes lie. Only the library reads its chunks; callers use `read_box`.
class TensorStorage {
 public:
  virtual ~TensorStorage() = default;
  // From metadata and file sizes alone. Throws DamageError for a chunk that is promised but gone.
  virtual void require_present(Notes& notes) const = 0;
  virtual ChunkTable chunks() const = 0;
  // Whether `chunks` has to ask a server.
  virtual bool has_remote_index() const { return false; }
  // Where values are computed and then rounded to the tensor's type: the same before that rounding,
  // as float32.
  virtual std::shared_ptr<const TensorStorage> unrounded() const { return nullptr; }
  // Whether the last two axes lie the other way round.
  virtual bool is_transposed() const { return false; }
};

struct TensorInfo {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;

  int64_t bytes() const { return element_count(shape) * size_of(dtype); }
};

// A tensor whose bytes are read only on demand.
struct Tensor : TensorInfo {
  std::shared_ptr<const TensorStorage> storage;
};

enum class Format : uint8_t { kOrbax, kSafetensors };

inline std::string_view name_of(Format format) {
  return format == Format::kOrbax ? "Orbax" : "safetensors";
}

// A set of named, lazy tensors. An Orbax tensor's name is its tree path joined with ".".
struct Checkpoint {
  Format format = Format::kSafetensors;
  Path path;             // The tree directory, the model folder or the one file.
  std::string encoding;  // For people: "OCDBT, zarr3" or "4 files".
  std::optional<int64_t> step;
  std::vector<Tensor> tensors;
  Strings other_leaves;  // Strings, which have no place among tensors.
  Strings filtered_out;
  std::vector<Path> files;  // Of safetensors; links may lead outside `path`.

  // What is read, and so must not be written over.
  std::vector<Path> sources() const {
    std::vector<Path> all = files;
    all.push_back(path);
    return all;
  }
  // Where config.json and its like would be.
  Path folder() const { return is_folder(path) ? path : path.parent_path(); }
};

// Says which tensors to open. Nothing of the others is read, not even their shapes.
using TensorFilter = std::function<bool(const std::string& name)>;

// Opens an Orbax run, step or tree, a Hugging Face folder or a safetensors file. Reads metadata
// only.
Checkpoint open_checkpoint(const Path& path, Notes& notes, const TensorFilter& wanted = {});

void require_inside(const TensorInfo& tensor, const Box& box);

// Reads `box` of the tensor into `target`, in C order. Only the chunks that it touches are read,
// and each of those is checked against its checksum.
void read_box(const Tensor& tensor, const Box& box, std::byte* target, int threads, Notes& notes);

}  // namespace tensorferry

// Imports a Hugging Face model to MaxText, reads a tensor of the result, and proves the import.
//
//   import_model examples/tiny-qwen3 /tmp/qwen3-maxtext
#include <tensorferry/tensorferry.h>

#include <iostream>
#include <numeric>
#include <vector>

namespace tf = tensorferry;

namespace {

void convert(const tf::Path& source, const tf::Path& destination, tf::Notes& notes) {
  tf::ConvertOptions options;
  options.source = source;
  options.destination = destination;
  options.target = tf::Target::kMaxText;
  options.dtype = tf::DType::kFloat32;
  options.request.overrides = {{"scan_layers", "false"}};
  tf::Conversion(options, notes).run(notes);
}

// Opening reads only metadata. A box may be any part of a tensor.
void describe_final_norm(const tf::Path& path, tf::Notes& notes) {
  for (const tf::Tensor& tensor : tf::open_checkpoint(path, notes).tensors) {
    if (!tensor.name.ends_with("decoder_norm.scale")) continue;
    const tf::Box box = tf::Box::whole(tensor.shape);
    std::vector<float> values(box.count());
    tf::read_box(tensor, box, reinterpret_cast<std::byte*>(values.data()), /*threads=*/1, notes);
    std::cout << tensor.name << " is " << tf::format_shape(tensor.shape) << " and sums to "
              << std::accumulate(values.begin(), values.end(), 0.0) << '\n';
  }
}

tf::Report prove(const tf::Path& path, const tf::Path& reference, tf::Notes& notes) {
  tf::ValidateOptions options;
  options.path = path;
  options.reference = reference;
  tf::Report report;
  tf::validate(options, report, notes);
  return report;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: import_model HUGGING_FACE_MODEL NEW_FOLDER\n";
    return 2;
  }
  try {
    // The library never prints: it leaves notes, and throws errors that name their remedy.
    tf::Notes notes;
    const tf::Path source = tf::user_path(argv[1]);
    const tf::Path destination = tf::user_path(argv[2]);
    convert(source, destination, notes);
    describe_final_norm(destination, notes);
    const tf::Report report = prove(destination, source, notes);
    for (const tf::Note& note : notes.take()) std::cerr << note.text << '\n';
    for (const tf::CheckResult& check : report.checks) {
      std::cout << check.name << ": " << check.status() << '\n';
    }
    return report.failed() ? 1 : 0;
  } catch (const tf::InputError& error) {
    std::cerr << error.what() << '\n';
    return 2;
  } catch (const tf::EnvironmentError& error) {
    std::cerr << error.what() << '\n';
    return 3;
  }
}

// The plan of an export, read in memory. tensorferry/view.py makes lazy tensors of it.

#include "bindings/reading.h"
#include "commands/convert.h"
#include "commands/mistyped_path.h"
#include "commands/secrets.h"
#include "formats/read_box.h"
#include "plan/selection.h"
#include "storage/location.h"

namespace tensorferry::python {
namespace {

class Export {
 public:
  explicit Export(nb::handle given) {
    auto arguments = nb::cast<ConvertArguments>(given);
    run_with_notes([&](Notes& notes) {
      for (std::string& word : arguments.settings) withhold_token(word);
      ConvertOptions options;
      options.source = path_ = user_path(arguments.path.value_or(""));
      options.request = checkpoint_request(arguments, notes);
      options = with_output_options(std::move(options), arguments, notes);
      explain_if_mistyped(options.source);
      resources_ = options.resources;
      output_ = plan_hf_view(options, notes);
    });
    pool_ = BufferPool::create(resources_.memory / 8);
  }

  nb::str path() const { return to_python(path_.string()); }
  nb::object step() const {
    return output_.source_step ? nb::cast(*output_.source_step) : nb::none();
  }
  nb::str config() const { return to_python(output_.hf_config); }
  nb::list tensors() const { return to_list(output_.plan.outputs); }

  nb::dict files() const {
    std::map<std::string, std::string> contents;
    run_with_notes([&](Notes& /*notes*/) {
      for (const auto& [name, path] : output_.hf_files) contents[name] = read_file(path, kGiB);
    });
    nb::dict files;
    for (const auto& [name, content] : contents)
      files[to_python(name)] = nb::bytes(content.data(), content.size());
    return files;
  }

  nb::list groups() const {
    nb::list groups;
    for (const std::vector<size_t>& group : outputs_by_source(output_.plan))
      groups.append(to_tuple(Shape(group.begin(), group.end())));
    return groups;
  }

  Reading* read(const nb::list& outputs, bool is_ordered) const {
    const Plan& plan = output_.plan;
    return new Reading(select_outputs(plan, with_all_results(plan, numbers_from(outputs))),
                       is_ordered, resources_, pool_);
  }

  nb::tuple read_part(size_t output, const nb::list& ranges) const {
    const Box box = box_from(ranges);
    require_inside(output_.plan.outputs.at(output), box);
    Excerpt excerpt = excerpt_of(output_.plan, output, box);
    const nb::list results =
        Reading(std::move(excerpt.plan), true, resources_, pool_).next(INT64_MAX);
    return nb::make_tuple(to_tuple(excerpt.region.start), results[excerpt.output][1]);
  }

 private:
  Path path_;
  Resources resources_;
  Output output_;
  std::shared_ptr<BufferPool> pool_;
};

const Submodule kView("view", [](nb::module_& module) {
  nb::class_<Export>(module, "Export", "An export that is planned, and never written.")
      .def(nb::init<nb::handle>(), nb::arg("arguments"))
      .def("path", &Export::path)
      .def("step", &Export::step)
      .def("config", &Export::config)
      .def("files", &Export::files)
      .def("tensors", &Export::tensors)
      .def("groups", &Export::groups, "The numbers of the outputs that share their sources.")
      .def(
          "read",
          [](const Export& self, const nb::list& outputs, bool is_ordered) {
            return nb::cast(self.read(outputs, is_ordered), nb::rv_policy::take_ownership);
          },
          nb::arg("outputs"), nb::arg("is_ordered"))
      .def("read_part", &Export::read_part, nb::arg("output"), nb::arg("ranges"),
           "The start and the elements of a region that holds these (start, stop).");
});

}  // namespace
}  // namespace tensorferry::python

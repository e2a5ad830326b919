// Rollout plans. tensorferry/rollout finds the arrays and cuts the stream into batches.

#include <mutex>
#include <optional>
#include <set>

#include "base/error.h"
#include "bindings/array.h"
#include "bindings/reading.h"
#include "formats/orbax/steps.h"
#include "plan/computation.h"
#include "plan/fp8_forms.h"
#include "plan/selection.h"
#include "rollout/live_rollout.h"
#include "rollout/rollout_plan.h"
#include "rollout/source.h"
#include "rollout/target_check.h"
#include "storage/location.h"

namespace tensorferry::python {
namespace {

// Tensors cross as (name, shape, dtype).
std::vector<TensorInfo> infos_from(nb::handle tensors) {
  std::vector<TensorInfo> infos;
  for (const nb::handle tensor : tensors) {
    const std::string name = text_from(tensor[0]);
    infos.push_back({name, dtype_from(tensor[2], name), shape_from(tensor[1])});
    checked_bytes(infos.back().shape, size_of(infos.back().dtype), name);
  }
  return infos;
}

class Stored {
 public:
  Stored(nb::handle path, nb::handle step) {
    const Path opened = user_path(text_from(path));
    const std::optional<int64_t> number = step_from(step);
    run_with_notes([&](Notes& notes) {
      checkpoint_ = open_rollout_source(path_of_step(opened, number), notes);
    });
  }

  const Checkpoint& checkpoint() const { return checkpoint_; }
  nb::object step() const { return checkpoint_.step ? nb::cast(*checkpoint_.step) : nb::none(); }
  nb::list tensors() const { return to_list(checkpoint_.tensors); }

 private:
  Checkpoint checkpoint_;
};

Checkpoint checkpoint_from(nb::handle source) {
  if (nb::isinstance<Stored>(source)) return nb::cast<const Stored&>(source).checkpoint();
  Checkpoint live{.path = "the source"};
  for (const TensorInfo& info : infos_from(source)) live.tensors.push_back({info, nullptr});
  return live;
}

class Planned {
 public:
  Planned(nb::handle source, nb::handle target, int64_t shards, int64_t lanes, bool pad_down,
          int64_t expert_shards, nb::handle dtype, const nb::list& settings, nb::handle like,
          nb::handle memory, nb::handle threads, nb::handle base, nb::handle run_config,
          nb::handle quantize, nb::handle unquantized_modules, nb::handle rank,
          bool is_in_layer_order)
      : is_in_layer_order_(is_in_layer_order),
        resources_(resources_from(memory, threads)),
        pool_(BufferPool::create(resources_.memory / 8)) {
    RolloutOptions options{parse_sampler(text_from(target)), shards, lanes, pad_down,
                           expert_shards};
    if (!dtype.is_none()) {
      options.dtype = parse_weight_dtype(name_of(dtype_from(dtype, "dtype")), "dtype");
    }
    options.request.overrides = parse_overrides(texts_from(settings));
    if (!base.is_none()) options.request.set_base(text_from(base));
    if (!run_config.is_none()) options.request.set_run_config(text_from(run_config));
    const auto given = [](nb::handle text) {
      return text.is_none() ? std::nullopt : std::optional(text_from(text));
    };
    options.quantization = parse_quantization(given(quantize), given(unquantized_modules));
    if (!rank.is_none()) options.rank = nb::cast<int64_t>(rank);
    options.is_in_layer_order = is_in_layer_order;
    if (!like.is_none()) options.like = infos_from(like);
    Checkpoint checkpoint = checkpoint_from(source);
    run_with_notes(
        [&](Notes& notes) { plan_ = plan_rollout(std::move(checkpoint), options, notes).plan; });
    if (!nb::isinstance<Stored>(source)) return;
    const Checkpoint& stored = nb::cast<const Stored&>(source).checkpoint();
    std::set<const void*> as_stored;
    for (const Tensor& tensor : stored.tensors) as_stored.insert(tensor.storage.get());
    const auto is_computed = [&](const Tensor& t) { return !as_stored.contains(t.storage.get()); };
    if (std::any_of(plan_.sources.begin(), plan_.sources.end(), is_computed))
      computed_from_ = stored.path;
  }

  int64_t memory() const { return resources_.memory; }
  bool computes() const { return !computed_from_.empty(); }
  nb::list sources() const { return to_list(plan_.sources); }
  nb::list outputs() const { return to_list(plan_.outputs); }
  void keep(const nb::list& outputs) {
    plan_ = select_outputs(plan_, with_all_results(plan_, numbers_from(outputs)));
  }
  bool follows(size_t output) const { return count_results(plan_, output) == 0; }
  void check(nb::handle target) const {
    require_matching_target(plan_.outputs, infos_from(target));
  }

  nb::list needs(size_t first, size_t last) const {
    nb::list boxes;
    for (const auto& [source, box] : source_boxes(plan_, first, last)) {
      boxes.append(nb::make_tuple(source, to_tuple(box.start), to_tuple(box.size)));
    }
    return boxes;
  }

  nb::list convert(size_t first, const nb::list& sources, const nb::list& destinations) {
    std::vector<Array> held;
    std::map<size_t, View> views;
    for (const nb::handle source : sources) {
      const auto index = nb::cast<size_t>(source[0]);
      const Tensor& planned = plan_.sources.at(index);
      const Array& array = held.emplace_back(array_from(source[2], planned.name, Strides::kAny));
      if (array.dtype != planned.dtype || array.shape.size() != planned.shape.size()) {
        fail("{} does not hold what its shape and dtype say. Give an ordinary array.",
             planned.name);
      }
      views[index] = {array.data, {shape_from(source[1]), array.shape}, array.strides};
    }
    nb::list arrays;
    std::vector<std::byte*> places;
    for (const nb::handle destination : destinations) {
      const OutputTensor& output = plan_.outputs.at(first + places.size());
      if (destination.is_none()) {
        const std::shared_ptr<std::byte> data = pool_->take(output.bytes());
        arrays.append(wrap_array(data.get(), output.dtype, output.shape, data));
        places.push_back(data.get());
      } else {
        arrays.append(destination);
        places.push_back(held.emplace_back(array_from(destination, output.name)).data);
      }
    }
    run_with_notes([&](Notes& notes) {
      std::call_once(tiled_, [&] { live_.emplace(plan_, notes); });
      live_->convert(first, places, views, resources_.threads, notes);
    });
    return arrays;
  }

  Reading* read(const Stored& source) const {
    std::map<std::string, const Tensor*> by_name;
    for (const Tensor& tensor : source.checkpoint().tensors) by_name[tensor.name] = &tensor;
    Plan plan = plan_;
    if (!computes()) {
      for (Tensor& tensor : plan.sources) tensor.storage = by_name.at(tensor.name)->storage;
    } else if (source.checkpoint().path != computed_from_) {
      fail(
          "this plan merges LoRA factors or computes other weights, so it serves only {}. Make a "
          "plan for each checkpoint.",
          computed_from_.string());
    }
    return new Reading(std::move(plan), is_in_layer_order_, resources_, pool_);
  }

 private:
  bool is_in_layer_order_;
  Resources resources_;
  std::shared_ptr<BufferPool> pool_;
  Plan plan_;
  Path computed_from_;    // The checkpoint that the plan is bound to, if it computes weights.
  std::once_flag tiled_;  // A plan that is only listed is never cut into tiles.
  std::optional<LiveRollout> live_;
};

void define_rollout(nb::module_& module) {
  module.def(
      "is_weight", [](nb::handle name) { return is_rollout_weight(text_from(name)); },
      nb::arg("name"), "False for optimizer state, caches, RNG state and intermediates.");
  module.def(
      "parse_bytes",
      [](nb::handle size, nb::handle setting) {
        return parse_bytes(text_from(size), text_from(setting));
      },
      nb::arg("size"), nb::arg("setting"), "The bytes in a size such as 512MiB.");
  nb::class_<Stored>(module, "Stored", "A checkpoint's weights, of which only metadata is read.")
      .def(nb::init<nb::handle, nb::handle>(), nb::arg("path"), nb::arg("step").none())
      .def("step", &Stored::step)
      .def("tensors", &Stored::tensors);
  nb::class_<Reading>(module, "Reading", "A plan that is running on a checkpoint.")
      .def("next", &Reading::next, nb::arg("size"), "The next (name, array) pairs; [] at the end.");
  nb::class_<Planned>(module, "Planned", "A plan. Tensors are given as (name, shape, dtype).")
      .def(nb::init<nb::handle, nb::handle, int64_t, int64_t, bool, int64_t, nb::handle,
                    const nb::list&, nb::handle, nb::handle, nb::handle, nb::handle, nb::handle,
                    nb::handle, nb::handle, nb::handle, bool>(),
           nb::arg("source"), nb::arg("target"), nb::arg("shards"), nb::arg("lanes"),
           nb::arg("pad_down"), nb::arg("expert_shards"), nb::arg("dtype").none(),
           nb::arg("settings"), nb::arg("like").none(), nb::arg("memory").none(),
           nb::arg("threads").none(), nb::arg("base").none(), nb::arg("run_config").none(),
           nb::arg("quantize").none(), nb::arg("unquantized_modules").none(),
           nb::arg("rank").none(), nb::arg("is_in_layer_order"))
      .def("memory", &Planned::memory)
      .def("computes", &Planned::computes)
      .def("sources", &Planned::sources)
      .def("outputs", &Planned::outputs)
      .def("keep", &Planned::keep, nb::arg("outputs"), "Leaves the others out. It must come first.")
      .def("follows", &Planned::follows, nb::arg("output"),
           "Whether it is computed together with the output before it.")
      .def("check", &Planned::check, nb::arg("target"))
      .def("needs", &Planned::needs, nb::arg("first"), nb::arg("last"),
           "(source, start, size) for each source that these outputs read.")
      .def("convert", &Planned::convert, nb::arg("first"), nb::arg("sources"),
           nb::arg("destinations"),
           "Computes outputs from (source, start, array). A destination of None is allocated.")
      .def("read", &Planned::read, nb::arg("source"), nb::rv_policy::take_ownership);
}

const Submodule kRollout("rollout", define_rollout);

}  // namespace
}  // namespace tensorferry::python

#include "convert/average.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "formats/orbax/directory.h"
#include "formats/orbax/steps.h"

namespace tensorferry {
namespace {

// The tree of each step, oldest first.
Steps steps_to_average(const ConvertOptions& options, int64_t count) {
  const Path source = path_of_step(options.source, options.request.step);
  Notes said_when_opened;
  const std::optional<TreeLocation> last =
      is_folder(source) ? locate_orbax_tree(source, said_when_opened) : std::nullopt;
  if (!last || !last->step) {
    fail("--average needs the steps of a run, and {} is not in one. Give the run's folder.",
         options.source.string());
  }
  Steps steps = finished_steps(last->path);
  steps.erase(steps.upper_bound(*last->step), steps.end());
  if (std::ssize(steps) < count) {
    fail("--average {} needs as many finished steps, but up to step {} the run has only {}: {}.",
         count, *last->step, steps.size(), format_steps(steps));
  }
  steps.erase(steps.begin(), std::prev(steps.end(), count));
  // The user may have named one of a step's several trees.
  if (!step_number(last->path)) {
    for (auto& [number, path] : steps) path /= last->path.filename();
  }
  return steps;
}

[[noreturn]] void fail_unlike(int64_t step, int64_t last, const std::string& difference) {
  fail("step {} cannot be averaged with step {}: {}. Average only the steps after {}.", step, last,
       difference, step);
}

std::map<std::string, Shape> shapes_in(const Path& tree) {
  Notes said_when_planned;
  std::map<std::string, Shape> shapes;
  for (const Tensor& tensor : open_checkpoint(tree, said_when_planned, is_weight).tensors)
    shapes[tensor.name] = tensor.shape;
  return shapes;
}

// Goes backwards, so that the remedy holds.
void require_same_shapes(const Steps& steps) {
  const int64_t last = steps.rbegin()->first;
  const std::map<std::string, Shape> wanted = shapes_in(steps.rbegin()->second);
  for (auto step = std::next(steps.rbegin()); step != steps.rend(); ++step) {
    std::map<std::string, Shape> found = shapes_in(step->second);
    for (const auto& [name, shape] : wanted) {
      const auto own = found.extract(name);
      if (own.empty()) fail_unlike(step->first, last, "it has no " + name);
      if (own.mapped() == shape) continue;
      fail_unlike(step->first, last,
                  fmt::format("its {} has the shape {}, and not {}", name,
                              format_shape(own.mapped()), format_shape(shape)));
    }
    if (!found.empty()) fail_unlike(step->first, last, "only it has " + found.begin()->first);
  }
}

// Whether the sources of one can stand where the other's do. Their types may differ.
bool moves_alike(const Plan& a, const Plan& b) {
  const auto placed = [](const Placement& p) { return std::tie(p.axes, p.origin, p.pitches); };
  const auto same_move = [&](const Move& x, const Move& y) {
    return x.source == y.source && x.block == y.block && placed(x.from) == placed(y.from) &&
           placed(x.to) == placed(y.to) && x.arithmetic.op == y.arithmetic.op &&
           x.arithmetic.constant == y.arithmetic.constant;
  };
  const auto same_source = [](const Tensor& x, const Tensor& y) {
    return x.name == y.name && x.shape == y.shape && is_float(x.dtype) == is_float(y.dtype);
  };
  return std::ranges::equal(a.sources, b.sources, same_source) &&
         std::ranges::equal(a.moves, b.moves, [&](const auto& x, const auto& y) {
           return std::ranges::equal(x, y, same_move);
         });
}

// A mean is rounded only once, at the end.
std::vector<Tensor> terms_of(std::vector<Tensor> sources) {
  for (Tensor& tensor : sources) {
    if (is_float(tensor.dtype) && !is_plain_float(tensor.dtype)) {
      fail("{} holds {} codes, which have no mean. Leave --average out.", tensor.name,
           name_of(tensor.dtype));
    }
    tensor = unrounded(tensor);
  }
  return sources;
}

}  // namespace

Output averaged_output(const ConvertOptions& options, int64_t count, const PlanOutput& plan_output,
                       Notes& notes) {
  if (options.train_state) {
    fail(
        "--average gives weights that no optimizer state belongs to. Leave it or --train-state "
        "out.");
  }
  const Steps steps = steps_to_average(options, count);
  require_same_shapes(steps);
  const auto output_of = [&](const Path& tree, Notes& heard) {
    ConvertOptions own = options;
    own.source = tree;
    own.request.step.reset();
    return plan_output(own, heard);
  };
  const auto& [last_step, last_tree] = *steps.rbegin();
  Output output = output_of(last_tree, notes);
  if (count == 1) return output;
  notes.say(fmt::format("averaging steps {}.", format_steps(steps)));
  for (const auto& [step, tree] : steps) {
    if (step == last_step) break;
    Notes said_of_the_last;
    Output earlier = output_of(tree, said_of_the_last);
    if (!moves_alike(earlier.plan, output.plan))
      fail_unlike(step, last_step,
                  "it was saved under settings that arrange its tensors otherwise");
    output.plan.earlier_sources.push_back(terms_of(std::move(earlier.plan.sources)));
    for (const Path& source : earlier.destination.sources) {
      if (std::ranges::count(output.destination.sources, source) == 0)
        output.destination.sources.push_back(source);
    }
    output.destination.options += fmt::format(" step {}", step);
  }
  output.plan.sources = terms_of(std::move(output.plan.sources));
  output.source_text += fmt::format(", the mean of {} steps", count);
  return output;
}

}  // namespace tensorferry

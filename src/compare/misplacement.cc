#include "compare/misplacement.h"

#include <atomic>
#include <deque>
#include <random>
#include <set>

namespace tensorferry {
namespace {

constexpr int kProbes = 24;

// Both sides of some pairs, flat and in the subject's order.
class Spill {
 public:
  Spill(const std::vector<Pair>& pairs, const std::set<size_t>& wanted, const Resources& resources)
      : file_(File::scratch(scratch_folder())), blob_(Blob::of(file_.open_path())) {
    std::vector<Pair> chosen;
    std::vector<Place> places;
    int64_t end = 0;
    for (const size_t index : wanted) {
      const Pair& pair = chosen.emplace_back(pairs[index]);
      const int64_t middle = end + pair.count() * size_of(pair.subject.tensor->dtype);
      places.push_back(places_[index] = {end, middle});
      end = middle + pair.count() * size_of(pair.reference.tensor->dtype);
    }
    stream_pairs(chosen, Tiling::kOutputOrder, resources, [&](const PairedRun& run) {
      const int64_t ours = size_of(chosen[run.pair].subject.tensor->dtype);
      const int64_t theirs = size_of(chosen[run.pair].reference.tensor->dtype);
      file_.write(places[run.pair].subject + run.position * ours, run.subject, run.count * ours);
      file_.write(places[run.pair].reference + run.position * theirs, run.reference,
                  run.count * theirs);
    });
  }

  struct Place {
    int64_t subject = 0;
    int64_t reference = 0;
  };
  const Place& place(size_t pair) const { return places_.at(pair); }

  void read(int64_t start, DType dtype, int64_t position, std::byte* element) const {
    file_.read(start + position * size_of(dtype), element, size_of(dtype));
  }
  Tensor tensor(int64_t start, DType dtype, const Shape& shape) const {
    const TensorInfo info{"scratch", dtype, shape};
    return plain_tensor(info, {blob_, start, info.bytes()});
  }

 private:
  File file_;
  std::shared_ptr<const Blob> blob_;
  std::map<size_t, Place> places_;
};

struct Trial {
  size_t suspect = 0;
  size_t source = 0;
  Arrangement arrangement;
  ValueHypothesis values;
};

// The suspect's subject beside the source's reference, for the dtypes.
Pair crossed(const std::vector<Pair>& pairs, const Trial& trial) {
  return {{}, pairs[trial.suspect].subject, pairs[trial.source].reference};
}

bool passes_probes(const std::vector<Pair>& pairs, const Trial& trial, const Spill& spill) {
  const Pair pair = crossed(pairs, trial);
  std::mt19937_64 random(trial.suspect);
  std::array<std::byte, sizeof(double)> ours{};
  std::array<std::byte, sizeof(double)> theirs{};
  for (int probe = 0; probe < kProbes; ++probe) {
    const auto position = static_cast<int64_t>(random() % pairs[trial.suspect].count());
    spill.read(spill.place(trial.suspect).subject, pair.subject.tensor->dtype, position,
               ours.data());
    spill.read(spill.place(trial.source).reference, pair.reference.tensor->dtype,
               trial.arrangement.source_of(position), theirs.data());
    if (!trial.values.holds(pair, {0, 0, 0, 1, ours.data(), theirs.data()})) return false;
  }
  return true;
}

void add_trials(const std::vector<Pair>& pairs, size_t suspect, size_t source, const Spill& spill,
                std::vector<Trial>& trials) {
  std::vector<Arrangement> arrangements = arrangements_of(pairs[suspect]);
  if (source == suspect) {
    arrangements.erase(arrangements.begin());
  } else {
    for (Arrangement& theirs : arrangements_of(pairs[source]))
      arrangements.push_back(std::move(theirs));
  }
  // It may have been taken from the wrong place before its constant was folded, or after, or have
  // missed the fold as well.
  const Pair& ours = pairs[suspect];
  std::vector<Arithmetic> folds = {ours.forth};
  if (source != suspect || !ours.forth.is_none())
    folds.push_back(source == suspect ? Arithmetic{} : pairs[source].forth);
  for (const Arithmetic& fold : folds) {
    const bool rounds = !fold.is_none() || !ours.round_trip.to_maxtext.is_none() ||
                        !pairs[source].round_trip.to_maxtext.is_none() ||
                        ours.subject.tensor->dtype != pairs[source].reference.tensor->dtype;
    const ValueHypothesis values{
        {}, {{ours.subject.tensor->dtype, fold}}, rounds ? ValueHypothesis::kLoose : 0};
    for (const Arrangement& arrangement : arrangements) {
      const Trial trial{suspect, source, arrangement, values};
      if (!passes_probes(pairs, trial, spill)) continue;
      trials.push_back(trial);
      if (fold.op != ours.forth.op)
        trials.back().arrangement.explanation.text += ", and its constant was not folded";
      break;
    }
  }
}

}  // namespace

std::map<size_t, Misplacement> find_misplacements(const std::vector<Pair>& pairs,
                                                  const Suspects& suspects,
                                                  const Resources& resources) {
  std::set<size_t> wanted;
  for (const auto& [suspect, sources] : suspects) {
    wanted.insert(suspect);
    wanted.insert(sources.begin(), sources.end());
  }
  if (wanted.empty()) return {};
  const Spill spill(pairs, wanted, resources);
  std::vector<Trial> trials;
  for (const auto& [suspect, sources] : suspects) {
    for (const size_t source : sources) add_trials(pairs, suspect, source, spill, trials);
  }

  std::deque<Tensor> tensors;
  std::vector<Pair> claims;
  for (const Trial& trial : trials) {
    const Arrangement& arrangement = trial.arrangement;
    Pair claim = crossed(pairs, trial);
    claim.block = arrangement.shape;
    claim.subject.placement = claim.reference.placement = Placement::identity(claim.block.size());
    Shape moved;
    for (size_t k = 0; k < claim.block.size(); ++k) {
      claim.subject.placement.axes[k] = {arrangement.order[k]};
      moved.push_back(claim.block[arrangement.order[k]]);
    }
    claim.subject.tensor = &tensors.emplace_back(
        spill.tensor(spill.place(trial.suspect).subject, claim.subject.tensor->dtype, moved));
    claim.reference.tensor = &tensors.emplace_back(spill.tensor(
        spill.place(trial.source).reference, claim.reference.tensor->dtype, claim.block));
    claims.push_back(std::move(claim));
  }
  std::vector<std::atomic<bool>> refuted(trials.size());
  stream_pairs(claims, Tiling::kOutputOrder, resources, [&](const PairedRun& run) {
    if (!refuted[run.pair] && !trials[run.pair].values.holds(claims[run.pair], run))
      refuted[run.pair] = true;
  });

  std::map<size_t, Misplacement> found;
  for (size_t i = 0; i < trials.size(); ++i) {
    if (!refuted[i])
      found.emplace(trials[i].suspect,
                    Misplacement{trials[i].source, trials[i].arrangement.explanation});
  }
  return found;
}

}  // namespace tensorferry

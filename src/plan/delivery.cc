#include "plan/delivery.h"

#include <algorithm>
#include <set>

#include "base/crypto.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "formats/orbax/directory.h"
#include "formats/orbax/ocdbt_encoding.h"
#include "formats/safetensors/reader.h"
#include "plan/digests.h"
#include "plan/fingerprint.h"
#include "plan/parts.h"
#include "storage/location.h"

namespace tensorferry {
namespace {

// For pieces on their way to the disk or the bucket.
constexpr int64_t kWriteBufferShare = 16;
int64_t write_buffer_bytes(const Resources& resources) {
  return resources.memory / kWriteBufferShare;
}

const Strings& markers() {
  static const Strings kNames = {ocdbt::kManifestFile, kTreeMetadataFile, kStepMetadataFile,
                                 kCommitFile,          kAdapterFile,      kSafetensorsFile,
                                 kSafetensorsIndex};
  return kNames;
}

// Work that release 0.1.0 left unfinished goes on under the fingerprint that it has.
std::string fingerprint_to_use(const Transfer& transfer, const Destination& destination,
                               const SourceState& source) {
  std::string own = fingerprint_of(transfer, destination.options + source.apparent());
  const Path staging = staging_folder(real_path(destination.path));
  if (!is_folder(staging) || is_folder(staging / own)) return own;
  const std::string old =
      fingerprint_of(transfer, destination.options + first_release_versions(destination.sources));
  return is_folder(staging / old) ? old : own;
}

}  // namespace

Schedule schedule_for(const Workload& workload, const Path& destination, const Budget& budget,
                      const Latitude& latitude) {
  Resources resources = budget.left();
  resources.waits_for_network = is_remote(destination);
  const int64_t buffer = write_buffer_bytes(resources);
  resources.memory -= buffer;
  Schedule schedule = make_schedule(workload, resources, latitude);
  schedule.write_buffer_bytes = std::min(buffer, workload.task_bytes());
  schedule.plan_bytes = budget.plan_bytes;
  return schedule;
}

int64_t memory_for_all_threads(const Schedule& schedule, const Budget& budget) {
  // Round, and with room for a plan that is measured a little larger the next time.
  constexpr int64_t kStep = 64 * kMiB;
  const int64_t workers = memory_for_workers(schedule, budget.resources.workers());
  const int64_t bytes =
      workers + ceil_div(workers, kWriteBufferShare - 1) + budget.plan_bytes * 9 / 8;
  return ceil_div(bytes, kStep) * kStep;
}

int64_t expected_bytes(const Plan& plan, const Destination& destination) {
  // What compression will save is not known, so it gets the benefit of the doubt.
  return plan.output_bytes() - (destination.is_compressed ? plan.output_bytes() / 4 : 0);
}

DeliveryRun::DeliveryRun(Transfer& transfer, Destination destination, Notes& notes)
    : transfer_(transfer), destination_(std::move(destination)), source_(destination_.sources) {
  const WorkShare& share = destination_.share;
  const std::vector<Task>& tasks = transfer.workload().tasks;
  staged_ = StagedOutput::open(
      {destination_.path, destination_.replace, fingerprint_to_use(transfer, destination_, source_),
       transfer.count_tiles(), share, markers(), source_.record(),
       sha256(source_.exact()).substr(0, 16)},
      notes);
  if (share.role == WorkShare::Role::kCommit && !staged_->was_committed()) require_all_parts();

  const std::vector<int64_t> owners = split_into_parts(transfer.workload(), share.parts);
  std::vector<bool> is_wanted(tasks.size());
  for (size_t task = 0; task < tasks.size(); ++task) {
    if (owners[task] != share.part) continue;
    const std::vector<Piece> pieces = pieces_of(task);
    if (!pieces.empty() && staged_->is_in_doubt()) doubted_[task] = pieces;
    is_wanted[task] = !staged_->was_committed() && (pieces.empty() || doubted_.contains(task));
    bytes_ += tasks[task].bytes;
    resumed_bytes_ +=
        is_wanted[task] || share.role == WorkShare::Role::kCommit ? 0 : tasks[task].bytes;
  }
  own_digests_ = digests_of_part(transfer.workload(), owners, share.part);
  transfer.keep_only(is_wanted);
  say_what_is_kept(notes);
}

std::vector<Piece> DeliveryRun::pieces_of(size_t task) const {
  std::vector<Piece> pieces;
  for (const Transfer::Result& result : transfer_.results_of(task)) {
    const std::optional<Piece>& piece = staged_->piece(result.tile.number);
    if (!piece) return {};
    pieces.push_back(*piece);
  }
  return pieces;
}

void DeliveryRun::say_what_is_kept(Notes& notes) const {
  if (destination_.share.role == WorkShare::Role::kWhole && staged_->met_other_plan() &&
      !staged_->keeps_work()) {
    const Strings changed = source_.changed_since(staged_->earlier_sources());
    notes.say(fmt::format(
        "starting afresh: {} changed since the unfinished run at {}.",
        changed.empty() ? "the source, the options or tensorferry's version" : list_some(changed),
        destination_.path.string()));
  }
  if (!doubted_.empty()) {
    const Strings touched = source_.touched_since(staged_->earlier_sources());
    notes.say(fmt::format(
        "{} was touched, as by a chmod, so what is already written is checked against it.",
        touched.empty() ? "the source" : list_some(touched)));
  }
  if (resumed_bytes_ > 0) {
    notes.say(fmt::format("resuming: {} of {} is already written.", format_bytes(resumed_bytes_),
                          format_bytes(bytes_)));
  }
}

void DeliveryRun::require_all_parts() const {
  const int64_t parts = staged_->known_parts();
  const std::vector<int64_t> owners =
      split_into_parts(transfer_.workload(), std::max<int64_t>(parts, 1));
  std::set<int64_t> missing;
  for (size_t task = 0; task < owners.size(); ++task) {
    if (pieces_of(task).empty()) missing.insert(owners[task]);
  }
  if (missing.empty()) return;
  const Strings changed = source_.changed_since(staged_->earlier_sources());
  if (parts == 0 && !changed.empty()) {
    fail("{} changed after the parts of {} were written. Run them again with --part.",
         list_some(changed), destination_.path.string());
  }
  if (parts == 0) {
    fail(
        "no part of this conversion is staged at {}. Run it with --part I/N first; --commit needs "
        "the same source, unchanged, the same options and the same version of tensorferry.",
        destination_.path.string());
  }
  Strings names;
  for (const int64_t part : missing) names.push_back(fmt::format("{}/{}", part, parts));
  fail(
      "{} cannot be committed: {} not finished ({}{}). Run {} with --part, and commit again.{}",
      destination_.path.string(),
      count_of(missing.size(), "part") + (missing.size() == 1 ? " has" : " have"),
      list_some(names, 16),
      missing.contains(0) ? fmt::format("; 0/{0} is also {0}/{0}", parts) : "",
      missing.size() == 1 ? "it" : "them",
      changed.empty() ? "" : " Parts from before " + list_some(changed) + " changed do not count.");
}

// Remote files are read at one version, but a local one can change under the run.
void DeliveryRun::end_writing() {
  const SourceState now(destination_.sources);
  if (now.apparent() != source_.apparent()) {
    staged_->discard();
    const Strings changed = now.changed_since({source_.record()});
    throw EnvironmentError(fmt::format(
        "{} changed while it was read. Run it again once nothing writes there.",
        changed.empty() ? "the source of " + destination_.path.string() : list_some(changed)));
  }
  destination_.share.role == WorkShare::Role::kPart ? staged_->leave() : staged_->settle();
  if (now.exact() == source_.exact()) return;
  throw EnvironmentError(
      fmt::format("{} was touched while it was read, as by a chmod or a new link. Run it again, "
                  "which checks the finished pieces and keeps them.",
                  list_some(now.touched_since({source_.record()}))));
}

void DeliveryRun::count_confirmed(Notes& notes) {
  int64_t changed_bytes = 0;
  for (const auto& [task, before] : doubted_) {
    const bool is_same =
        std::ranges::equal(pieces_of(task), before, std::mem_fn(&Piece::has_bytes_of));
    (is_same ? resumed_bytes_ : changed_bytes) += transfer_.workload().tasks[task].bytes;
  }
  if (destination_.share.role == WorkShare::Role::kCommit) resumed_bytes_ = 0;
  if (changed_bytes == 0) return;
  notes.say(fmt::format("the source had changed, so {} was converted afresh.",
                        format_bytes(changed_bytes)));
}

void DeliveryRun::write(const Budget& budget, Notes& notes) {
  const Plan& plan = transfer_.plan();
  const Resources resources = budget.left();
  const WorkShare::Role role = destination_.share.role;
  const int64_t room = role == WorkShare::Role::kCommit
                           ? 0
                           : staged_->require_room(expected_bytes(plan, destination_));
  // Pieces may be from a run that was cut otherwise, and so did not answer for the same sources.
  const bool trusts_finished = role == WorkShare::Role::kCommit ||
                               (role == WorkShare::Role::kWhole && staged_->known_parts() <= 1);
  check_digests(transfer_.workload(), own_digests_, trusts_finished, resources);
  staged_->allow_buffering(write_buffer_bytes(resources));
  const std::unique_ptr<TensorWriter> writer = destination_.open(*staged_, plan.outputs);
  schedule_ = schedule_for(transfer_.workload(), destination_.path, budget,
                           {.borrows_output = writer->lends_space(), .scratch_room = room});
  const Outlet outlet{staged_->scratch_folder(),
                      [&](size_t task) { return writer->lend(transfer_.tile(task)); }};
  execute(transfer_.workload(), schedule_, outlet, resources.progress, [&](TaskContext& context) {
    std::vector<Transfer::Result> results = transfer_.results_of(context.task);
    transfer_.compute(context, results);
    for (const auto& [tile, data] : results) writer->write(tile, data, context.workspace.spare);
  });
  end_writing();
  count_confirmed(notes);
  if (destination_.share.role == WorkShare::Role::kPart) return;
  writer->finish();
  if (destination_.write_companions) destination_.write_companions(staged_->path());
}

void DeliveryRun::run(const Budget& budget, Notes& notes) {
  try {
    if (!staged_->was_committed()) write(budget, notes);
    throw_if_interrupted();
    if (destination_.share.role != WorkShare::Role::kPart) staged_->commit();
  } catch (const DamageError&) {
    // Tiles may have gone out before the checksum that covers them failed.
    staged_->discard();
    throw;
  } catch (const NonFiniteError&) {
    staged_->discard();
    throw;
  } catch (const std::exception&) {
    if (staged_->keeps_work()) {
      notes.say(fmt::format("the same command will resume from {}. Remove that to give up.",
                            staging_folder(destination_.path).string()));
    }
    throw;
  }
}

}  // namespace tensorferry

#pragma once

#include <tensorferry/checkpoint.h>
#include <tensorferry/move.h>
#include <tensorferry/resources.h>

// What a `Conversion` shows of its work: the plan, the schedule that fits it to the memory budget,
// and the delivery of the output.
namespace tensorferry {

class Computation;
class StagedOutput;
class TensorWriter;

// A tensor to be written, and the tiles it will arrive in.
struct OutputTensor : TensorInfo {
  Shape tile;
  // If it has one, its moves put together what that takes. It is then the first of the results, and
  // the others are the outputs that follow, which have no moves.
  std::shared_ptr<const Computation> computation;
  bool must_be_finite = false;

  int64_t first_byte(const Box& box) const;
};

// Everything a conversion will do, known from metadata alone. What no move covers is zeros.
struct Plan {
  std::vector<Tensor> sources;
  std::vector<OutputTensor> outputs;
  std::vector<std::vector<Move>> moves;  // For each output.
  // For an average, the sources of each earlier step. A float is the mean of its own and theirs.
  std::vector<std::vector<Tensor>> earlier_sources;

  int64_t output_bytes() const;
};

// How the boxes asked of one tensor are served.
enum class Route : uint8_t {
  kDirect,   // Whole chunks, or long ranges of uncompressed ones.
  kStream,   // Compressed, but asked for in the order it decodes in.
  kMemory,   // Decoded in whole chunks, first.
  kWindow,   // Decoded a few stacked matrices at a time.
  kScratch,  // Decoded in slabs to a region for each request, first.
};

// What a job on the window route decodes in turn, and where the runs that read it end.
struct Window {
  int64_t number = 0;
  size_t end_run = 0;
};

// Tasks that share staged sources, whose memory is held from the first task to the last.
struct Job {
  std::vector<size_t> sources;
  std::vector<std::vector<size_t>> runs;  // A run's tasks read in order.
  int64_t memory = 0;
  int64_t scratch = 0;
  int64_t longest_step = 0;  // Bytes that one thread must decode alone.
  Grid window_grid;
  std::vector<Window> windows;
  int64_t decoded_bytes = 0;  // Ahead of its tasks.
  int64_t open_files = 0;
  // For each run, whether its regions lie where its output will. The others are in scratch, or in
  // memory if the job has none.
  std::vector<bool> borrows_output;
};

// How a workload will run within a memory budget.
struct Schedule {
  int workers = 1;
  int most_spills = 1;  // Jobs in flight that use scratch. Together they keep to `peak_scratch`.
  int64_t read_ahead_bytes = 0;
  int64_t write_buffer_bytes = 0;
  int64_t workspace_bytes = 0;  // For each worker.
  int64_t staging_budget = 0;   // Shared by the jobs in flight.
  std::vector<Route> routes;    // For each source.
  std::vector<int64_t> slab_bytes;
  std::vector<Job> jobs;
  int64_t plan_bytes = 0;       // What the plan itself holds.
  int64_t redecoded_bytes = 0;  // Decoded more than once, for want of memory and disk.

  int64_t peak_memory() const;
  int64_t peak_scratch() const;
};

// Where a plan's outputs go, and in what form.
struct Destination {
  Path path;  // What is replaced as a whole.
  bool replace = false;
  WorkShare share;
  std::vector<Path> sources;
  // Whatever shapes the output and does not show in the plan.
  std::string options;
  bool is_compressed = false;

  std::function<std::unique_ptr<TensorWriter>(StagedOutput&, const std::vector<OutputTensor>&)>
      open;
  // Given the staged twin of `path`.
  std::function<void(const Path&)> write_companions;
};

// What one run, or one part, would take if nothing were written yet.
struct Estimate {
  Schedule schedule;
  int64_t bytes = 0;  // Of its share of the output.
  StagingCost cost;
  int64_t memory_for_all_threads = 0;  // A budget in which each thread has a workspace.
};

// What a run has to write, and how much of it earlier runs had written.
class Delivery {
 public:
  // Of this run's share.
  int64_t bytes() const { return bytes_; }
  int64_t resumed_bytes() const { return resumed_bytes_; }
  // What the run has followed.
  const Schedule& schedule() const { return schedule_; }

 protected:
  Schedule schedule_;
  int64_t bytes_ = 0;
  int64_t resumed_bytes_ = 0;
};

}  // namespace tensorferry

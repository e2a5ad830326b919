// Uses the eight headers of release 0.1.0 by their paths and names of then. It compiles against
// that release too, so nothing newer may be added.
//
//   old_headers examples/tiny-qwen3 NEW_FOLDER
#include <tensorferry/base/error.h>
#include <tensorferry/base/interrupt.h>
#include <tensorferry/checks/validate.h>
#include <tensorferry/convert/conversion.h>
#include <tensorferry/formats/checkpoint.h>
#include <tensorferry/formats/read_box.h>
#include <tensorferry/report/render.h>
#include <tensorferry/storage/location.h>

#include <cstdlib>
#include <fstream>
#include <iostream>

namespace tf = tensorferry;

namespace {

void expect(bool holds, int line = __builtin_LINE()) {
  if (holds) return;
  std::cerr << "line " << line << " does not hold\n";
  std::exit(1);
}

template <typename Error, typename Work>
bool throws(const Work& work) {
  try {
    work();
  } catch (const Error&) {
    return true;
  }
  return false;
}

bool has(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

void use_errors() {
  expect(throws<tf::InputError>([] { tf::fail("{} is wrong", 1); }));
  expect(throws<tf::DamageError>([] { tf::fail_damaged("{} is gone", 2); }));
  expect(tf::DamageError("it is gone").problem() == "it is gone");
  expect(std::string(tf::InputError("bad").what()) == "bad");
  expect(std::string(tf::EnvironmentError("full").what()) == "full");
}

void use_locations() {
  expect(tf::user_path("/a/./b/") == "/a/b");
  expect(tf::model_path("/a") == "/a");
  expect(tf::real_path("gs://bucket/a/../b") == "gs://bucket/b");
  expect(tf::is_remote("gs://bucket/b") && tf::is_folder("/") && !tf::is_file("/"));
  expect(throws<tf::InputError>([] { tf::require_writable_kind("gs://bucket"); }));
}

tf::ModelRequest use_request() {
  tf::ModelRequest request{tf::parse_overrides({"scan_layers=false"}), tf::Overrides{}};
  expect(request.name().empty() && request.file.empty() && request.model_settings().empty());
  expect(!request.turns_off("mtp_num_layers"));
  expect(request.dtype_with(tf::DType::kBFloat16) == tf::DType::kBFloat16);
  return request;
}

void use_plan(const tf::Conversion& conversion) {
  // Copies need every member's type to be whole.
  tf::Plan plan;
  tf::Schedule schedule;
  plan = conversion.plan();
  schedule = conversion.schedule();
  int64_t bytes = 0;
  for (const tf::OutputTensor& output : plan.outputs) bytes += output.bytes();
  expect(bytes == plan.output_bytes() && plan.moves.size() == plan.outputs.size());
  expect(plan.outputs[0].tile.size() == plan.outputs[0].shape.size());
  const tf::Move& move = plan.moves[0][0];
  expect(move.from.axes.size() == plan.sources[move.source].shape.size());
  expect(move.to.origin.size() == move.to.axes.size() && !move.block.empty());
  expect(move.arithmetic.is_none());

  expect(schedule.workers >= 1 && schedule.most_spills >= 1 && !schedule.jobs.empty());
  expect(schedule.routes.size() == plan.sources.size() &&
         schedule.routes[0] != tf::Route::kScratch);
  expect(schedule.peak_memory() >= schedule.workspace_bytes && schedule.peak_scratch() == 0);
}

void use_conversion(const tf::Path& source, const tf::Path& destination, tf::Notes& notes) {
  int64_t reported = 0;
  const tf::ProgressCallback progress = [&](int64_t done, int64_t /*total*/) { reported = done; };
  const tf::ConvertOptions options{
      .source = source,
      .destination = destination,
      .target = tf::Target::kMaxText,
      .request = use_request(),
      .dtype = tf::DType::kFloat32,
      .resources = {.memory = 256 * tf::kMiB,
                    .threads = 1,
                    .progress = progress,
                    .waits_for_network = false},
      .force = false,
      .share = {.role = tf::WorkShare::Role::kWhole, .part = 0, .parts = 1},
      .shard_bytes = tf::kShardBytes,
      .tokenizer = {},
      .hub_tokenizer = std::nullopt,
      .compress = true,
      .tree = tf::TreeKind::kLinen,
      .maxtext_version = tf::MaxTextVersion::k0_2_7,
      .into_existing_folder = false};
  expect(options.resources.workers() == 1);
  tf::Conversion conversion(options, notes);
  use_plan(conversion);
  const tf::Output& output = conversion.output();
  expect(has(output.maxtext_arguments, "scan_layers=false") &&
         output.destination.path == destination);
  expect(!output.source_text.empty() && has(output.target_text, "MaxText"));
  expect(conversion.dtype() == tf::DType::kFloat32);

  conversion.begin(notes);
  const tf::Delivery& delivery = conversion.delivery();
  expect(delivery.bytes() == conversion.plan().output_bytes() && delivery.resumed_bytes() == 0);
  conversion.run(notes);
  expect(reported == delivery.bytes());
}

void use_checkpoint(const tf::Path& path, tf::Notes& notes) {
  const tf::TensorFilter wanted = [](const std::string& name) { return has(name, "decoder_norm"); };
  const tf::Checkpoint checkpoint = tf::open_checkpoint(path, notes, wanted);
  expect(checkpoint.format == tf::Format::kOrbax && tf::name_of(checkpoint.format) == "Orbax");
  expect(checkpoint.path == path / "0/items" && checkpoint.folder() == checkpoint.path);
  expect(checkpoint.step == 0 && has(checkpoint.encoding, "OCDBT"));
  expect(checkpoint.tensors.size() == 1 && !checkpoint.filtered_out.empty());
  expect(checkpoint.other_leaves.empty() && checkpoint.files.empty());
  expect(checkpoint.sources().back() == checkpoint.path);

  const tf::Tensor& tensor = checkpoint.tensors[0];
  const tf::TensorInfo& info = tensor;
  tensor.storage->require_present(notes);
  expect(tf::name_of(info.dtype) == "float32" && tf::is_float(info.dtype));
  expect(info.bytes() == tf::element_count(info.shape) * tf::size_of(info.dtype));
  std::vector<float> whole(tf::Box::whole(info.shape).count());
  tf::read_box(tensor, tf::Box::whole(info.shape), reinterpret_cast<std::byte*>(whole.data()), 2,
               notes);
  const tf::Box box{.start = {3}, .size = tf::Shape{1}};
  float one = 0;
  tf::read_box(tensor, box, reinterpret_cast<std::byte*>(&one), 1, notes);
  expect(one == whole[3] && one != 0 && box.rank() == 1 && box.end(0) == 4);
  expect(throws<tf::InputError>([&] { tf::require_inside(info, box.shifted(info.shape)); }));
}

void use_validation(const tf::Path& path, const tf::Path& reference, tf::Notes& notes) {
  tf::ValidateOptions options{.path = path,
                              .reference = reference,
                              .request = {},
                              .checks = tf::check_names(),
                              .devices = 1,
                              .resources = {},
                              .forward = {.tokens = tf::parse_tokens("1,2,3", "tokens"),
                                          .max_kl = 0.01,
                                          .golden_logits = {},
                                          .prompts = {tf::Tokens{4}},
                                          .decode = true,
                                          .new_tokens = 2,
                                          .text_prompts = {}},
                              .forward_overrides = {},
                              .measured = {}};
  std::string parts;
  for (const int part : {0, 1})
    parts += tf::measure(options, tf::Portion{.part = part, .parts = 2}, notes);
  options.measured = path.parent_path() / "parts.jsonl";
  std::ofstream(options.measured) << parts;
  tf::Report report;
  tf::validate(options, report, notes);
  expect(report.status() == "SUCCESS" && report.checks.size() == 6 && report.title == "validate");
  expect(report.path == path && report.reference == reference && !report.model.empty());
  expect(report.run_name.empty() && report.error_message.empty());
  const tf::CheckResult& forward = report.checks.back();
  const tf::Facts& decoded = forward.tables.at("decodes")[0];
  expect(std::get<tf::Shape>(decoded.at("prompt")) == tf::Shape{4} && forward.seconds > 0);
  expect(!tf::diff(path, reference, tf::ModelRequest{}, tf::Resources{}, notes).failed());
}

void use_reports(const tf::Path& folder) {
  tf::CheckResult check{.name = "values", .summary = "2 tensors", .skipped = false};
  check.cells.push_back(tf::Cell{.role = "query", .layer = 0, .value = 1});
  check.facts["tensors"] = tf::Fact(int64_t{2});
  check.warning("odd", "it is odd", "Look.");
  check.findings.push_back(tf::Finding{.severity = tf::Severity::kError,
                                       .code = "all-zero",
                                       .message = "a < b",
                                       .fix = "Convert again.",
                                       .tensor = "w",
                                       .layer = 0,
                                       .role = "query",
                                       .facts = {}});
  check.error("all-zero", "so is this", "Convert again.").layer = 1;
  const tf::Report report{.title = "made up", .checks = {check, tf::CheckResult::skip("no need")}};
  expect(check.failed() && report.failed() && report.checks[1].status() == "SKIPPED");

  const std::vector<tf::FindingGroup> groups = tf::group_findings(report);
  expect(groups.size() == 2 && groups[0].check == "values" && groups[0].findings.size() == 2);
  expect(has(groups[0].others(), "1 more"));
  expect(has(tf::render_text(report), "a < b") && has(tf::render_json(report), "\"all-zero\""));
  expect(has(tf::render_html(report), tf::escape_markup("a < b")));
  const tf::Renderer renderer = tf::renderer_for("report.xml");
  expect(renderer == tf::render_junit && has(renderer(report), "a &lt; b"));
  tf::save_report(report, folder / "report.json");
  expect(tf::is_file(folder / "report.json"));
}

void use_notes() {
  tf::Notes notes;
  notes.say("one");
  notes.warn("two");
  const std::vector<tf::Note> heard = notes.take();
  expect(heard.size() == 2 && heard[0].text == "one" && heard[1].is_warning);
}

// It comes last, since a request is never taken back.
void use_interrupts() {
  const std::atomic<bool> flag = true;
  tf::thread_interrupt_flag() = &flag;
  expect(throws<tf::Interrupted>(tf::throw_if_interrupted));
  tf::thread_interrupt_flag() = nullptr;
  tf::throw_if_interrupted();
  tf::request_interrupt();
  expect(throws<tf::Interrupted>(tf::throw_if_interrupted));
  const tf::UninterruptedFor spared(std::chrono::minutes(1));
  expect(!throws<tf::Interrupted>(tf::throw_if_interrupted));
}

}  // namespace

int main(int argc, char** argv) {
  expect(argc == 3);
  tf::Notes notes;
  const tf::Path source = tf::user_path(argv[1]);
  const tf::Path destination = tf::user_path(argv[2]);
  use_errors();
  use_notes();
  use_locations();
  use_conversion(source, destination, notes);
  use_checkpoint(destination, notes);
  use_validation(destination, source, notes);
  use_reports(destination.parent_path());
  use_interrupts();
  return 0;
}

#include <gtest/gtest.h>

#include "report/render.h"

namespace tensorferry {
namespace {

// Each wrong setting is a group of its own, and only four groups are shown.
Report with_wrong_settings(int count) {
  Report report{.checks = {{.name = "shapes"}}};
  for (int i = 0; i < count; ++i)
    report.checks[0].error("wrong-setting", "setting " + std::to_string(i), "Correct it.");
  return report;
}

TEST(TextReport, CountsTheFindingsThatItLeavesOut) {
  Report report = with_wrong_settings(7);
  for (int i = 0; i < 2; ++i) report.checks[0].warning("all-zero", "it is zero", "Convert again.");
  const std::string text = render_text(report);
  EXPECT_TRUE(
      text.ends_with("setting 3\n  fix: Correct it.\n"
                     "5 more findings are not shown (3 wrong-setting, 2 all-zero). "
                     "--json and --report list every finding.\n"
                     "FAILURE: 7 errors, 2 warnings\n"))
      << text;
}

TEST(TextReport, SpeaksOfOneFindingInTheSingularAndOfNoneNotAtAll) {
  EXPECT_TRUE(contains(render_text(with_wrong_settings(5)),
                       "\n1 more finding is not shown (1 wrong-setting)."));
  EXPECT_FALSE(contains(render_text(with_wrong_settings(4)), "not shown"));
}

}  // namespace
}  // namespace tensorferry

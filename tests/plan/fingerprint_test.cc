#include "plan/fingerprint.h"

#include <gtest/gtest.h>

#include "base/crypto.h"

namespace tensorferry {

TEST(Fingerprint, StartsAsInTheFirstReleaseSoThatItsWorkResumes) {
  Notes notes;
  const Transfer transfer({}, notes);
  EXPECT_EQ(fingerprint_of(transfer, "options"), sha256("0.1.0options").substr(0, 32));
}

}  // namespace tensorferry

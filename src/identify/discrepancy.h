#pragma once

#include <string>

namespace tensorferry {

// A way in which a checkpoint is not what was said of it.
struct Discrepancy {
  enum class Kind : uint8_t {
    kWrongModel,
    kWrongSetting,
    kUnstatedSetting,    // MaxText must be given a setting that the user left out.
    kOverriddenSetting,  // An argument overrides the run's own value.
    kTunixDiffers,       // Tunix's code does not compute what the model's settings say.
  };

  Kind kind = Kind::kWrongSetting;
  std::string message;
  std::string fix;
  // Of a wrong setting.
  std::string key;
  std::string stated;
  std::string fitting;
  std::string tensor;
};

}  // namespace tensorferry

#include "storage/local/folder_lease.h"

#include <unistd.h>

#include <algorithm>
#include <random>

#include "base/interrupt.h"
#include "storage/holder.h"
#include "storage/local/local_folder.h"

namespace tensorferry {
namespace {

constexpr int kMaxTies = 5;

std::string holder_in(const std::string& claim) { return split(claim, '-').at(1); }

}  // namespace

FolderLease::~FolderLease() {
  is_ending_ = true;
  if (renewer_.joinable()) renewer_.join();
  // If this fails, it ends by itself.
  if (is_claimed_) unlink((folder_ / name()).c_str());
}

std::string FolderLease::name() const {
  return fmt::format("{}{}-{}", kPrefix, holder_, renewals_);
}

Strings FolderLease::others() const {
  Strings names = list_folder(folder_);
  std::erase_if(names, [&](const std::string& each) {
    return !each.starts_with(kPrefix) || holder_in(each) == holder_;
  });
  return names;
}

// Whether all of them have lapsed or were given up.
bool FolderLease::outlast(const Strings& claims) const {
  const auto is_dead = [](const std::string& claim) { return is_known_dead(holder_in(claim)); };
  Strings left = claims;
  for (int second = 0; second < kLeaseSeconds && !std::all_of(left.begin(), left.end(), is_dead);
       ++second) {
    sleep_unless_interrupted(1);
    create_folders(folder_);  // It goes with its last holder.
    left = others();
    if (!std::includes(claims.begin(), claims.end(), left.begin(), left.end())) return false;
  }
  for (const std::string& claim : left) remove_tree(folder_ / claim);
  return true;
}

// Each makes its claim and then looks for others, so of two that come together one sees both.
bool FolderLease::acquire() {
  holder_ = new_holder();
  std::random_device random;
  for (int tie = 0; tie < kMaxTies; ++tie) {
    create_folders(folder_);
    if (!outlast(others())) return false;
    is_claimed_ = true;
    write_file(folder_ / name(), "");
    if (others().empty()) {
      renewer_ = std::thread([this] { renew(); });
      return true;
    }
    remove_tree(folder_ / name());
    is_claimed_ = false;
    sleep_unless_interrupted(std::uniform_real_distribution(0.0, 1.0)(random));
  }
  return false;
}

bool FolderLease::is_held() {
  const std::lock_guard lock(mutex_);
  return is_folder(folder_) && is_one_of(name(), list_folder(folder_)) && others().empty();
}

void FolderLease::renew() {
  thread_interrupt_flag() = &is_ending_;
  while (true) {
    try {
      sleep_unless_interrupted(kRenewalSeconds);
      const std::lock_guard lock(mutex_);
      // Renaming fails once another process has taken the claim away, where creating would not.
      const Path old = folder_ / name();
      ++renewals_;
      if (std::rename(old.c_str(), (folder_ / name()).c_str()) != 0) --renewals_;
    } catch (const Interrupted&) {
      return;
    }
  }
}

}  // namespace tensorferry

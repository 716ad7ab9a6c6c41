/// The profiler.
#pragma once

#include <ferrule/cpp/api.hpp>

namespace ferrule {

/// Collects the time that each node takes, over any number of runs.
class Profile {
 public:
  Profile() : owner_(detail::get<frl_profile*>(api().profile_create), api().profile_release) {}

  /// Returns a copy of `options` that makes each run add to this profile.
  frl_run_options attach(frl_run_options options = {}) const {
    options.struct_size = sizeof options;
    check(api().profile_attach(owner_.get(), &options));
    return options;
  }

  /// The totals of each node, as a span of pointers to `frl_profile_row`. They are valid until the next profiled run.
  auto rows() const {
    const auto info = detail::get<frl_profile_info>(api().profile_get_info, owner_.get());
    return std::span(info.rows, info.row_count);
  }

#if FRL_TARGET_ABI >= 2
  /// The time spent making plans, which is in none of the rows.
  const frl_profile_row& planning() const {
    return *detail::get<frl_profile_info>(api().profile_get_info, owner_.get()).planning;
  }
#endif

  /// Writes each kernel's run as JSON in the Trace Event format, which Perfetto opens.
  void save_trace(const std::string& path) const { check(api().profile_save_trace(owner_.get(), path.c_str())); }

 private:
  std::unique_ptr<frl_profile, void (*)(frl_profile*)> owner_;
};

}  // namespace ferrule

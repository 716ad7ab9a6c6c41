/// The entry points that profile.h declares.
#include "runtime/execute/profile.hpp"

#include "c_api/entry.hpp"

using namespace frl;

frl_error* frl_profile_create(frl_profile** out_profile) {
  return answer(out_profile, [] { return to_handle<frl_profile>(new Profile); });
}

void frl_profile_release(frl_profile* profile) { delete if_valid<Profile>(profile); }

frl_error* frl_profile_attach(frl_profile* profile, frl_run_options* options) {
  return guard([&] {
    frl_run_options changed = read_struct(options, "the run options");
    if (options->struct_size <= offsetof(frl_run_options, trace_data))
      invalid("the run options stop before trace_data");
    changed.trace = Profile::record;
    changed.trace_data = &object<Profile>(profile, "profile");
    write_struct(options, changed, "the run options");
  });
}

frl_error* frl_profile_get_info(const frl_profile* profile, frl_profile_info* out_info) {
  return guard([&] { write_struct(out_info, object<Profile>(profile, "profile").info(), "out_info"); });
}

frl_error* frl_profile_save_trace(const frl_profile* profile, const char* path) {
  return guard([&] { object<Profile>(profile, "profile").save_trace(required_text(path, "path")); });
}

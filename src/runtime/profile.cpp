#include "runtime/profile.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "graph/plugin.hpp"
#include "runtime/posix_file.hpp"

namespace frl {

frl_error* Profile::record(void* profile, const frl_trace_event* event) {
  return guard([&] { static_cast<Profile*>(profile)->add(*event); });
}

void Profile::add(const frl_trace_event& event) {
  const auto [entry, is_new] =
      rows_.try_emplace({event.node_name, event.domain, event.op_name, event.plugin, event.device});
  auto& [texts, row] = *entry;
  if (is_new) {
    row = {sizeof row, texts[0].c_str(), texts[1].c_str(), texts[2].c_str(), texts[3].c_str(), texts[4].c_str()};
    order_.push_back(&row);
  }
  row.calls += 1;
  row.operations += event.operations;
  row.duration_ns += event.duration_ns;
  // A subgraph's kernels end, and so arrive, before the kernel that ran it.
  for (; !outermost_.empty() && outermost_.back().start_ns >= event.start_ns; outermost_.pop_back()) {
    row.duration_ns -= outermost_.back().duration_ns;
  }
  outermost_.push_back(events_.emplace_back(&row, event.start_ns, event.duration_ns));
}

frl_profile_info Profile::info() const { return {.rows = order_.data(), .row_count = std::ssize(order_)}; }

void Profile::save_trace(const std::filesystem::path& path) const {
  const auto microseconds = [](int64_t ns) { return static_cast<double>(ns) / 1000; };
  auto events = nlohmann::json::array();
  for (const auto& [row, start_ns, duration_ns] : events_) {
    events.push_back({{"name", qualified_name(row->domain, row->op_name)},
                      {"cat", row->device},
                      {"ph", "X"},
                      {"ts", microseconds(start_ns - outermost_.front().start_ns)},
                      {"dur", microseconds(duration_ns)},
                      {"pid", 1},
                      {"tid", 1},
                      {"args", {{"node", row->node_name}, {"device", row->device}, {"plugin", row->plugin}}}});
  }
  const nlohmann::json trace{{"traceEvents", std::move(events)}};
  TemporaryFile file(path);
  file.write(trace.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
  file.flush(true);
  file.commit();
}

}  // namespace frl

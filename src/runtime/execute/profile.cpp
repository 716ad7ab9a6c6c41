#include "runtime/execute/profile.hpp"

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "graph/plugin.hpp"
#include "runtime/io/posix_file.hpp"

namespace frl {

frl_error* Profile::record(void* profile, const frl_trace_event* event) {
  return guard([&] { static_cast<Profile*>(profile)->add(*event); });
}

void Profile::add_planning(int64_t start_ns) {
  planning_.calls += 1;
  planning_.duration_ns += outermost_.emplace_back(&planning_, start_ns, steady_nanoseconds() - start_ns).duration_ns;
}

void Profile::add(const frl_trace_event& event) {
  auto& [texts, row] =
      *rows_.try_emplace({event.node_name, event.domain, event.op_name, event.plugin, event.device, event.remark})
           .first;
  if (row.calls == 0) {
    row = {sizeof row, texts[0].c_str(), texts[1].c_str(), texts[2].c_str(), texts[3].c_str(), texts[4].c_str()};
    row.remark = texts[5].c_str();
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

frl_profile_info Profile::info() const {
  return {.rows = order_.data(), .row_count = std::ssize(order_), .planning = &planning_};
}

void Profile::save_trace(const std::filesystem::path& path) const {
  // Not as one document: the destructor of that allocates, and so would end the process when memory runs out.
  const auto json = [](auto value) {
    return nlohmann::json(std::move(value)).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  };
  const auto microseconds = [&](int64_t ns) { return json(static_cast<double>(ns) / 1000); };
  const int64_t origin = events_.empty() ? 0 : std::ranges::min(events_, {}, &Event::start_ns).start_ns;
  std::string text = R"({"traceEvents":[)";
  for (const char* separator = ""; const auto& [row, start_ns, duration_ns] : events_) {
    text += concat(std::exchange(separator, ","), R"({"name":)", json(qualified_name(row->domain, row->op_name)));
    text += concat(R"(,"cat":)", json(row->device), R"(,"ph":"X","pid":1,"tid":1)");
    text += concat(R"(,"ts":)", microseconds(start_ns - origin), R"(,"dur":)", microseconds(duration_ns));
    text += concat(R"(,"args":{"node":)", json(row->node_name), R"(,"device":)", json(row->device));
    text += concat(R"(,"plugin":)", json(row->plugin), "}}");
  }
  TemporaryFile file(Destination::at(path));
  file.write(text += "]}\n");
  file.flush(true);
  file.commit();
}

}  // namespace frl
